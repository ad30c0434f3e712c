//! Where a patch sets what milner sets, it wins in a valid config, or the error names both sides.

use milner_model::Code;
use serde_json::json;

use super::*;

const THREE: &str = "control_plane.count = 3";
const OURS: &str = "deviceSelector: {driver: virtio_net}";

fn with(toml: &str, node: &str, contract: u64, patches: &[&str]) -> Result<MachineConfig> {
    let spec = document(toml);
    rendered(
        &spec,
        node,
        &Settings {
            vip: spec.network.vip,
            ..settings(contract)
        },
        patches,
    )
}

fn interfaces(entries: &str) -> String {
    format!("machine: {{network: {{interfaces: [{entries}]}}}}")
}

/// The config is valid, and its main document has this value.
#[track_caller]
fn assert_wins(config: Result<MachineConfig>, pointer: &str, value: &Value) -> MachineConfig {
    let config = config.unwrap();
    validate(&config).unwrap();
    assert_eq!(
        values(&config.to_yaml())[0]
            .pointer(pointer)
            .unwrap_or(&Value::Null),
        value,
        "{pointer}"
    );
    config
}

#[test]
fn the_node_s_own_hostname_may_come_in_either_form() {
    let key = "nodes.worker-1.hostname = 'box'";
    for (contract, patches, name) in [
        (12, &["machine: {network: {hostname: box}}"][..], "box"),
        (12, &["machine: {features: {stableHostname: true}}"], "box"),
        (
            12,
            &[
                &kind("HostnameConfig", "$patch: delete"),
                "machine: {network: {hostname: box.lan}}",
            ],
            "box.lan",
        ),
        (
            11,
            &[&kind("HostnameConfig", "auto: off, hostname: box.lan")],
            "box.lan",
        ),
    ] {
        let config = assert_wins(
            with(key, WORKER, contract, patches),
            "/machine/network/hostname",
            &json!(name),
        );
        assert_eq!(config.hostname(), Some(name));
    }
    assert_eq!(with(key, WORKER, 13, &[]).unwrap().hostname(), Some("box"));
}

#[test]
fn a_patch_wins_on_the_interface() {
    let fixed = "dhcp: false, addresses: [10.5.0.2/24]";
    let vip = json!({ "ip": "10.5.0.10" });
    let physical = interfaces(&format!("{{deviceSelector: {{physical: true}}, {fixed}}}"));
    let first = "/machine/network/interfaces/0";
    assert_wins(
        with(THREE, CP, 12, &[&physical]),
        first,
        &json!({ "deviceSelector": { "driver": "virtio_net" }, "vip": vip }),
    );
    assert_wins(
        with(
            "",
            CP,
            12,
            &[&interfaces(&format!("{{interface: enp1s0, {fixed}}}"))],
        ),
        "/machine/network/interfaces",
        &json!([{ "interface": "enp1s0", "dhcp": false, "addresses": ["10.5.0.2/24"] }]),
    );
    assert_wins(
        with("", CP, 12, &[&interfaces(&format!("{{{OURS}, {fixed}}}"))]),
        &format!("{first}/dhcp"),
        &json!(false),
    );

    let delete = "machine: {network: {interfaces: {$patch: delete}}}";
    assert_wins(with("", CP, 12, &[delete]), first, &Value::Null);
    let documents = [
        kind("DHCPv4Config", "name: enp1s0"),
        kind("Layer2VIPConfig", "name: 10.5.0.10, link: enp1s0"),
    ];
    let spec = document(THREE);
    let settings = Settings {
        vip: spec.network.vip,
        endpoint: "https://10.5.0.10:6443".parse().unwrap(),
        ..settings(12)
    };
    let config = assert_wins(
        rendered(&spec, CP, &settings, &[delete, &documents.join("\n---\n")]),
        first,
        &Value::Null,
    );
    assert_eq!(config.settings(Minor(12)).unwrap(), settings);
}

#[test]
fn a_patch_wins_on_labels_names_and_the_installer() {
    let patch = "- {op: replace, path: /machine/nodeLabels, value: {node.kubernetes.io/exclude-from-external-load-balancers: ''}}\n\
                 - {op: remove, path: /cluster/apiServer/certSANs}";
    let labels = json!({ "node.kubernetes.io/exclude-from-external-load-balancers": "" });
    assert_wins(
        with("workers.count = 0", CP, 12, &[patch]),
        "/machine/nodeLabels",
        &labels,
    );
    let patch = "machine: {nodeLabels: {node-role: gpu}, install: {image: 'ghcr.io/siderolabs/installer:v1.11.1', \
                 diskSelector: {size: '>= 10GB'}}}\ncluster: {clusterName: home}";
    let config = assert_wins(
        with("", WORKER, 12, &[patch]),
        "/machine/nodeLabels/node-role",
        &json!("gpu"),
    );
    assert_eq!(
        config.installer_image(),
        Some("ghcr.io/siderolabs/installer:v1.11.1")
    );
    let role = "machine: {nodeLabels: {node-role.kubernetes.io/worker: ''}}";
    with(
        "workers.labels = { 'node-role.kubernetes.io/worker' = '' }",
        WORKER,
        12,
        &[role],
    )
    .unwrap();
    with(
        "",
        CP,
        12,
        &[
            role,
            "machine: {kubelet: {image: 'mirror/kubelet:v1.31.0@sha256:0'}}",
        ],
    )
    .unwrap();
    with(
        "",
        CP,
        12,
        &[
            "machine: {install: {disk: /dev/sda}}",
            "machine: {install: {disk: /dev/vda}}",
        ],
    )
    .unwrap();
}

#[test]
fn the_documents_of_1_14_mean_what_their_legacy_fields_mean() {
    let newer = [
        kind(
            "KubeNodeConfig",
            "labels: {a: b, node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}, nodeIP: {}, \
             taints: {node-role.kubernetes.io/control-plane: {$patch: delete}}",
        ),
        kind("KubeletConfig", "config: {maxPods: 200}"),
        kind("KubeProxyConfig", "enabled: false"),
        kind("KubeFlannelCNIConfig", "$patch: delete"),
        kind("KubeNetworkConfig", "podSubnets: [10.1.0.0/16]"),
        kind("KubeAPIServerConfig", "certExtraSANs: [k8s.lan]"),
        kind(
            "KubeAdmissionControlConfig",
            "name: PodSecurity, configuration: {defaults: {enforce: privileged}}",
        ),
        kind(
            "ResolverConfig",
            "hostDNS: {forwardKubeDNSToHost: false}, nameservers: [{address: 1.1.1.1}]",
        ),
        kind(
            "UnattendedInstallConfig",
            r#"installer: {image: mine}, provisioning: {diskSelector: {match: 'disk.dev_path == "/dev/vda"'}}"#,
        ),
    ];
    let legacy = [
        "machine: {nodeLabels: {a: b, node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}, \
         kubelet: {extraConfig: {maxPods: 200}, nodeIP: {}}, install: {image: mine}, \
         features: {hostDNS: {forwardKubeDNSToHost: false}}}\n\
         cluster: {allowSchedulingOnControlPlanes: true, proxy: {disabled: true}, \
         network: {cni: {name: none}, podSubnets: [10.1.0.0/16]}, apiServer: {certSANs: [k8s.lan], \
         admissionControl: [{name: PodSecurity, configuration: {defaults: {enforce: privileged}}}]}}",
        &kind("ResolverConfig", "nameservers: [{address: 1.1.1.1}]"),
    ];
    let ours = control_plane(14, &[&newer.join("\n---\n")]).unwrap();
    let theirs = patched_by("lab-judge", &control_plane(14, &[]).unwrap(), &legacy).unwrap();
    assert_eq!(first_difference("lab-judge", &ours, &theirs), None);
    assert!(ours.lacks_cni() && !control_plane(14, &[]).unwrap().lacks_cni());

    let whole = control_plane(14, &["cluster: {proxy: {$patch: delete}}", &newer[2]]).unwrap();
    assert_eq!(values(&whole.to_yaml())[2]["enabled"], false);
}

#[test]
fn what_cannot_work_is_refused_with_both_sides_and_the_key() {
    let volume = "workers.volumes.data = '1GiB'";
    let role = "workers.labels = { 'node-role.kubernetes.io/worker' = 'a' }";
    let disk = |fields: &str| format!("machine: {{install: {{{fields}}}}}");
    let selector = |expression: &str| {
        kind(
            "UnattendedInstallConfig",
            &format!("provisioning: {{diskSelector: {{match: '{expression}'}}}}"),
        )
    };
    let (hostname, other_ip) = (
        "`hostname = \"box\"` under [nodes.worker-1]",
        "`ip = \"10.5.0.50\"` under [nodes.cp-1]",
    );
    let other_vip = [
        "10.5.0.99",
        "10.5.0.10",
        "`vip = \"10.5.0.99\"` under [network]",
    ];
    for (toml, node, patch, words) in [
        (
            "",
            WORKER,
            "machine: {type: controlplane}",
            &["machine.type", "worker"][..],
        ),
        (
            "",
            WORKER,
            "machine: {ca: {crt: YQ==}}",
            &["machine.ca", "secrets import"],
        ),
        (
            "",
            WORKER,
            "machine: {network: {hostname: box}}",
            &["to box", "to milner-worker-1", hostname],
        ),
        (
            "",
            WORKER,
            &kind("HostnameConfig", "hostname: box"),
            &["to box", "to milner-worker-1", hostname],
        ),
        (
            "",
            WORKER,
            &kind("HostnameConfig", "auto: stable"),
            &["choose the hostname", "to milner-worker-1"],
        ),
        (
            "",
            WORKER,
            &kind("HostnameConfig", "$patch: delete"),
            &["removes the hostname"],
        ),
        (
            "",
            CP,
            "machine: {network: {hostname: milner-cp-1.lan}, kubelet: {registerWithFQDN: true}}",
            &["as milner-cp-1.lan"],
        ),
        (
            "",
            CP,
            &interfaces("{interface: eth0, addresses: [10.5.0.50/24]}"),
            &["10.5.0.2", other_ip],
        ),
        (
            "",
            CP,
            &kind(
                "LinkConfig",
                "name: enp1s0, addresses: [{address: 10.5.0.50/24}]",
            ),
            &["10.5.0.2", other_ip],
        ),
        (
            "",
            CP,
            &interfaces(&format!("{{{OURS}, dhcp: false}}")),
            &["without DHCP", "10.5.0.2"],
        ),
        (
            THREE,
            CP,
            &interfaces("{interface: eth0, dhcp: false, addresses: [10.5.0.2/24]}"),
            &["VIP", OURS],
        ),
        (
            THREE,
            CP,
            &interfaces(&format!("{{{OURS}, vip: {{ip: 10.5.0.99}}}}")),
            &other_vip,
        ),
        (
            THREE,
            CP,
            &interfaces("{interface: eth0, dhcp: true, vip: {ip: 10.5.0.99}}"),
            &other_vip,
        ),
        (
            THREE,
            CP,
            &kind("Layer2VIPConfig", "name: 10.5.0.99, link: enp1s0"),
            &other_vip,
        ),
        (
            THREE,
            CP,
            "machine: {network: {interfaces: {$patch: delete}}}",
            &["removes the VIP 10.5.0.10"],
        ),
        (
            "",
            WORKER,
            "machine: {nodeLabels: {node-role.kubernetes.io/worker: ''}}",
            &["forbids", "under [workers]"],
        ),
        (
            role,
            WORKER,
            "machine: {nodeLabels: {node-role.kubernetes.io/worker: b}}",
            &["to \"b\"", "to \"a\""],
        ),
        (
            "",
            CP,
            &disk("disk: /dev/sda"),
            &["/dev/sda, which the VM lacks", "/dev/vda"],
        ),
        (
            "",
            CP,
            &disk("disk: /dev/vdb"),
            &["/dev/vdb, which the VM lacks"],
        ),
        (
            "",
            CP,
            &disk("diskSelector: {type: nvme}"),
            &["no disk with the `type`"],
        ),
        (
            "",
            CP,
            &disk("diskSelector: {size: '> 1TB'}"),
            &["no disk with the `size`"],
        ),
        (
            "",
            CP,
            &disk("$patch: delete"),
            &["removes the install disk"],
        ),
        (
            "",
            CP,
            &selector("disk.dev_path == \"/dev/sda\""),
            &["/dev/sda, which the VM lacks"],
        ),
        (
            volume,
            WORKER,
            &disk("disk: /dev/vda"),
            &["could be a persistent volume", "virtio-system"],
        ),
        (
            volume,
            WORKER,
            &disk("disk: /dev/disk/by-id/virtio-vol-data"),
            &["could be a persistent volume"],
        ),
        (
            volume,
            WORKER,
            &disk("diskSelector: {size: '> 1GB'}"),
            &["persistent volume"],
        ),
        (
            volume,
            WORKER,
            &selector("!disk.cdrom"),
            &["UnattendedInstallConfig next to machine.install"],
        ),
        (
            "",
            WORKER,
            "machine: {kubelet: {image: 'a/kubelet:v1.30.1'}}",
            &["v1.31 to v1.36, not v1.30.1"],
        ),
        (
            "",
            CP,
            &kind("KubeSchedulerConfig", "image: 'a/b:v1.37.0'"),
            &["cluster.scheduler.image", "not v1.37.0"],
        ),
        (
            "",
            CP,
            "cluster: {apiServer: {image: 'a/b:latest'}}",
            &["has no tag such as :v1.34.1"],
        ),
    ] {
        let error = with(toml, node, 13, &[patch, "debug: true"]).expect_err(patch);
        let said = format!("{}\n{}", error.message, error.hint);
        assert!(
            error.code == Code::BadPatch && words.iter().all(|words| said.contains(words)),
            "{patch}: {said}"
        );
    }
}
