//! A patch's inline manifests, and what a plan says of a change to one.

use milner_talos_config::diff;

use super::*;

fn object(name: &str) -> String {
    format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {name}\n")
}

fn with(manifests: &[(&str, &str)], more: &str) -> MachineConfig {
    let manifests = Vec::from_iter(
        manifests
            .iter()
            .map(|(name, contents)| serde_json::json!({ "name": name, "contents": contents })),
    );
    let patch = serde_json::json!({ "cluster": { "inlineManifests": manifests } }).to_string();
    rendered(&document(""), CP, &settings(12), &[&patch, more]).unwrap()
}

#[test]
fn two_megabytes_survive_in_a_patch() {
    let line = format!("    {}\n", "description of a field, ".repeat(40).trim_end());
    let big = format!("{}data:\n  a: |\n{}", object("a"), line.repeat(2_200));
    // A space at a line's end rules out a block scalar.
    let spaced = format!("# \n{big}");
    let live = reencoded(&with(&[("a", &big), ("b", &spaced)], "cluster: {}"));
    let main = &values(&live)[0];
    let manifests = main["cluster"]["inlineManifests"].as_array().unwrap();
    let contents = manifests
        .iter()
        .map(|manifest| manifest["contents"].as_str().unwrap());
    assert!(big.len() > 2 << 20 && contents.eq([&big, &spaced]));
}

#[test]
fn a_change_says_what_talos_leaves_undone() {
    let (a, b) = (object("a"), object("b"));
    let (old, new) = (object("hunter2"), object("hunter3"));
    let live = with(&[("b", &b), ("c", &old), ("d", &a)], "cluster: {}");
    let no_proxy = "cluster: {proxy: {disabled: true}}";
    let wanted = with(&[("a", &a), ("b", &b), ("c", &new)], no_proxy);
    let differences = diff(&live, &wanted, &Default::default());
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
