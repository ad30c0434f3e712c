//! Patches give what `talosctl machineconfig patch` gives, and fail where it fails.

use proptest::prelude::*;

use super::*;

const EXTENSION: &str = "apiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: tailscale\n";
const RULE: &str = "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: kubelet\n";

fn assert_agrees(contract: u64, patches: &[&str]) {
    let mut theirs = control_plane(contract, &[]).unwrap();
    for patch in patches {
        let text = patched_by_talosctl(&theirs, patch).unwrap_or_else(|why| panic!("{patch}: {why}"));
        theirs = MachineConfig::parse(text.as_bytes()).unwrap();
    }
    let ours = control_plane(contract, patches).unwrap();
    let (our_text, their_text) = (reencoded(&ours), reencoded(&theirs));
    let first_difference = our_text.lines().zip(their_text.lines()).find(|(a, b)| a != b);
    assert!(our_text == their_text, "{patches:?}: {first_difference:?}");
    assert_eq!(milner_machine::diff(&theirs, &ours, &Default::default()), [], "{patches:?}");
}

#[test]
fn strategic_merges_agree() {
    for patches in [
        &["machine: {certSANs: [a, b]}", "machine: {certSANs: [a]}"][..],
        &["cluster: {network: {podSubnets: [10.1.0.0/16], cni: {name: none}}, proxy: {disabled: yes}}"],
        &["cluster: {apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}}}"],
        &[
            "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [x]}}}]}}",
        ],
        &["cluster: {apiServer: {admissionControl: [{name: Other, configuration: {a: 1}}]}}"],
        &[
            "machine: {install: {image: '', wipe: true}, kubelet: null, features: {kubePrism: {port: 0, enabled: false}}}",
        ],
        &["machine: {network: {interfaces: [{deviceSelector: {driver: virtio_net}, mtu: 1400}, {interface: lo}]}}"],
        &["machine: {network: {interfaces: [{deviceSelector: {physical: true}, dhcp: true}]}}"; 2],
        &[
            "machine: {network: {interfaces: [{interface: eth1, vlans: [{vlanId: 5, dhcp: true}]}]}}",
            "machine: {network: {interfaces: [{interface: eth1, vlans: [{vlanId: 5, mtu: 1400}, {vlanId: 6}]}]}}",
        ],
        &["machine: {sysctls: {a.b: 1, c.d: 1.10}}", "machine: {sysctls: {a.b: 0}}"],
        &[
            "machine: {kubelet: {extraConfig: {a: 5, b: 5, c: true}}}",
            "machine: {kubelet: {extraConfig: {a: 0, c: false}}}",
        ],
        &["cluster: {apiServer: {extraArgs: {v: 2}}}", "cluster: {apiServer: {extraArgs: {v: 0}}}"],
        &["machine: {nodeLabels: {a: off, b: 'y', c: 0o17, d: 1e3, e: '', f: , 10: 2001-01-01}}"],
        &["machine:\n  files:\n  - {path: /var/a, op: create, permissions: 0644, content: \"\\ta\\n  b \\n\\n\"}\n  \
           - path: /var/b\n    op: create\n    permissions: 0o600\n    content: |\n      x: 1\n\n      ---\n        # é\n"],
        &["machine: {time: {bootTimeout: 2m}}\ncluster: {adminKubeconfig: {certLifetime: 1.5h}}"],
        &["machine: {pods: [{kind: Pod, spec: {volumes: [{name: a, emptyDir: {}}], hostNetwork: false}}]}"],
        &["machine:\n  nodeLabels: &shared {a: b}\n  nodeAnnotations: {<<: *shared, c: !!str 5}"],
        &["\u{feff}machine:\r\n  env:\r\n    a: |\r\n      one\r\n      two\r\n"],
        &[
            &format!("{EXTENSION}environment: [A=1]\nconfigFiles: [{{mountPath: /a, content: x}}]\n---\ndebug: true"),
            &format!("{EXTENSION}environment: [B=2]\nconfigFiles: [{{mountPath: /a, content: z}}]"),
        ],
        &[
            &format!("{RULE}portSelector: {{ports: [1], protocol: tcp}}\ningress: [{{subnet: 10.0.0.0/8}}]"),
            &format!("{RULE}portSelector: {{ports: [2-5], protocol: tcp}}\ningress: [{{subnet: 10.5.0.0/24}}]"),
        ],
    ] {
        assert_agrees(12, patches);
    }
}

#[test]
fn deletions_agree() {
    for patches in [
        &["machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}}"][..],
        &["cluster: {apiServer: {admissionControl: {$patch: delete}}, proxy: {mode: ipvs}}"],
        &[
            "cluster: {apiServer: {admissionControl: [{name: PodSecurity, $patch: delete}, {name: B, configuration: {a: 1}}]}}",
        ],
        &["machine: {time: {$patch: delete}}"],
        &[&format!("{EXTENSION}environment: [A=1]"), &format!("{EXTENSION}$patch: delete")],
    ] {
        assert_agrees(12, patches);
    }
}

#[test]
fn json6902_agrees_on_one_document_and_works_beside_others() {
    let patch = "- {op: add, path: /machine/certSANs/-, value: a}\n\
                 - {op: add, path: /machine/certSANs/0, value: b}\n\
                 - {op: test, path: /machine/type, value: controlplane}\n\
                 - {op: replace, path: /machine/features/kubePrism/port, value: 7446}\n\
                 - {op: copy, from: /machine/nodeAnnotations/milner~1contract, path: /machine/nodeLabels/a}\n\
                 - {op: move, from: /machine/nodeLabels/a, path: /machine/nodeLabels/b}\n\
                 - {op: remove, path: /cluster/apiServer/admissionControl/0}";
    assert_agrees(11, &[patch]);
    assert!(patched_by_talosctl(&control_plane(12, &[]).unwrap(), patch).is_err());
    let documents = values(&control_plane(12, &[patch]).unwrap().to_yaml());
    assert_eq!(documents[0]["machine"]["certSANs"], serde_json::json!(["b", "a"]));
    assert_eq!(documents[1]["hostname"], CP);
}

#[test]
fn what_talosctl_refuses_is_refused_without_quoting_it() {
    let base = control_plane(11, &[]).unwrap();
    for (patch, cause) in [
        ("machine: {token: \"hunter2", "invalid YAML at line 1"),
        ("machine: {token: *hunter2}", "line 1"),
        ("machine: {token: hunter2, token: b}", "repeated key"),
        ("hunter2", "not a map"),
        ("hunter2: x", "no field"),
        ("machine: {kublet: {image: hunter2}}", "no field `kublet` in machine"),
        ("machine: {certSANs: hunter2}", "machine.certSANs has the wrong shape"),
        ("kind: HostnameConfig\nhostname: hunter2", "apiVersion"),
        ("debug: true\n---\ndebug: false", "twice"),
        ("machine: {nodeLabels: {hunter2: {$patch: delete}}}", "machine.nodeLabels, where nothing matches"),
        ("cluster: {apiServer: {admissionControl: [{name: hunter2, $patch: delete}]}}", "nothing matches"),
        ("machine: {network: {interfaces: [{interface: a, mtu: {$patch: delete}}]}}", "whole items"),
        ("machine: {kubelet: {$patch: hunter2}}", "can only be `delete`"),
        ("- {op: remove, path: /machine/hunter2}", "operation 1"),
        ("- {op: test, path: /machine/token, value: hunter2}", "test that fails"),
    ] {
        assert!(patched_by_talosctl(&base, patch).is_err(), "{patch}");
        let error = control_plane(11, &[patch]).unwrap_err();
        assert!(error.code == "bad-patch" && error.message.contains(cause), "{patch}: {error}");
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn a_patch_cannot_change_who_the_node_is_or_endanger_a_volume() {
    let doc = document("workers.volumes.data = \"1GiB\"");
    let hostname = "apiVersion: v1alpha1\nkind: HostnameConfig\n";
    for (patch, cause) in [
        ("machine: {type: controlplane}", "machine.type"),
        ("machine: {ca: {crt: YQ==}}", "machine.ca"),
        ("machine: {network: {hostname: other}}", "hostname"),
        (&format!("{hostname}hostname: other"), "hostname"),
        (&format!("{hostname}auto: stable"), "hostname"),
        (&format!("{hostname}$patch: delete"), "hostname"),
        ("machine: {install: {disk: /dev/disk/by-id/virtio-vol-data}}", "persistent volume"),
        ("machine: {install: {disk: /dev/vda}}", "persistent volume"),
        ("machine: {install: {diskSelector: {size: '> 1GB'}}}", "persistent volume"),
        ("apiVersion: v1alpha1\nkind: UnattendedInstallConfig", "persistent volume"),
    ] {
        let error = rendered(&doc, WORKER, &settings(13), &[patch, "debug: true"]).unwrap_err();
        assert!(error.message.contains(cause), "{patch}: {error}");
    }
    control_plane(13, &["machine: {install: {disk: /dev/sda}}"]).unwrap();
    control_plane(13, &["machine: {install: {$patch: delete}}"]).unwrap_err();
}

#[test]
fn runaway_yaml_is_refused() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let aliases = format!("a0: &a0 x\n{}", levels.collect::<String>());
    assert!(control_plane(13, &[&aliases]).unwrap_err().message.contains("expand too far"));
    assert!(control_plane(13, &[&"- ".repeat(200)]).unwrap_err().message.contains("too deep"));
}

#[test]
fn awkward_text_reaches_talos_as_written() {
    let texts = [
        "off",
        "y",
        "Null",
        "~",
        "0644",
        "1e3",
        "1:30",
        ".inf",
        "-",
        "- a",
        "a: b",
        "a:",
        "a #b",
        "*a",
        "=",
        "<<",
        " a",
        "a\n",
        "a\n\n",
        "\na",
        "a\n b\n\nc",
        "a\n \nb",
        "a\tb\nc",
        "\"\\",
        "\u{7f}\u{85}\u{2028}\u{feff}",
        "é😀",
    ];
    let env: serde_json::Map<_, _> =
        texts.iter().enumerate().map(|(n, text)| (format!("k{n}"), (*text).into())).collect();
    let patch = serde_json::json!({ "machine": { "kubelet": { "extraConfig": env } } }).to_string();
    let patch = patch.replace(['\u{7f}'], "\\x7f").replace('\u{85}', "\\N").replace('\u{feff}', "\\ufeff");
    let seen = values(&reencoded(&control_plane(12, &[&patch]).unwrap()));
    assert_eq!(seen[0]["machine"]["kubelet"]["extraConfig"], Value::Object(env));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_survives_writing_and_reading(text in "[-a0 .:#'\"\\\\|>\n\t\r]{0,12}") {
        let patch = serde_json::json!({ "machine": { "env": { "k": text }, "certSANs": [text] } });
        let config = control_plane(13, &[&patch.to_string()]).unwrap();
        prop_assert_eq!(&values(&config.to_yaml())[0]["machine"]["env"]["k"], &text);
        prop_assert_eq!(MachineConfig::parse(config.to_yaml().as_bytes()).unwrap(), config);
    }
}
