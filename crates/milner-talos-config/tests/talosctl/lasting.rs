//! What all nodes must agree on, and what a running cluster or a formatted disk cannot follow.

use milner_talos_config::{Renderer, diff};

use super::survival::{assert_says, cluster, config_of, settings_of};
use super::*;

const VOLUME: &str = "control_plane.volumes.data = '1GiB'";

/// What the plan makes of a control plane that runs with one patch, and is to get another.
fn change(from: &str, to: &str) -> Result<()> {
    let running = config_of(&cluster(VOLUME, &[from]), CP).unwrap();
    let doc = cluster(VOLUME, &[to]);
    let renderer = Renderer::new(doc.scope(), &SECRETS).unwrap();
    renderer.check_cluster(&[&running], &settings_of(&doc))?;
    renderer.check_volumes(&doc.spec.nodes[0], &running, &config_of(&doc, CP).unwrap())
}

#[test]
fn a_setting_of_the_cluster_cannot_go_to_one_role_alone() {
    for (role, patch, words) in [
        (
            "control_plane",
            "cluster.network.serviceSubnets = ['10.43.0.0/16']",
            "10.96.0.0/12 against 10.43.0.0/16",
        ),
        (
            "workers",
            "cluster.network.dnsDomain = 'home'",
            "home against cluster.local",
        ),
        (
            "workers",
            "machine.token = 'abcdef.hunter2hunter2hu'",
            "machine.token",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("milner.toml");
        fs::write(&file, format!("[{role}]\npatches = [{{ {patch} }}]")).unwrap();
        let doc = milner_config::load(Some(&file), &[]).unwrap().into();
        let error = config_of(&doc, WORKER).unwrap_err();
        assert_says(&error, &["milner.toml:2: ", words, "under [cluster]"]);
        assert!(!error.message.contains("hunter2"));
    }
}

#[test]
fn a_running_cluster_keeps_its_subnets_its_domain_and_its_keys() {
    for (patch, words) in [
        (
            "cluster: {network: {podSubnets: [10.42.0.0/16]}}",
            "10.42.0.0/16",
        ),
        (
            "cluster: {network: {serviceSubnets: [10.96.0.0/12, 'fd00::/112']}}",
            "each Service",
        ),
        ("cluster: {network: {dnsDomain: home}}", "CoreDNS"),
        (
            "cluster: {secretboxEncryptionSecret: aHVudGVyMg==}",
            "every Secret",
        ),
        ("cluster: {etcd: {ca: {crt: aHVudGVyMg==}}}", "old CA"),
    ] {
        change(patch, patch).unwrap();
        let (added, removed) = (
            change("", patch).unwrap_err(),
            change(patch, "").unwrap_err(),
        );
        assert_says(&added, &["line 1: ", words, "just down"]);
        assert_says(&removed, &[words]);
        assert!(!added.message.contains("aHVudGVy"));
    }
    change("", "cluster: {network: {podSubnets: {$patch: delete}}}").unwrap();
    let older = "cluster: {aescbcEncryptionSecret: YQ==}";
    change("", older).unwrap();
    change(older, "").unwrap_err();
}

#[test]
fn a_formatted_partition_keeps_its_form_and_one_of_its_keys() {
    let (node_id, phrase) = (
        "{slot: 0, nodeID: {}}",
        "{slot: 1, static: {passphrase: hunter2}}",
    );
    let encryption = |keys: &[&str]| format!("{{provider: luks2, keys: [{}]}}", keys.join(", "));
    let legacy = |keys: &[&str]| {
        format!(
            "machine: {{systemDiskEncryption: {{state: {}}}}}",
            encryption(keys)
        )
    };
    let newer = |keys: &[&str]| {
        kind(
            "VolumeConfig",
            &format!("name: STATE, encryption: {}", encryption(keys)),
        )
    };
    let data = |fields: &str| kind("UserVolumeConfig", &format!("name: data, {fields}"));
    let var = |size: &str| {
        kind(
            "VolumeConfig",
            &format!("name: EPHEMERAL, provisioning: {{maxSize: {size}}}"),
        )
    };
    let (rebuild, copy) = ("just rebuild milner-cp-1", "copy the data");
    for (from, to, words) in [
        (
            String::new(),
            legacy(&[node_id]),
            ["STATE is not encrypted", rebuild],
        ),
        (
            newer(&[node_id]),
            String::new(),
            ["STATE is encrypted", rebuild],
        ),
        (
            legacy(&[node_id]),
            newer(&[phrase]),
            ["none of the keys", rebuild],
        ),
        (String::new(), var("10GiB"), ["neither shrinks", rebuild]),
        (
            String::new(),
            data(&format!("encryption: {}", encryption(&[node_id]))),
            ["data is not encrypted", copy],
        ),
        (
            String::new(),
            data("filesystem: {type: ext4}"),
            ["as xfs", copy],
        ),
    ] {
        assert_says(&change(&from, &to).expect_err(&to), &words);
    }
    for (from, to) in [
        (legacy(&[node_id]), newer(&[node_id, phrase])),
        (newer(&[node_id, phrase]), newer(&[phrase])),
        (var("10GiB"), var("20GiB")),
        (String::new(), data("filesystem: {type: xfs}")),
    ] {
        change(&from, &to).unwrap();
    }
}

#[test]
fn empty_fields_are_no_change_and_are_sent_as_the_node_has_them() {
    let version = Default::default();
    let plain = control_plane(13, &[]).unwrap();
    for patch in [
        "machine: {env: {}}",
        "machine: {env: null, files: [], udev: {rules: []}, systemDiskEncryption: {}, baseRuntimeSpecOverrides: {}}",
        "{machine: {kubelet: {extraArgs: {}, extraConfig: {}}, pods: []}, cluster: {etcd: {extraArgs: {}}}}",
    ] {
        let empty = control_plane(13, &[patch]).unwrap();
        let stored = MachineConfig::parse(reencoded(&empty).as_bytes()).unwrap();
        assert_eq!(diff(&stored, &empty, &version), [], "{patch}");
        for (live, mut wanted) in [(&plain, empty.clone()), (&empty, plain.clone())] {
            assert_eq!(diff(live, &wanted, &version), [], "{patch}");
            wanted.keep_spelling(live);
            assert_eq!(
                values(&wanted.to_yaml())[0]["machine"],
                values(&live.to_yaml())[0]["machine"]
            );
        }
    }
    let mut wanted = control_plane(13, &["machine: {env: {A: b}}"]).unwrap();
    wanted.keep_spelling(&control_plane(13, &["machine: {env: {}}"]).unwrap());
    assert_eq!(values(&wanted.to_yaml())[0]["machine"]["env"]["A"], "b");
}

#[test]
fn only_links_routes_and_the_firewall_are_tried_first() {
    let (version, running) = (Default::default(), control_plane(13, &[]).unwrap());
    let mtu =
        "machine: {network: {interfaces: [{deviceSelector: {driver: virtio_net}, mtu: 1400}]}}";
    let hole = kind("BlackholeRouteConfig", "name: 10.5.0.1/32");
    let others = "machine: {env: {A: b}, network: {interfaces: [{deviceSelector: {driver: virtio_net}, vip: {ip: 10.9.0.1}}]}}";
    let risky = |patches: &[&str]| {
        let differences = diff(&running, &control_plane(13, patches).unwrap(), &version);
        Vec::from_iter(
            differences
                .into_iter()
                .filter(|it| it.is_risky)
                .map(|it| it.path),
        )
    };
    assert_eq!(
        risky(&[mtu, &hole, others]),
        [
            "machine.network.interfaces[0].mtu",
            "BlackholeRouteConfig[10.5.0.1/32]"
        ]
    );

    let wanted = control_plane(13, &[mtu, &hole, "machine: {env: {A: b}}"]).unwrap();
    let left = diff(&running.with_network_of(&wanted), &wanted, &version);
    assert_eq!(
        Vec::from_iter(left.iter().map(|it| &it.path)),
        ["machine.env.A"]
    );
}
