//! A config that would cut a node off, or take a disk, is refused at its line. Its correct twin is valid.

use milner_model::{Code, Document, Error, HostStatus};
use milner_talos_config::Renderer;

use super::*;

const THREE: &str = "control_plane.count = 3";
const VOLUME: &str = "workers.volumes.data = '1GiB'";
const BLOCK: &str = "apiVersion: v1alpha1\nkind: NetworkDefaultActionConfig\ningress: block\n";
const TAILSCALE: &str = "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: tailscale, environment: [TS_AUTHKEY=a]}";

/// A cluster on an empty host, where every node has these patches.
pub fn cluster(toml: &str, patches: &[&str]) -> Document {
    let mut spec = document(toml);
    for node in &mut spec.nodes {
        let texts = patches.iter().map(|text| Patch::Text {
            text: (*text).into(),
        });
        node.patches.splice(0..0, texts);
    }
    let mut doc = Document::from(spec);
    doc.see(HostStatus::default());
    doc
}

pub fn settings_of(doc: &Document) -> Settings {
    milner_model::settings::resolve(doc.scope(), None).unwrap()
}

pub fn config_of(doc: &Document, node: &str) -> Result<MachineConfig> {
    let renderer = Renderer::new(doc.scope(), &SECRETS).unwrap();
    renderer.render(doc.spec.node(node).unwrap(), &settings_of(doc))
}

#[track_caller]
pub fn assert_says(error: &Error, words: &[&str]) {
    let said = format!("{}\n{}", error.message, error.hint);
    assert!(words.iter().all(|words| said.contains(words)), "{said}");
}

#[track_caller]
fn assert_refused(toml: &str, node: &str, patch: &str, words: &[&str]) {
    let error = config_of(&cluster(toml, &[patch, "debug: false"]), node).expect_err(patch);
    assert_eq!(error.code, Code::BadPatch, "{error}");
    assert!(error.message.starts_with("--set, line "), "{error}");
    assert_says(&error, words);
}

#[track_caller]
fn assert_accepted(toml: &str, node: &str, patch: &str) {
    let config = config_of(&cluster(toml, &[patch]), node)
        .unwrap_or_else(|error| panic!("{patch}: {error}"));
    validate(&config).unwrap();
}

fn rule(name: &str, protocol: &str, ports: &str, ingress: &str) -> String {
    format!(
        "---\napiVersion: v1alpha1\nkind: NetworkRuleConfig\nname: {name}\n\
         portSelector: {{protocol: {protocol}, ports: [{ports}]}}\ningress: [{ingress}]\n"
    )
}

#[test]
fn the_rules_that_a_refused_firewall_is_given_are_the_whole_fix() {
    let error = config_of(&cluster("workers.count = 0", &[BLOCK]), CP).unwrap_err();
    assert_says(&error, &["line 3: ", "this host (10.5.0.1)", "port 50000"]);
    let (_, rules) = error.hint.split_once("\n\n").unwrap();
    for node in [CP, WORKER] {
        assert_accepted(THREE, node, &format!("{BLOCK}{rules}"));
    }
}

#[test]
fn a_firewall_must_let_in_every_flow_of_the_cluster() {
    let ours = "{subnet: 10.5.0.0/24}";
    let vxlan = rule("vxlan", "udp", "4789", ours);
    let open = |ports| format!("{BLOCK}{}{vxlan}", rule("a", "tcp", ports, ours));
    for (node, patch, words) in [
        (
            CP,
            open("2379-2380, 10250, 50000-50001"),
            ["this host", "6443"],
        ),
        (
            CP,
            open("2379, 6443, 10250, 50000-50001"),
            ["milner-cp-2", "2380"],
        ),
        (
            CP,
            open("2379-2380, 6443, 10250, 50000"),
            [WORKER, "trustd"],
        ),
        (WORKER, open("50000"), [CP, "10250"]),
        (
            CP,
            format!("{BLOCK}{}", rule("a", "tcp", "1-65535", ours)),
            ["udp", "4789"],
        ),
        (
            CP,
            format!("{BLOCK}{}", rule("a", "udp", "1-65535", ours)),
            ["tcp", "50000"],
        ),
    ] {
        assert_refused(THREE, node, &patch, &words);
    }
    let all_tcp = format!("{BLOCK}{}", rule("a", "tcp", "1-65535", ours));
    assert_accepted(
        THREE,
        CP,
        &format!("{all_tcp}---\ncluster: {{network: {{cni: {{name: none}}}}}}"),
    );
    let only_the_host = format!(
        "{BLOCK}{}",
        rule("a", "tcp", "6443, 50000", "{subnet: 10.5.0.1/32}")
    );
    let other_pods =
        format!("{only_the_host}---\ncluster: {{network: {{podSubnets: [10.42.0.0/16]}}}}\n");
    assert_refused(
        "workers.count = 0",
        CP,
        &other_pods,
        &["the pods", "subnet: 10.42.0.0/16"],
    );
    let pods = rule("pods", "tcp", "6443", "{subnet: 10.42.0.0/16}");
    assert_accepted("workers.count = 0", CP, &(other_pods + &pods));
    let no_udp = format!("{BLOCK}{}", rule("a", "tcp", "1-65535", ours));
    let mut doc = cluster("", &[]);
    std::sync::Arc::make_mut(&mut doc.spec).nodes[1].patches = vec![Patch::Text { text: no_udp }];
    assert_says(&config_of(&doc, WORKER).unwrap_err(), &["udp port 4789"]);
    assert_accepted(
        THREE,
        CP,
        &format!("{only_the_host}---\nmachine: {{network: {{kubespan: {{enabled: true}}}}}}"),
    );
}

#[test]
fn without_a_default_a_rule_shuts_out_whoever_it_does_not_list() {
    let open = rule("open", "tcp", "50000", "{subnet: 10.5.0.0/24}");
    assert_accepted(
        "",
        CP,
        &format!(
            "{open}{}",
            rule("web", "tcp", "80", "{subnet: 192.168.1.0/24}")
        ),
    );
    for ingress in [
        "{subnet: 192.168.1.0/24}",
        "{subnet: 'fd00::/8'}",
        "{subnet: 10.0.0.0/8, except: 10.5.0.1/32}",
    ] {
        let patch = format!("{open}{}", rule("lan", "tcp", "50000", ingress));
        assert_refused(
            "",
            WORKER,
            &patch,
            &["line 12: ", "its rule lan", "subnet: 10.5.0.0/24"],
        );
    }
}

#[test]
fn a_filter_must_leave_the_node_an_address() {
    let kubelet =
        |subnets| format!("machine:\n  kubelet:\n    nodeIP:\n      validSubnets: [{subnets}]\n");
    for subnets in [
        "192.168.77.0/24",
        "'!192.168.0.0/16'",
        "10.0.0.0/8, '!10.5.0.20'",
        "'::/0'",
        "100.64.0.0/10",
    ] {
        assert_refused(
            "",
            WORKER,
            &kubelet(subnets),
            &["line 4: ", "10.5.0.20", "the kubelet"],
        );
    }
    for subnets in ["192.168.77.0/24, 10.5.0.0/24", "'!10.5.0.20/32', 0.0.0.0/0"] {
        assert_accepted("", WORKER, &kubelet(subnets));
    }
    assert_accepted(
        "",
        WORKER,
        &format!("{}---\n{TAILSCALE}", kubelet("100.64.0.0/10")),
    );
    let second =
        "  network: {interfaces: [{interface: dummy0, dummy: true, addresses: [192.168.77.2/24]}]}";
    assert_accepted("", WORKER, &(kubelet("192.168.77.0/24") + second));

    let newer =
        "apiVersion: v1alpha1\nkind: KubeNodeConfig\nnodeIP:\n  validSubnets: [192.168.77.0/24]";
    assert_refused("", WORKER, newer, &["line 4: "]);
    assert_refused(
        "",
        WORKER,
        "machine: {kubelet: {extraArgs: {node-ip: 192.168.77.2}}}",
        &["node-ip"],
    );
    assert_accepted(
        "",
        WORKER,
        "machine: {kubelet: {extraArgs: {node-ip: 0.0.0.0}}}",
    );
    for field in ["advertisedSubnets", "listenSubnets"] {
        let patch = format!("cluster: {{etcd: {{{field}: [192.168.77.0/24]}}}}");
        assert_refused("", CP, &patch, &[field, "10.5.0.2", "etcd would not start"]);
    }
}

#[test]
fn the_three_subnets_must_be_apart() {
    for (cidr, other) in [
        ("10.100.0.0/24", "service subnet 10.96.0.0/12"),
        ("10.244.0.0/24", "pod subnet 10.244.0.0/16"),
    ] {
        let toml = format!("network.cidr = '{cidr}'");
        let error = config_of(&cluster(&toml, &["debug: true"]), CP).unwrap_err();
        assert_eq!(error.code, Code::BadConfig);
        assert_says(&error, &[cidr, other]);
        assert_accepted(
            &toml,
            CP,
            "cluster: {network: {podSubnets: [10.42.0.0/16], serviceSubnets: [10.43.0.0/16]}}",
        );
    }
    for (fields, words) in [
        (
            "podSubnets: [10.0.0.0/12]",
            "overlaps network.cidr 10.5.0.0/24",
        ),
        ("serviceSubnets: [10.244.8.0/24]", "overlaps pod subnet"),
        ("serviceSubnets: ['fd00::/112']", "no IPv4 service subnet"),
        (
            "serviceSubnets: ['fd00::/112', 10.96.0.0/12]",
            "list 10.96.0.0/12 first",
        ),
        ("podSubnets: [10.42.0.0/24]", "only 1 of the 2 nodes"),
    ] {
        assert_refused(
            "",
            CP,
            &format!("cluster: {{network: {{{fields}}}}}"),
            &[words],
        );
    }
}

#[test]
fn milner_must_find_the_node_and_its_api_server() {
    for (node, patch, words) in [
        (
            WORKER,
            "machine: {kubelet: {skipNodeRegistration: true}}",
            "never be Ready",
        ),
        (
            WORKER,
            "machine: {kubelet: {extraArgs: {hostname-override: box}}}",
            "hostname = \"box\"",
        ),
        (
            WORKER,
            "machine: {nodeTaints: {gpu: 'true:NoSchedule', spot: NoExecute}}",
            r#"taints = ["gpu=true:NoSchedule", "spot:NoExecute"]"#,
        ),
        (
            WORKER,
            "machine: {network: {interfaces: [{deviceSelector: {physical: true}, ignore: true}]}}",
            "ignore",
        ),
        (
            WORKER,
            "machine: {network: {interfaces: [{deviceSelector: {driver: virtio_net}, dhcpOptions: {ipv4: false}}]}}",
            "without DHCP",
        ),
        (
            CP,
            "cluster: {controlPlane: {localAPIServerPort: 443}}",
            "port 443",
        ),
        (
            CP,
            "cluster: {apiServer: {extraArgs: {bind-address: 127.0.0.1}}}",
            "only on 127.0.0.1",
        ),
        (
            CP,
            "cluster: {controlPlane: {endpoint: 'https://10.5.0.99:6443'}}",
            "vip = \"10.5.0.99\"",
        ),
        (
            CP,
            "machine: {files: [{path: /etc/nfsmount.conf, op: create, content: x}]}",
            "outside /var",
        ),
        (CP, "cluster: {ca: {crt: YQ==}}", "changes cluster.ca"),
    ] {
        assert_refused("", node, patch, &[words]);
    }
    for patch in [
        "machine: {files: [{path: /etc/cri/conf.d/20-customization.part, op: create, content: x}]}",
        "machine: {nodeTaints: {gpu: 'true:NoSchedule'}, \
         kubelet: {extraConfig: {registerWithTaints: [{key: gpu, value: 'true', effect: NoSchedule}]}}}",
    ] {
        assert_accepted("", WORKER, patch);
    }
    assert_accepted("", CP, "machine: {nodeTaints: {gpu: 'true:NoSchedule'}}");
    assert_accepted(
        "",
        CP,
        "cluster: {controlPlane: {endpoint: 'https://192.168.1.9:6443'}}",
    );
}

fn volume(of: &str, name: &str, selector: &str) -> String {
    format!(
        "apiVersion: v1alpha1\nkind: {of}\nname: {name}\nprovisioning:\n  minSize: 1GiB\n  diskSelector:\n    match: |\n      {selector}\n"
    )
}

#[test]
fn no_selector_may_reach_a_persistent_volume() {
    for (of, name) in [
        ("UserVolumeConfig", "cache"),
        ("SwapVolumeConfig", "swap"),
        ("RawVolumeConfig", "osd"),
        ("VolumeConfig", "EPHEMERAL"),
    ] {
        for selector in [
            "!system_disk",
            "disk.transport == \"virtio\"",
            "disk.dev_path == '/dev/vdb'",
            "system_disk || disk.size > 1u * GiB",
            "!(system_disk && disk.rotational)",
            "'/dev/disk/by-id/virtio-vol-data' in disk.symlinks",
        ] {
            assert_refused(
                VOLUME,
                WORKER,
                &volume(of, name, selector),
                &["line 7: ", "persistent volume data"],
            );
        }
        assert_accepted(VOLUME, WORKER, &volume(of, name, "system_disk"));
    }
    for selector in [
        "!system_disk && disk.transport == 'nvme'",
        "'/dev/disk/by-id/virtio-mine' in disk.symlinks",
    ] {
        assert_accepted(
            VOLUME,
            WORKER,
            &volume("UserVolumeConfig", "cache", selector),
        );
    }
    assert_accepted(
        "",
        WORKER,
        &volume("UserVolumeConfig", "cache", "!system_disk"),
    );

    assert_refused(
        VOLUME,
        WORKER,
        &volume("UserVolumeConfig", "data", "!system_disk"),
        &["changes the disk"],
    );
    assert_accepted(
        VOLUME,
        WORKER,
        &kind("UserVolumeConfig", "name: data, filesystem: {type: ext4}"),
    );
    let released = kind("UserVolumeConfig", "name: data, $patch: delete");
    assert_accepted(
        VOLUME,
        WORKER,
        &format!(
            "{released}\n---\n{}",
            volume("RawVolumeConfig", "osd", "!system_disk")
        ),
    );
}

#[test]
fn a_boot_must_not_wait_for_hardware_that_the_vm_lacks() {
    let disks = |device| {
        format!(
            "machine: {{disks: [{{device: {device}, partitions: [{{mountpoint: /var/mnt/a}}]}}]}}"
        )
    };
    let tpm =
        "machine: {systemDiskEncryption: {state: {provider: luks2, keys: [{slot: 0, tpm: {}}]}}}";
    assert_refused(
        VOLUME,
        WORKER,
        &disks("/dev/vdb"),
        &["persistent volume data"],
    );
    assert_refused("", WORKER, &disks("/dev/vda"), &["the system disk"]);
    for (patch, words) in [
        (disks("/dev/sdb"), "the VM lacks"),
        (
            volume("VolumeConfig", "EPHEMERAL", "!system_disk"),
            "the VM lacks",
        ),
        (tpm.to_owned(), "TPM"),
    ] {
        assert_refused("", WORKER, &patch, &[words]);
        // Unless the host has been seen, someone may have attached it.
        rendered(&document(""), WORKER, &settings(13), &[&patch]).unwrap();
    }
}

#[test]
fn tailscale_is_kept_from_the_kubelet_and_etcd_only_where_they_would_take_it() {
    let v2 = "machine: {features: {nodeAddressSortAlgorithm: v2}}";
    let chosen = "machine: {kubelet: {nodeIP: {validSubnets: [100.64.0.0/10]}}}";
    let userspace = kind(
        "ExtensionServiceConfig",
        "name: tailscale, environment: [TS_USERSPACE=true]",
    );
    for (cidr, patch, kubelet, etcd) in [
        ("10.5.0.0/24", "", None, None),
        ("10.5.0.0/24", v2, Some("10.5.0.0/24"), Some("10.5.0.0/24")),
        (
            "192.168.9.0/24",
            "",
            Some("192.168.9.0/24"),
            Some("192.168.9.0/24"),
        ),
        (
            "172.16.0.0/24",
            chosen,
            Some("100.64.0.0/10"),
            Some("172.16.0.0/24"),
        ),
        ("192.168.9.0/24", &userspace, None, None),
    ] {
        let toml = format!("network.cidr = '{cidr}'\nimage.extensions = ['tailscale']");
        let config = config_of(&cluster(&toml, &[TAILSCALE, patch]), CP).unwrap();
        validate(&config).unwrap();
        let main = &values(&config.to_yaml())[0];
        let found = [
            "/machine/kubelet/nodeIP/validSubnets",
            "/cluster/etcd/advertisedSubnets",
        ]
        .map(|pointer| main.pointer(pointer).cloned());
        assert_eq!(
            found,
            [kubelet, etcd].map(|subnet| subnet.map(|it| serde_json::json!([it]))),
            "{cidr} {patch}"
        );
    }
}

#[test]
fn an_authorizer_of_1_14_becomes_its_legacy_entry() {
    let config = control_plane(
        14,
        &[&kind("KubeAuthorizerConfig", "name: roles, type: RBAC")],
    )
    .unwrap();
    assert_eq!(
        values(&config.to_yaml())[0]["cluster"]["apiServer"]["authorizationConfig"],
        serde_json::json!([{ "name": "roles", "type": "RBAC" }])
    );
    validate(&config).unwrap();
}
