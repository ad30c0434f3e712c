use std::path::Path;

use milner_model::{Endpoint, Patch, Settings};

use super::*;
use crate::Secrets;

const INSTALLER: &str = "factory.talos.dev/metal-installer/0123:v1.11.1";

/// Adopts an arm64 control plane whose config is milner's with this patch. Gives its marked config and the patches.
fn adopt(theirs: &str, runs: Minor, has_the_clusters_image: bool) -> (String, String) {
    let spec = milner_config::from_text(
        "host.arch = 'arm64'\ncontrol_plane.count = 3",
        Path::new("/"),
    )
    .unwrap();
    let (secrets, vip) = (
        Secrets::throwaway().unwrap(),
        spec.network.vip.filter(|_| theirs.contains("vip")),
    );
    let endpoint = Endpoint::at(vip.unwrap_or(spec.nodes[0].ip));
    let settings = Settings {
        endpoint,
        kubernetes_version: "1.34.0".parse().unwrap(),
        contract: Minor(11),
        vip,
    };
    let render = |patches: Vec<String>| {
        let mut node = spec.nodes[0].clone();
        node.patches = patches
            .into_iter()
            .map(|text| Patch::Text { text })
            .collect();
        crate::render(&spec, &node, &settings, &secrets, INSTALLER).unwrap()
    };
    let (ours, mut live) = (render(Vec::new()), render(Vec::new()));
    for part in ["network", "nodeAnnotations", "sysctls"] {
        live.main_mut().unwrap().put(&["machine", part], None);
    }
    assert!(crate::patch::apply(&mut live.documents, theirs).is_ok());
    assert!(!live.is_marked());

    let marked = live.marked_like(
        &ours,
        &Adoptee {
            runs,
            has_the_clusters_image,
            only_card: Some(spec.nodes[0].mac),
        },
    );
    let texts: Vec<String> = patches(&edits(&ours, &marked))
        .into_iter()
        .map(|(_, text)| text)
        .collect();
    assert_eq!(
        crate::diff(&marked, &render(texts.clone()), &spec.cluster.talos_version),
        []
    );
    assert!(marked.is_marked());
    (marked.to_yaml(), texts.concat())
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
    let (_, patches) = adopt(theirs, Minor(11), true);
    assert!(
        patches.contains("52:54:0a:05:00:02")
            && patches.contains("10.5.0.10")
            && !patches.contains("ens3")
    );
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
