use std::path::Path;

use milner_model::{Endpoint, Patch, Settings};

use super::*;
use crate::Secrets;

const INSTALLER: &str = "factory.talos.dev/metal-installer/0123:v1.11.1";
const VIP: &str = "10.5.0.10";

/// An arm64 control plane of a cluster with this VIP.
fn render(vip: Option<&str>, secrets: &Secrets, patches: &[String]) -> MachineConfig {
    let text = "host.arch = 'arm64'\ncontrol_plane.count = 3";
    let spec = milner_config::from_text(text, Path::new("/")).unwrap();
    let mut node = spec.nodes[0].clone();
    let settings = Settings {
        endpoint: Endpoint::at(node.ip),
        kubernetes_version: "1.34.0".parse().unwrap(),
        contract: Minor(11),
        vip: vip.map(|vip| vip.parse().unwrap()),
    };
    for text in patches {
        node.patches.push(Patch::Text { text: text.clone() });
    }
    crate::render(&spec, &node, &settings, secrets, INSTALLER).unwrap()
}

fn adoptee(runs: Minor) -> Adoptee {
    Adoptee {
        runs,
        is_only_control_plane: false,
        has_the_clusters_image: true,
        only_card: "52:54:0a:05:00:02".parse().ok(),
    }
}

/// Adopts a node whose config is milner's with this patch. Gives its marked config and the edits.
fn adopt_as(theirs: &str, node: &Adoptee, secrets: &Secrets) -> (MachineConfig, Vec<Edit>) {
    let vip = theirs.contains("vip").then_some(VIP);
    let ours = render(vip, secrets, &[]);
    let mut live = ours.clone();
    for part in ["network", "nodeAnnotations", "sysctls"] {
        live.main_mut().unwrap().put(&["machine", part], None);
    }
    let theirs = crate::patch::Parsed::new(theirs.into());
    assert!(
        theirs
            .and_then(|patch| patch.apply(&mut live.documents))
            .is_ok()
    );
    assert!(!live.is_marked());

    let marked = live.marked_like(&ours, node);
    let edits = edits(&ours, &marked);
    let patched = render(vip, secrets, &texts(&edits));
    assert_eq!(
        crate::diff(&marked, &patched, &"1.11.1".parse().unwrap()),
        []
    );
    assert!(marked.is_marked());
    (marked, edits)
}

fn texts(edits: &[Edit]) -> Vec<String> {
    patches(edits).into_iter().map(|(_, text)| text).collect()
}

/// Gives the marked config and the patches.
fn adopt(theirs: &str, runs: Minor, has_the_clusters_image: bool) -> (String, String) {
    let node = Adoptee {
        has_the_clusters_image,
        ..adoptee(runs)
    };
    let (marked, edits) = adopt_as(theirs, &node, &Secrets::throwaway().unwrap());
    (marked.to_yaml(), texts(&edits).concat())
}

#[test]
fn the_patches_of_one_control_plane_leave_room_for_a_vip() {
    let secrets = Secrets::throwaway().unwrap();
    for (runs, interfaces) in [
        (11, "[{interface: eth0, dhcp: true}]"),
        (13, "[]"),
        (
            13,
            "[{deviceSelector: {physical: true}, dhcp: true, mtu: 1400}]",
        ),
        (11, "[{interface: ens3, addresses: [10.5.0.2/24]}]"),
        (
            11,
            "[{interface: enp1s0, dhcp: true}, {interface: lo, addresses: [169.254.9.9/32]}]",
        ),
    ] {
        let theirs = format!(
            "machine: {{network: {{interfaces: {interfaces}}}}}\ncluster: {{apiServer: {{certSANs: [k8s.lan]}}}}"
        );
        let node = Adoptee {
            is_only_control_plane: true,
            ..adoptee(Minor(runs))
        };
        let (_, edits) = adopt_as(&theirs, &node, &secrets);
        let grown = render(Some(VIP), &secrets, &texts(&edits));
        assert_eq!(grown.interfaces()[0].text_at("vip.ip"), Some(VIP));
        let names = grown.items("cluster.apiServer.certSANs").iter();
        assert_eq!(
            Vec::from_iter(names.filter_map(Yaml::text)),
            ["10.5.0.2", VIP, "k8s.lan"]
        );
    }
}

#[test]
fn a_later_worker_gets_what_all_nodes_agree_on_and_nothing_of_a_control_plane() {
    let theirs = "machine: {registries: {mirrors: {docker.io: {endpoints: ['http://nas.lan']}}}}\n\
                  cluster: {network: {serviceSubnets: [10.43.0.0/16]}, etcd: {extraArgs: {a: b}}}\n---\n\
                  {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: tailscale, environment: [A=b]}";
    let secrets = Secrets::throwaway().unwrap();
    let (_, mut edits) = adopt_as(theirs, &adoptee(Minor(11)), &secrets);
    assert!(texts(&edits).concat().contains("etcd"));
    edits.retain(Edit::is_cluster_wide);
    let patches = texts(&edits).concat();
    for shared in ["nas.lan", "10.43.0.0/16", "tailscale"] {
        assert!(patches.contains(shared), "{patches}");
    }
    assert!(!patches.contains("etcd"), "{patches}");
}

#[test]
fn a_plain_config_needs_no_patch_and_keeps_the_guard_against_kexec() {
    let (marked, patches) = adopt(
        "machine: {install: {image: 'ghcr.io/siderolabs/installer:v1.11.1'}}",
        Minor(11),
        true,
    );
    assert_eq!(patches, "");
    assert!(marked.contains(NO_KEXEC) && marked.contains(INSTALLER));
}

#[test]
fn the_default_dhcp_of_a_newer_node_is_left_alone() {
    let (marked, patches) = adopt("debug: false", Minor(12), true);
    assert!(
        !marked.contains("interfaces") && patches.contains("interfaces"),
        "{patches}"
    );
}

#[test]
fn a_named_card_is_selected_by_its_mac_so_that_a_rebuilt_node_has_the_vip() {
    let theirs =
        "machine: {network: {interfaces: [{interface: ens3, dhcp: true, vip: {ip: 10.5.0.10}}]}}";
    let (marked, patches) = adopt(theirs, Minor(11), true);
    assert!(patches.contains("52:54:0a:05:00:02") && !patches.contains("ens3"));
    assert!(marked.contains("vip") && !marked.contains("ens3"));
}

#[test]
fn an_installer_that_milner_has_no_equal_of_is_kept() {
    for (image, is_the_clusters) in [
        ("factory.talos.dev/metal-installer/4567:v1.11.1", false),
        (
            "factory.talos.dev/metal-installer-secureboot/0123:v1.11.1",
            true,
        ),
        ("factory.talos.dev/nocloud-installer/0123:v1.11.1", true),
    ] {
        let (_, patches) = adopt(
            &format!("machine: {{install: {{image: '{image}'}}}}"),
            Minor(11),
            is_the_clusters,
        );
        assert!(patches.contains(image), "{patches}");
    }
}

#[test]
fn lists_empty_values_and_documents_are_reproduced() {
    let theirs = "machine: {nodeLabels: {empty: ''}, kubelet: {extraConfig: {maxPods: 0}}}\n\
                  cluster: {network: {podSubnets: [10.42.0.0/16]}, apiServer: {certSANs: [10.5.0.200]}}\n---\n\
                  {apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: tailscale, environment: [A=b]}";
    let (_, patches) = adopt(theirs, Minor(11), true);
    assert!(
        ["10.42.0.0/16", "op: replace", "ExtensionServiceConfig"]
            .iter()
            .all(|it| patches.contains(it))
    );
}

#[test]
fn an_address_is_mentioned_only_as_a_whole() {
    let config =
        |rest| MachineConfig::parse(format!("machine: {{type: worker{rest}}}").as_bytes()).unwrap();
    let found = edits(
        &config(""),
        &config(", certSANs: ['https://10.5.0.200:5000/v2', '52:54:00:10:00:0A']"),
    );
    let mentions = ["10.5.0.200", "52:54:00:10:00:0a", "10.5.0.20", "0.5.0.200"]
        .map(|it| found[0].mentions(it));
    assert_eq!(mentions, [true, true, false, false]);
}
