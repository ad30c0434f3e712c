//! Patches give what `talosctl machineconfig patch` gives, and fail where it fails.

use milner_model::Code;
use proptest::prelude::*;

use super::*;

const EXTENSION: &str = "apiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: tailscale\n";
const RULE: &str = "apiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: kubelet\n";

fn assert_agrees(contract: u64, patches: &[&str]) {
    let (base, ours) = (
        control_plane(contract, &[]).unwrap(),
        control_plane(contract, patches).unwrap(),
    );
    for judge in JUDGES {
        let theirs = patched_by(judge, &base, patches)
            .unwrap_or_else(|why| panic!("{judge}: {patches:?}: {why}"));
        assert_eq!(first_difference(judge, &ours, &theirs), None, "{patches:?}");
        let theirs = MachineConfig::parse(theirs.as_bytes()).unwrap();
        assert_eq!(
            milner_talos_config::diff(&theirs, &ours, &Default::default()),
            [],
            "{judge}: {patches:?}"
        );
    }
}

#[test]
fn strategic_merges_agree() {
    for patches in [
        &["machine: {certSANs: [a, b]}", "machine: {certSANs: [a]}"][..],
        &[
            "cluster: {network: {podSubnets: [10.1.0.0/16], cni: {name: none}}, proxy: {disabled: yes}}",
        ],
        &[
            "cluster: {apiServer: {auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: None}]}}}",
        ],
        &[
            "cluster: {apiServer: {admissionControl: [{name: PodSecurity, configuration: {exemptions: {namespaces: [x]}}}]}}",
        ],
        &["cluster: {apiServer: {admissionControl: [{name: Other, configuration: {a: 1}}]}}"],
        &[
            "machine: {install: {image: '', wipe: true}, kubelet: null, features: {kubePrism: {port: 0, enabled: false}}}",
        ],
        &[
            "machine: {network: {interfaces: [{deviceSelector: {driver: virtio_net}, mtu: 1400}, {interface: lo}]}}",
        ],
        &["machine: {network: {interfaces: [{deviceSelector: {physical: true}, dhcp: true}]}}"; 2],
        &[
            "machine: {network: {interfaces: [{interface: eth1, vlans: [{vlanId: 5, dhcp: true}]}]}}",
            "machine: {network: {interfaces: [{interface: eth1, vlans: [{vlanId: 5, mtu: 1400}, {vlanId: 6}]}]}}",
        ],
        &[
            "machine: {sysctls: {a.b: 1, c.d: 1.10}}",
            "machine: {sysctls: {a.b: 0}}",
        ],
        &[
            "machine: {kubelet: {extraConfig: {a: 5, b: 5, c: true}}}",
            "machine: {kubelet: {extraConfig: {a: 0, c: false}}}",
        ],
        &[
            "cluster: {apiServer: {extraArgs: {v: 2}}}",
            "cluster: {apiServer: {extraArgs: {v: 0}}}",
        ],
        &["machine: {nodeLabels: {a: off, b: 'y', c: 0o17, d: 1e3, e: '', f: , 10: 2001-01-01}}"],
        &[
            "machine:\n  files:\n  - {path: /var/a, op: create, permissions: 0644, content: \"\\ta\\n  b \\n\\n\"}\n  \
           - path: /var/b\n    op: create\n    permissions: 0o600\n    content: |\n      x: 1\n\n      ---\n        # é\n",
        ],
        &["machine: {time: {bootTimeout: 2m}}\ncluster: {adminKubeconfig: {certLifetime: 1.5h}}"],
        &[
            "machine: {pods: [{kind: Pod, spec: {volumes: [{name: a, emptyDir: {}}], hostNetwork: false}}]}",
        ],
        &["machine:\n  nodeLabels: &shared {a: b}\n  nodeAnnotations: {<<: *shared, c: !!str 5}"],
        &["---\n# nothing\n---\ndebug: true\n---\n...\n"],
        &[
            "machine:\n  env:\n    a: >-\n      one\n      two\n    b: |+\n      x\n\n    c: !!binary aGk=\n    d: |\n      last",
        ],
        &[
            "machine:\n  certSANs: [\n  a,\nb\n]\n  sysctls: {a: '1.30', b: 1.30, c: 0644, d: off, e: 4096 87380 6291456}",
        ],
        &[
            "machine: {kubelet: {extraConfig: {a: 0644, b: off, c: '1.30', d: 1.30, e: 0o644, f: [1, '1', ~], g: 0x1F}}}",
        ],
        &[
            "machine: {network: {interfaces: [{interface: eth1}]}}",
            "machine: {network: {interfaces: [{interface: eth1, vlans: [{vlanId: 5, mtu: 1}, {vlanId: 5, dhcp: true}]}]}}",
        ],
        &[
            "machine: {registries: {mirrors: {docker.io: {endpoints: ['https://a']}}, config: {a: {auth: {username: u}}}}}",
            "machine: {registries: {mirrors: {docker.io: {endpoints: ['https://b']}}, config: {a: {auth: {password: p}}}}}",
        ],
        &[
            &kind(
                "UserVolumeConfig",
                "name: v, provisioning: {diskSelector: {match: '!system_disk'}, minSize: 1GB}",
            ),
            &kind(
                "UserVolumeConfig",
                "name: v, provisioning: {diskSelector: {match: disk.rotational}, minSize: 2GiB}",
            ),
            &kind("UserVolumeConfig", "name: w, provisioning: {maxSize: 5GB}"),
        ],
        &["\u{feff}machine:\r\n  env:\r\n    a: |\r\n      one\r\n      two\r\n"],
        &[
            &format!(
                "{EXTENSION}environment: [A=1]\nconfigFiles: [{{mountPath: /a, content: x}}]\n---\ndebug: true"
            ),
            &format!("{EXTENSION}environment: [B=2]\nconfigFiles: [{{mountPath: /a, content: z}}]"),
        ],
        &[
            &format!(
                "{RULE}portSelector: {{ports: [1], protocol: tcp}}\ningress: [{{subnet: 10.0.0.0/8}}]"
            ),
            &format!(
                "{RULE}portSelector: {{ports: [2-5], protocol: tcp}}\ningress: [{{subnet: 10.5.0.0/24}}]"
            ),
        ],
    ] {
        assert_agrees(12, patches);
    }
}

#[test]
fn deletions_agree() {
    for patches in [
        &[
            "machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}}",
        ][..],
        &["cluster: {apiServer: {admissionControl: {$patch: delete}}, proxy: {mode: ipvs}}"],
        &[
            "cluster: {apiServer: {admissionControl: [{name: PodSecurity, $patch: delete}, {name: B, configuration: {a: 1}}]}}",
        ],
        &["machine: {time: {$patch: delete}}"],
        &[
            &format!("{EXTENSION}environment: [A=1]"),
            &format!("{EXTENSION}$patch: delete"),
        ],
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
    assert_agrees(11, &[patch, "", "# off for now\n", "[]"]);
    let lenient = r#"[{"op": "replace", "path": "/machine/time", "value": {"servers": ["a", "b", "c"]}},
        {"op": "add", "path": "/machine/time/servers/-1", "value": "d"},
        {"op": "replace", "path": "/machine/time/servers/-2", "value": "e"},
        {"op": "remove", "path": "/machine/time/servers/-4"}]"#;
    assert_agrees(11, &[lenient, "machine: {time: {servers: [f]}}"]);
    assert!(patched_by("talosctl", &control_plane(12, &[]).unwrap(), &[patch]).is_err());
    let documents = values(&control_plane(12, &[patch]).unwrap().to_yaml());
    assert_eq!(
        documents[0]["machine"]["certSANs"],
        serde_json::json!(["b", "a"])
    );
    assert_eq!(documents[1]["hostname"], CP);
}

#[test]
fn what_talosctl_refuses_is_refused_without_quoting_it() {
    let base = control_plane(11, &[]).unwrap();
    for (patch, cause) in [
        (
            "machine: {token: \"hunter2",
            "line 1: cannot apply this patch to milner-cp-1: it has invalid YAML",
        ),
        ("machine: {token: *hunter2}", "line 1"),
        ("machine: {token: hunter2, token: b}", "repeated key"),
        ("hunter2", "not a map"),
        ("hunter2: x", "no field"),
        ("machine: hunter2", "machine is not a map"),
        (
            "{apiVersion: v1, kind: Secret, metadata: {name: hunter2}}",
            "belongs in `manifests`",
        ),
        (
            "machine: {kublet: {image: hunter2}}",
            "no field `kublet` in machine; the nearest is `kubelet`",
        ),
        (
            "machine: {certSANs: hunter2}",
            "machine.certSANs has the wrong shape",
        ),
        ("kind: HostnameConfig\nhostname: hunter2", "apiVersion"),
        ("debug: true\n---\ndebug: false", "twice"),
        (
            "machine: {nodeLabels: {hunter2: {$patch: delete}}}",
            "machine.nodeLabels, where nothing matches",
        ),
        (
            "cluster: {apiServer: {admissionControl: [{name: hunter2, $patch: delete}]}}",
            "nothing matches",
        ),
        (
            "machine: {network: {interfaces: [{interface: a, mtu: {$patch: delete}}]}}",
            "whole items",
        ),
        (
            "machine: {kubelet: {$patch: hunter2}}",
            "can only be `delete`",
        ),
        ("- {op: remove, path: /machine/hunter2}", "operation 1"),
        (
            "- {op: test, path: /machine/token, value: hunter2}",
            "test that fails",
        ),
    ] {
        for judge in JUDGES {
            assert!(
                patched_by(judge, &base, &[patch]).is_err(),
                "{judge}: {patch}"
            );
        }
        let error = control_plane(11, &[patch]).unwrap_err();
        assert!(
            error.code == Code::BadPatch && error.message.contains(cause),
            "{patch}: {error}"
        );
        assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[test]
fn an_error_names_the_line_of_its_cause() {
    for (patch, line) in [
        ("debug: true\nmachine:\n\ttime: {}", 3),
        ("cluster:\n  network:\n    cni:\n      name:\u{a0}none", 4),
        ("# a\r\n---\r\nmachine:\r\n  time: {}\r\n  kublet: {}", 5),
        ("---\n---\nmachine:\n  env: {}\n  certSANs: a", 5),
        (
            "machine:\n  nodeLabels:\n    a: b\n    c:\n      $patch: delete",
            4,
        ),
        (
            "cluster:\n  apiServer:\n    admissionControl:\n    - name: A\n    - name: B\n      $patch: delete",
            5,
        ),
        ("debug: true\n---\n\nkind: HostnameConfig", 4),
        ("debug: true\n---\n# again\ndebug: false", 4),
        (
            "- op: add\n  path: /debug\n  value: true\n- op: remove\n  path: /nothing",
            4,
        ),
        (
            "- {op: add, path: /debug, value: true}\n- {op: add, path: /machine/kublet, value: {}}",
            2,
        ),
        (
            "machine:\n  install:\n    wipe: true\n    disk: /dev/sda",
            4,
        ),
        (
            "- {op: add, path: /debug, value: true}\n- {op: add, path: /machine/install/disk, value: /dev/sda}",
            2,
        ),
        (
            "debug: true\n---\napiVersion: v1alpha1\nkind: HostnameConfig\nauto: off\nhostname: other",
            6,
        ),
        (
            "apiVersion: v1alpha1\nkind: KubeletConfig\nconfig: {}\nnewField: 1",
            4,
        ),
    ] {
        let error = control_plane(13, &["debug: false", patch, "persist: true"]).unwrap_err();
        assert!(
            error.message.starts_with(&format!("--set, line {line}: ")),
            "{patch}: {error}"
        );
    }
}

#[test]
fn unknown_kinds_merge_by_name_and_pass_through() {
    let future = |fields| format!("{{apiVersion: v1beta1, kind: FutureConfig, {fields}}}");
    let patches = [
        "name: a, list: [1], mode: 0o644",
        "name: b",
        "name: c",
        "name: a, list: [2]",
        "name: b, $patch: delete",
    ];
    let text = control_plane(13, &patches.map(future).each_ref().map(String::as_str))
        .unwrap()
        .to_yaml();
    let header = "---\napiVersion: v1beta1\nkind: FutureConfig\nname:";
    assert!(text.ends_with(&format!(
        "{header} a\nlist:\n  - 1\n  - 2\nmode: 0o644\n{header} c\n"
    )));
}

#[test]
fn runaway_yaml_is_refused() {
    let levels = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let aliases = format!("a0: &a0 x\n{}", levels.collect::<String>());
    assert!(
        control_plane(13, &[&aliases])
            .unwrap_err()
            .message
            .contains("the limit is 10MiB")
    );
    for deep in ["- ", "[", "{a: "].map(|opener| opener.repeat(100_000)) {
        assert!(
            control_plane(13, &[&deep])
                .unwrap_err()
                .message
                .contains("the limit is 100 levels")
        );
    }
}

#[test]
fn a_nodes_patches_are_merged_whole_up_to_their_limit() {
    let names = |count: usize| {
        format!(
            "machine:\n  certSANs:\n{}",
            "    - a-name.example.org\n".repeat(count)
        )
    };
    let documents = String::from_iter((0..5_000).map(|n| {
        format!(
            "---\n{}\n",
            kind("StaticHostConfig", &format!("name: h{n}"))
        )
    }));
    let text = control_plane(13, &[&names(50_000), &documents])
        .unwrap()
        .to_yaml();
    assert_eq!(text.matches("a-name.example.org").count(), 50_000);
    assert_eq!(text.matches("StaticHostConfig").count(), 5_000);

    let long = format!("machine: {{env: {{A: {}}}}}", "a".repeat(1 << 20));
    let doubling =
        (0..40).map(|n| format!("- {{op: copy, from: /machine/env, path: /machine/env/k{n}}}\n"));
    for (patches, words) in [
        (vec!["#".repeat(11 << 20)], "larger than the limit of 10MiB"),
        (
            vec![format!("machine: {{certSANs: [{}]}}", "a,".repeat(400_000))],
            "too many values",
        ),
        (vec![long.clone(); 11], "patches pass their limit of 10MiB"),
        (vec![long, doubling.collect()], "makes the config too large"),
    ] {
        let patches = Vec::from_iter(patches.iter().map(String::as_str));
        let error = control_plane(13, &patches).unwrap_err();
        assert!(error.message.contains(words), "{error}");
    }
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
    let env: serde_json::Map<_, _> = texts
        .iter()
        .enumerate()
        .map(|(n, text)| (format!("k{n}"), (*text).into()))
        .collect();
    let patch = serde_json::json!({ "machine": { "kubelet": { "extraConfig": env } } }).to_string();
    let patch = patch
        .replace(['\u{7f}'], "\\x7f")
        .replace('\u{85}', "\\N")
        .replace('\u{feff}', "\\ufeff");
    let seen = values(&reencoded(&control_plane(12, &[&patch]).unwrap()));
    assert_eq!(
        seen[0]["machine"]["kubelet"]["extraConfig"],
        Value::Object(env)
    );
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
