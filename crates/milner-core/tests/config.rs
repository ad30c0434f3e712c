//! The config, from files as people write them to the document.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use milner_core::{Document, Exit, Patch, Result, Role, config, pipe};
use tempfile::TempDir;

fn spec(text: &str) -> Result<Document> {
    config::from_text(text, Path::new("/home/me"))
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn load(folder: &TempDir, sets: &[&str]) -> Result<Document> {
    config::load(Some(&folder.path().join("milner.toml")), &sets.iter().map(ToString::to_string).collect::<Vec<_>>())
}

fn addresses(doc: &Document) -> Vec<String> {
    doc.nodes.iter().map(|node| format!("{} {} {}", node.name, node.ip, node.mac)).collect()
}

#[test]
fn an_empty_file_gives_the_defaults() {
    let doc = spec("").unwrap();
    assert_eq!(
        addresses(&doc),
        ["milner-cp-1 10.5.0.2 52:54:0a:05:00:02", "milner-worker-1 10.5.0.20 52:54:0a:05:00:14"]
    );
    assert_eq!(
        [&doc.network.name, &doc.network.bridge, &doc.host.pool],
        ["control-plane-net", "cp-bridge", "talos-images"]
    );
    assert_eq!(doc.images_dir(), Path::new("/var/lib/libvirt/images/talos-kvm"));
    assert_eq!(doc.volumes_dir(), Path::new("/var/lib/libvirt/volumes/milner"));
    assert_eq!((doc.nodes[1].memory.to_string(), doc.nodes[1].labels["node-role"].as_str()), ("4GiB".into(), "worker"));
    assert_eq!(doc.network.vip, None);
    assert_eq!(spec("control_plane.count = 3").unwrap().network.vip, Some([10, 5, 0, 10].into()));
}

#[test]
fn a_second_cluster_needs_only_a_name_and_a_subnet() {
    let (first, second) =
        (spec("").unwrap(), spec("cluster.name = 'a-rather-long-name'\nnetwork.cidr = '10.6.0.0/24'").unwrap());
    let names = |doc: &Document| {
        [doc.network.name.clone(), doc.network.bridge.clone(), doc.host.pool.clone(), doc.host.volume_pool.clone()]
    };
    assert!(names(&first).iter().all(|name| !names(&second).contains(name)));
    assert!(!second.images_dir().starts_with(first.images_dir()));
    assert_ne!(first.cluster.secrets_dir, second.cluster.secrets_dir);
}

#[test]
fn nodes_are_keyed_by_name() {
    let doc = spec(
        "workers = { count = 3, volumes = { data = '1GiB' } }
        [nodes]
        worker-1.absent = true
        milner-worker-3 = { mac = '52:54:00:10:00:04', labels = { a = 'b' }, volumes = { more = '2GiB' } }
        worker-9.memory = '1GiB'
        gpu.ip = '10.5.0.50'",
    )
    .unwrap();
    let expected = [
        "milner-worker-2 10.5.0.21 52:54:0a:05:00:15",
        "milner-worker-3 10.5.0.22 52:54:00:10:00:04",
        "milner-gpu 10.5.0.50 52:54:0a:05:00:32",
    ];
    assert_eq!(addresses(&doc)[1..], expected);
    assert_eq!(doc.nodes[2].labels.keys().collect::<Vec<_>>(), ["a", "node-role"]);
    assert_eq!(doc.nodes[2].volumes.keys().collect::<Vec<_>>(), ["data", "more"]);
}

#[test]
fn later_layers_win_and_paths_start_at_the_file() {
    let folder = folder(&[
        (
            "milner.toml",
            "\u{feff}[workers]\r\ncount = 2\r\nvcpus = 3\r\nmemory = '1GiB'\r\n[host]\r\ndata_root = 'x/../data/'",
        ),
        ("milner.local.toml", "workers = { vcpus = 4, memory = '2GiB' }"),
    ]);
    let doc = load(&folder, &["workers.memory=3GiB"]).unwrap();
    assert_eq!((doc.nodes.len(), doc.nodes[2].vcpus, doc.nodes[2].memory.to_string()), (3, 4, "3GiB".into()));
    assert_eq!(doc.host.data_root, folder.path().canonicalize().unwrap().join("data"));
    assert_eq!(doc.files.len(), 2);
}

#[test]
fn a_bad_value_is_named() {
    for (text, says) in [
        ("[workers]\nmemroy = '4GiB'", "unknown key `memroy`"),
        ("workers.memory = '4G'", "write \"4GiB\""),
        ("workers.memory = 4096", "workers.memory"),
        ("workers.count = -1", "workers.count"),
        ("control_plane.count = 2", "control_plane.count is 2"),
        ("cluster.name = 'My Cluster'", "cluster.name"),
        ("cluster.talos_version = 'v1.13'", "full Talos version"),
        ("cluster.talos_version = '1.10.0'", "cluster.talos_version is v1.10.0"),
        ("network.cidr = '10.5.0.1/24'", "inside a subnet"),
        ("network.cidr = '10.5.0.0/28'", "milner-worker-1 would have the address 10.5.0.20"),
        ("network.vip = '10.5.0.20'", "milner-worker-1 and the VIP have the same ip"),
        ("network.bridge = 'a-bridge-name-too-long'", "network.bridge"),
        ("nodes.wroker-1.vcpus = 1", "[nodes.wroker-1] names no node"),
        ("nodes.cp-1.absent = true", "no control plane"),
        ("nodes.worker-1.ip = '10.5.0.1'", "not free"),
        ("nodes.worker-1.mac = '01:00:5e:00:00:01'", "mac of milner-worker-1"),
        ("workers.labels = { a = 'two words' }", "Kubernetes refuses"),
        ("workers.volumes = { Data = '1GiB' }", "volume named \"Data\""),
        ("workers.patches = ['gone.yaml']", "/home/me/gone.yaml"),
        ("host.uri = 'qemu:///session'", "cannot create a NAT network"),
    ] {
        let error = spec(text).unwrap_err();
        assert!(
            error.message.contains(says) && error.exit == Exit::BadInput && !error.hint.is_empty(),
            "{text}: {error:?}"
        );
    }
}

#[test]
fn an_error_names_the_file_and_the_line_but_quotes_no_patch() {
    for text in ["\n[cluster]\npatches = 'token: hunter2'", "\n[cluster]\npatches = ['token: hunter2' 'x']"] {
        let error = load(&folder(&[("milner.toml", ""), ("milner.local.toml", text)]), &[]).unwrap_err();
        assert!(error.message.contains("milner.local.toml:3") && !error.message.contains("hunter2"), "{error:?}");
    }
}

#[test]
fn a_pasted_character_is_named() {
    assert!(spec("workers.count =\u{a0}2").unwrap_err().hint.contains("U+00A0"));
    assert!(spec("\ncluster.name = \u{201c}a\u{201d}\n").unwrap_err().hint.contains("U+201C"));
}

#[test]
fn patches_travel_by_reference_and_in_order() {
    let text = "cluster.patches = ['token: hunter2']\nworkers.patches = ['@w.yaml']\nnodes.worker-1.patches = [{ a = 'hunter3' }]";
    let folder = folder(&[("milner.toml", text), ("w.yaml", "b: hunter4")]);
    let json = serde_json::to_string(&load(&folder, &[]).unwrap()).unwrap();
    assert!(!json.contains("hunter"), "{json}");
    let texts: Result<Vec<String>> = pipe::parse(&json).unwrap().nodes[1].patches.iter().map(Patch::read).collect();
    assert_eq!(texts.unwrap(), ["token: hunter2", "b: hunter4", r#"{"a":"hunter3"}"#]);
}

#[test]
fn a_filter_selects_and_removes_nothing() {
    let mut doc = spec("workers.count = 2").unwrap();
    doc.narrow(Some(Role::Worker), &["cp-1".into(), "milner-worker-2".into()]).unwrap();
    assert_eq!(
        (doc.nodes.len(), doc.select.as_slice(), doc.filtered),
        (3, ["milner-worker-2".to_owned()].as_slice(), true)
    );
    assert_eq!(doc.narrow(None, &["worker-3".into()]).unwrap_err().code, "unknown-node");
}

#[test]
fn a_teardown_needs_only_the_name_and_never_guesses_it() {
    let teardown = |text: &str, name| {
        let folder = folder(&[("milner.toml", text)]);
        config::load_teardown(name, Some(&folder.path().join("milner.toml")), &[]).map(|doc| doc.cluster.name)
    };
    assert_eq!(teardown("cluster.name = 'b'\nworkers.memory = 'lots'", None).unwrap(), "b");
    assert_eq!(teardown("workers.memroy = 1", None).unwrap(), "milner");
    assert_eq!(teardown("not toml", Some("b")).unwrap(), "b");
    for text in ["not toml", "cluster.nmae = 'b'", "clutser.name = 'b'", "name = 'b'"] {
        assert!(teardown(text, None).unwrap_err().hint.contains("just down NAME"), "{text}");
    }
}
