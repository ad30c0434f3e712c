//! What a plan shows of a config change, and what an error shows of a config.

use milner_model::ConfigDifference;
use milner_redact::MASK;
use milner_talos_config::diff;

use super::*;

fn between(from: &[&str], to: &[&str], version: &str) -> Vec<ConfigDifference> {
    diff(
        &control_plane(12, from).unwrap(),
        &control_plane(12, to).unwrap(),
        &version.parse().unwrap(),
    )
}

#[test]
fn upgrading_kubernetes_leaves_no_difference() {
    let images = "machine: {kubelet: {image: 'ghcr.io/siderolabs/kubelet:v1.35.2'}}\ncluster:\n  \
                  apiServer: {image: 'registry.k8s.io/kube-apiserver:v1.35.2'}\n  \
                  controllerManager: {image: 'registry.k8s.io/kube-controller-manager:v1.35.2'}\n  \
                  scheduler: {image: 'registry.k8s.io/kube-scheduler:v1.35.2'}\n  \
                  proxy: {image: 'registry.k8s.io/kube-proxy:v1.35.2'}";
    let live = patched_by("talosctl", &control_plane(12, &[]).unwrap(), &[images]).unwrap();
    let live = MachineConfig::parse(live.as_bytes()).unwrap();
    let settings = live.settings(Minor(13)).unwrap();
    assert_eq!(settings.kubernetes_version.to_string(), "v1.35.2");
    assert_eq!(
        diff(
            &live,
            &rendered(&document(""), CP, &settings, &[]).unwrap(),
            &Default::default()
        ),
        []
    );
}

#[test]
fn the_comments_that_talosctl_can_add_make_no_difference() {
    let dir = tempfile::tempdir().unwrap();
    talosctl(dir.path(), "gen secrets").unwrap();
    let [commented, bare] = [true, false].map(|on| {
        let arguments = format!(
            "gen config c https://a:1 --with-secrets secrets.yaml --with-docs={on} --with-examples={on} -t controlplane -o -"
        );
        MachineConfig::parse(talosctl(dir.path(), &arguments).unwrap().as_bytes()).unwrap()
    });
    assert_eq!(diff(&commented, &bare, &Default::default()), []);
}

#[test]
fn each_change_is_found_shown_or_hidden_and_classed() {
    for (patch, path, shown, reboot_before_1_14, reboot_since) in [
        (
            "machine: {nodeLabels: {a: ''}}",
            "machine.nodeLabels.a",
            "\"\"",
            false,
            false,
        ),
        (
            "machine: {sysctls: {vm.swappiness: 1}}",
            "machine.sysctls.vm.swappiness",
            "1",
            false,
            false,
        ),
        (
            "machine: {sysctls: {net.ipv4.tcp_fastopen_key: a}}",
            "machine.sysctls.net.ipv4.tcp_fastopen_key",
            MASK,
            false,
            false,
        ),
        (
            "machine: {time: {servers: [a, b]}}",
            "machine.time.servers",
            "[a, b]",
            false,
            false,
        ),
        (
            "machine: {kubelet: {extraConfig: {a: false}}}",
            "machine.kubelet.extraConfig.a",
            "false",
            false,
            false,
        ),
        (
            "machine: {files: [{content: x}]}",
            "machine.files[0].content",
            MASK,
            true,
            true,
        ),
        ("machine: {env: {A: b}}", "machine.env.A", MASK, true, true),
        (
            "machine: {udev: {rules: [a]}}",
            "machine.udev.rules",
            "[a]",
            true,
            false,
        ),
        (
            "machine: {features: {diskQuotaSupport: false}}",
            "machine.features.diskQuotaSupport",
            "false",
            true,
            true,
        ),
        (
            "machine: {features: {hostDNS: {enabled: false}}}",
            "machine.features.hostDNS.enabled",
            "false",
            false,
            false,
        ),
        (
            "machine: {systemDiskEncryption: {state: {keys: [{nodeID: {}}]}}}",
            "machine.systemDiskEncryption.state.keys[0].nodeID",
            MASK,
            true,
            true,
        ),
        (
            "cluster: {controlPlane: {endpoint: 'https://b:1'}}",
            "cluster.controlPlane.endpoint",
            "https://b:1",
            true,
            true,
        ),
        (
            "cluster: {controlPlane: {endpoint: 'https://u:p@b'}}",
            "cluster.controlPlane.endpoint",
            MASK,
            true,
            true,
        ),
        (
            "cluster: {etcd: {extraArgs: {a: b}}}",
            "cluster.etcd.extraArgs.a",
            "b",
            true,
            true,
        ),
        (
            "cluster: {token: other}",
            "cluster.token",
            MASK,
            false,
            false,
        ),
        (
            &kind("ExtensionServiceConfig", "name: t, environment: [K=v]"),
            "ExtensionServiceConfig[t].environment",
            MASK,
            false,
            false,
        ),
        (
            &kind("ExtensionServiceConfig", "name: t"),
            "ExtensionServiceConfig[t]",
            "present",
            false,
            false,
        ),
        (
            &kind("RegistryAuthConfig", "name: r, password: p"),
            "RegistryAuthConfig[r].password",
            MASK,
            true,
            false,
        ),
        (
            &kind("EnvironmentConfig", "variables: {A: b}"),
            "EnvironmentConfig.variables.A",
            MASK,
            true,
            true,
        ),
        (
            &kind("UserVolumeConfig", "name: v, provisioning: {grow: true}"),
            "UserVolumeConfig[v].provisioning.grow",
            "true",
            false,
            false,
        ),
    ] {
        for (version, reboot) in [("1.13.9", reboot_before_1_14), ("1.14.0", reboot_since)] {
            let [added] = &between(&[], &[patch], version)[..] else {
                panic!("{patch}")
            };
            assert_eq!(
                (&*added.path, added.to.as_deref(), added.reboot),
                (path, Some(shown), reboot),
                "{version}"
            );
            let undone = ConfigDifference {
                from: added.to.clone(),
                to: added.from.clone(),
                ..added.clone()
            };
            assert_eq!(between(&[patch], &[], version), [undone]);
        }
    }
}

#[test]
fn a_plan_hides_secrets_and_nothing_else() {
    let shown = [
        kind("NetworkDefaultActionConfig", "ingress: accept"),
        kind("NetworkRuleConfig", "name: a, portSelector: {protocol: tcp, ports: [80]}, ingress: [{subnet: 10.0.0.0/8}]"),
        kind("RegistryMirrorConfig", "name: docker.io, endpoints: [{url: 'https://mirror.lan'}]"),
        "cluster: {etcd: {advertisedSubnets: [10.5.0.0/24]}, apiServer: {extraArgs: {oidc-client-id: k8s}}}".into(),
        "machine: {kubelet: {extraMounts: [{source: /var/a, options: [rw]}]}, install: {extraKernelArgs: [net.ifnames=0]}}".into(),
    ];
    let differences = between(&[], &shown.each_ref().map(String::as_str), "1.13.9");
    assert_eq!(differences.len(), 10);
    assert!(
        !format!("{differences:?}").contains(MASK),
        "{differences:#?}"
    );

    for patch in [
        "machine: {registries: {config: {a: {auth: {username: hunter2}, tls: {clientIdentity: {key: hunter2}}}}}}",
        "machine: {registries: {mirrors: {a: {endpoints: ['https://me:hunter2@a']}}}}",
        "machine: {install: {extraKernelArgs: [quiet, talos.config.inline=hunter2]}}",
        "machine: {install: {extraKernelArgs: ['siderolink.api=https://a?jointoken=hunter2']}}",
        "machine: {network: {interfaces: [{interface: wg0, wireguard: {privateKey: hunter2}}]}}",
        "machine: {systemDiskEncryption: {state: {keys: [{static: {passphrase: hunter2}}]}}}",
        "machine: {kubelet: {extraConfig: {staticPodURLHeader: {X-Id: [hunter2]}}}}",
        "machine: {kubelet: {credentialProviderConfig: {providers: [{args: [hunter2]}]}}}",
        "machine: {pods: [{spec: {containers: [{args: [hunter2]}]}}], nodeAnnotations: {a: tskey-hunter2}}",
        "cluster: {apiServer: {env: {A: hunter2}, extraArgs: {oidc-client-secret: hunter2}}}",
        "cluster: {extraManifestHeaders: {X-Id: hunter2}, extraManifests: ['https://a/b?t=hunter2']}",
        &kind(
            "WireguardConfig",
            "name: wg0, privateKey: hunter2, peers: [{presharedKey: hunter2}]",
        ),
        &kind(
            "ExtensionServiceConfig",
            "name: a, configFiles: [{content: hunter2}]",
        ),
        &kind("SideroLinkConfig", "apiUrl: hunter2"),
        &kind("FutureConfig", "anything: hunter2"),
    ] {
        let shown = format!("{:?}", between(&[], &[patch], "1.13.9"));
        assert!(
            shown.contains(MASK) && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}

#[test]
fn values_that_only_look_alike_differ() {
    for (from, to) in [
        (
            "machine: {nodeLabels: {a: 1.10}}",
            "machine: {nodeLabels: {a: 1.1}}",
        ),
        (
            "machine: {files: [{permissions: 0644}]}",
            "machine: {files: [{permissions: 644}]}",
        ),
        (
            "machine: {kubelet: {extraConfig: {a: '5'}}}",
            "machine: {kubelet: {extraConfig: {a: 5}}}",
        ),
        (
            "machine: {time: {servers: [a, b]}}",
            "machine: {time: {servers: [b, a]}}",
        ),
        (
            "machine: {time: {bootTimeout: 1m}}",
            "machine: {time: {bootTimeout: 1h}}",
        ),
    ] {
        assert_eq!(between(&[from], &[to], "1.13.9").len(), 1, "{from}");
    }
}

#[test]
fn resizing_a_volume_that_exists_needs_a_reboot() {
    let volume = |size| {
        format!(
            "{{apiVersion: v1alpha1, kind: UserVolumeConfig, name: v, provisioning: {{maxSize: {size}}}}}"
        )
    };
    assert!(between(&[&volume("1GiB")], &[&volume("2GiB")], "1.13.9")[0].reboot);
}

#[test]
fn talos_s_own_complaints_lose_their_secrets_and_keep_their_point() {
    for (patch, point) in [
        (
            "machine: {kubelet: {tokn: hunter2}}",
            "machine > kubelet > tokn",
        ),
        (
            "machine: {kubelet: {tokn: \"a\\nhunter2: b\\n\"}}",
            "machine > kubelet > tokn",
        ),
        (
            "cluster: {controlPlane: {localAPIServerPort: hunter2-and-more}}",
            "cannot",
        ),
        (
            "machine: {network: {interfaces: [{interface: a, addresses: [hunter2]}]}}",
            "addresses",
        ),
        (
            "machine: {kubelet: {nodeIP: {validSubnets: [x]}}, logging: {destinations: [{endpoint: 'ftp://me:hunter2@a'}]}}",
            "logging",
        ),
        (
            "{apiVersion: v1alpha1, kind: NewerConfig, key: hunter2}",
            "NewerConfig",
        ),
        (
            "{cluster: {network: {cni: {name: cilium}}}, machine: {env: {A: hunter2}}}",
            r#"cni name should be one of ["flannel", "custom", "none"]"#,
        ),
        (
            "cluster: {controlPlane: {localAPIServerPort: \"hunter2\\t\"}}",
            "cannot",
        ),
    ] {
        let config = control_plane(12, &[patch]).unwrap();
        let redacted = config.redact(&validate(&config).unwrap_err());
        let shown_on_purpose = patch.contains("addresses");
        assert!(
            redacted.contains(point) && redacted.contains("hunter2") == shown_on_purpose,
            "{redacted}"
        );
    }
    let refusal = "this config change can't be applied in immediate mode";
    assert_eq!(
        control_plane(12, &[])
            .unwrap()
            .redact(&format!("{refusal}\ndiff:\n-  token: old")),
        refusal
    );
}

#[test]
fn debug_output_holds_no_secret() {
    let debug = format!(
        "{:?} {:?} {:?}",
        *SECRETS,
        SECRETS.talos_admin().unwrap(),
        control_plane(13, &[]).unwrap()
    );
    assert_eq!(
        debug,
        "Secrets { .. } Identity { .. } MachineConfig { hostname: Some(\"milner-cp-1\"), .. }"
    );
}
