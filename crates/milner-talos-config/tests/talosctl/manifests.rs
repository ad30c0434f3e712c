//! `[cluster] manifests`, and what a plan says of a change to one.

use milner_model::Code;
use milner_talos_config::diff;

use super::*;

/// With what real charts have: comments, empty documents, a repeated key, a tab and spaces at a line's end.
const CHART: &str = "---\n# Source: a/templates/off.yaml\n---\n{}\n---\n# Source: a/templates/secret.yaml\napiVersion: v1\n\
    kind: Secret\nmetadata:\n  name: a  \n  labels: {a: b, a: c}\nstringData:\n  script: |\n    \tx\n    ---\n  password: hunter2\n\
    ---\napiVersion: v1\nkind: List\nitems: []\n";

fn object(name: &str) -> String {
    format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {name}\n")
}

fn with(files: &[(&str, &str)], node: &str, patches: &[&str]) -> Result<MachineConfig> {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in files {
        fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), text).unwrap();
    }
    let mut spec = document("");
    spec.cluster.manifests = vec![dir.path().to_owned()];
    rendered(&spec, node, &settings(12), patches)
}

#[test]
fn files_reach_talos_as_written_and_only_on_control_planes() {
    let windows = format!(
        "\u{feff}\r\n{}",
        object("b").replace('\n', "\r\n").replacen("\r\n", "\r", 1)
    );
    let files = [
        ("b/all.yml", &*windows),
        ("a/all.yaml", CHART),
        ("README.md", "no"),
    ];
    let config = with(
        &files,
        CP,
        &["- {op: add, path: /cluster/inlineManifests, value: [{name: p, contents: ''}]}"],
    )
    .unwrap();
    validate(&config).unwrap();
    let live = reencoded(&config);
    let expected = serde_json::json!([
        { "name": "p", "contents": "" }, { "name": "all", "contents": CHART }, { "name": "all-2", "contents": object("b") },
    ]);
    assert_eq!(values(&live)[0]["cluster"]["inlineManifests"], expected);
    assert_eq!(
        diff(
            &MachineConfig::parse(live.as_bytes()).unwrap(),
            &config,
            &Default::default()
        ),
        []
    );
    assert!(config.has_manifests() && !with(&files, WORKER, &[]).unwrap().has_manifests());
}

#[test]
fn two_megabytes_survive_in_a_file_and_in_a_patch() {
    let line = format!("    {}\n", "description of a field, ".repeat(40).trim_end());
    let big = format!("{}data:\n  a: |\n{}", object("a"), line.repeat(2_200));
    let patch = format!(
        "cluster:\n  inlineManifests:\n  - name: p\n    contents: |\n      {}",
        big.replace('\n', "\n      ")
    );
    // A space at a line's end rules out a block scalar.
    let file = format!("# \n{big}");
    let live =
        reencoded(&with(&[("crds.yaml", &file)], CP, &[patch.trim_end_matches(' ')]).unwrap());
    let main = &values(&live)[0];
    let manifests = main["cluster"]["inlineManifests"].as_array().unwrap();
    let contents = manifests
        .iter()
        .map(|manifest| manifest["contents"].as_str().unwrap());
    assert!(big.len() > 2 << 20 && contents.eq([&big, &file]));
}

#[test]
fn what_talos_would_drop_is_refused_at_its_line() {
    for (text, words) in [
        ("", "a.yaml:1: cannot use this manifest: it is empty"),
        (
            &format!("Pulled: quay.io/hunter2\n---\n{}", object("a")),
            "a.yaml:1: cannot use this manifest: this document has no `apiVersion`",
        ),
        (
            &format!("{}---\n\napiVersion: v1\ndata: hunter2", object("a")),
            "a.yaml:7: cannot use this manifest: this document has no `kind`",
        ),
        (
            "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
            "no `metadata`",
        ),
        (
            &format!("{}data: 'hunter2", object("a")),
            "a.yaml:5: cannot use this manifest: it has invalid YAML",
        ),
        (&"#".repeat(11 << 20), "limit of 10MiB"),
    ] {
        let error = with(&[("a.yaml", text)], CP, &[]).unwrap_err();
        assert!(
            error.code == Code::BadManifest && error.message.contains(words),
            "{error}"
        );
        assert!(!error.message.contains("hunter2"));
    }
    let clash = with(
        &[("a.yaml", CHART)],
        CP,
        &["cluster: {inlineManifests: [{name: a}]}"],
    )
    .unwrap_err();
    assert!(
        clash
            .message
            .contains("a patch already has an inline manifest named a")
    );
}

#[test]
fn a_change_says_what_talos_leaves_undone() {
    let (a, b) = (object("a"), object("b"));
    let live = with(
        &[("b.yaml", &b), ("c.yaml", CHART), ("d.yaml", &a)],
        CP,
        &[],
    )
    .unwrap();
    let changed = CHART.replace("hunter2", "hunter3");
    let wanted = with(
        &[("a.yaml", &a), ("b.yaml", &b), ("c.yaml", &changed)],
        CP,
        &["cluster: {proxy: {disabled: true}}"],
    );
    let differences = diff(&live, &wanted.unwrap(), &Default::default());
    let expected = [
        (
            "cluster.proxy.disabled",
            "not applied to objects that exist",
        ),
        ("cluster.inlineManifests[a]", "Talos creates"),
        (
            "cluster.inlineManifests[c]",
            "not applied to objects that exist",
        ),
        (
            "cluster.inlineManifests[d]",
            "not applied to its objects, which stay",
        ),
    ];
    assert_eq!(differences.len(), expected.len());
    for (found, (path, note)) in differences.iter().zip(expected) {
        assert!(
            found.path == path && !found.reboot && found.note.as_ref().unwrap().starts_with(note),
            "{found:?}"
        );
    }
    assert!(!format!("{differences:?}").contains("hunter"));
}
