//! Generated series of patches give what talosctl gives, or fail where it fails.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::*;

const DELETE: &str = "{$patch: delete}";
const WORDS: &[&str] = &[
    "a",
    "''",
    "0",
    "0644",
    "off",
    "'1.30'",
    "1.30",
    "null",
    "\"x\\ny\\n\"",
    "'a: b'",
    DELETE,
];
const FLAGS: &[&str] = &["true", "false", "no", "on", "null", DELETE];
const LISTS: &[&str] = &["[]", "[a]", "[a, a, b]", "null", DELETE];

/// Fields, and values for each. A path starts at `main` or at the kind of a document named `a`.
const FIELDS: &[(&str, &[&str])] = &[
    ("main/debug", FLAGS),
    ("main/machine/certSANs", LISTS),
    ("main/machine/env/A", WORDS),
    ("main/machine/sysctls/a.b", WORDS),
    ("main/machine/nodeLabels/a", WORDS),
    ("main/machine/nodeLabels/b", WORDS),
    ("main/machine/nodeTaints/a", WORDS),
    ("main/machine/install/wipe", FLAGS),
    ("main/machine/time/servers", LISTS),
    ("main/machine/time/bootTimeout", &["1m", "90s", "null"]),
    (
        "main/machine/features/kubePrism/port",
        &["0", "7446", "0x1d15", DELETE],
    ),
    ("main/machine/features/hostDNS/enabled", FLAGS),
    (
        "main/machine/kubelet/extraArgs/v",
        &["a", "0", "off", "1.30", "null", DELETE],
    ),
    (
        "main/machine/kubelet/extraConfig/maxPods",
        &["0", "5", "0o17", DELETE],
    ),
    (
        "main/machine/kubelet/extraConfig/map/list",
        &["[]", "[1]", "[{a: off}]"],
    ),
    ("main/machine/kubelet/nodeIP/validSubnets", LISTS),
    (
        "main/machine/kernel/modules",
        &[
            "[{name: a}]",
            "[{name: a, parameters: [x=1]}]",
            "[{name: a, $patch: delete}]",
        ],
    ),
    (
        "main/machine/files",
        &[
            "[{path: /var/a, permissions: 0o644}]",
            "[{path: /var/b, permissions: 0600, content: off}]",
        ],
    ),
    (
        "main/machine/network/interfaces",
        &[
            "[{interface: a, mtu: 1400, addresses: [192.168.0.2/24]}]",
            "[{interface: a, mtu: 0, dhcp: false, vlans: [{vlanId: 5, mtu: 1}]}]",
            "[{interface: b}, {interface: a, vlans: [{vlanId: 5, dhcp: true}, {vlanId: 6}]}]",
            "[{deviceSelector: {driver: virtio_net}, mtu: 9000}]",
            "[{deviceSelector: {physical: true}, dhcp: true}]",
            "[{interface: a, $patch: delete}]",
        ],
    ),
    (
        "main/machine/registries/mirrors/docker.io/endpoints",
        &["[]", "['https://a']", "['https://b']"],
    ),
    (
        "main/cluster/clusterName",
        &["a", "''", "'0644'", "0", "null", DELETE],
    ),
    (
        "main/cluster/network/podSubnets",
        &["[]", "[10.1.0.0/16]", "[10.2.0.0/16, 'fd00::/64']", "null"],
    ),
    ("main/cluster/proxy/disabled", FLAGS),
    ("main/cluster/apiServer/certSANs", LISTS),
    (
        "main/cluster/apiServer/auditPolicy",
        &["{rules: [{level: None}]}", "{kind: Policy}", "null", DELETE],
    ),
    (
        "main/cluster/apiServer/admissionControl",
        &[
            "[{name: PodSecurity, configuration: {defaults: {enforce: privileged}, exemptions: {namespaces: [a]}}}]",
            "[{name: Other, configuration: {a: [1]}}]",
            "[{name: PodSecurity, $patch: delete}]",
        ],
    ),
    (
        "main/cluster/inlineManifests",
        &[
            "[{name: a, contents: \"\\na: 1\\n\"}]",
            "[{name: b, contents: ''}]",
        ],
    ),
    (
        "ExtensionServiceConfig/environment",
        &["[]", "[A=1]", "[A=1, B=off]"],
    ),
    (
        "ExtensionServiceConfig/configFiles",
        &[
            "[{mountPath: /a, content: x}]",
            "[{mountPath: /a, content: z}, {mountPath: /b}]",
        ],
    ),
    (
        "NetworkRuleConfig/portSelector",
        &[
            "{ports: [1], protocol: tcp}",
            "{ports: [2-5, 9], protocol: udp}",
        ],
    ),
    (
        "NetworkRuleConfig/ingress",
        &[
            "[{subnet: 10.0.0.0/8}]",
            "[{subnet: 10.5.0.0/24, except: 10.5.0.1/32}]",
        ],
    ),
];

/// Writes fields as nested flow maps.
fn nest(fields: &[(&str, &str)]) -> Vec<(String, String)> {
    let mut groups: BTreeMap<&str, Vec<(&str, &str)>> = BTreeMap::new();
    for (path, value) in fields {
        let (key, rest) = path.split_once('/').unwrap_or((path, ""));
        groups.entry(key).or_default().push((rest, value));
    }
    let inner = |group: &[(&str, &str)]| match group {
        [("", value), ..] => (*value).to_owned(),
        _ => format!(
            "{{{}}}",
            nest(group)
                .iter()
                .map(|(k, v)| format!("{k}: {v}"))
                .collect::<Vec<_>>()
                .join(", ")
        ),
    };
    groups
        .into_iter()
        .map(|(key, group)| (key.to_owned(), inner(&group)))
        .collect()
}

/// `earlier` holds the fields that the series has set, so that most deletions find something.
fn patch(choices: &[(Index, Index)], earlier: &mut Vec<&'static str>) -> String {
    let fields = choices
        .iter()
        .map(|(field, value)| (field.get(FIELDS).0, *value.get(field.get(FIELDS).1)));
    let fields: Vec<_> = fields
        .filter(|(path, value)| !value.contains("$patch") || earlier.contains(path))
        .collect();
    earlier.extend(fields.iter().map(|(path, _)| path));
    let documents = nest(&fields)
        .into_iter()
        .map(|(name, body)| match name.as_str() {
            "main" => format!("---\n{{version: v1alpha1, {}\n", &body[1..]),
            _ => format!(
                "---\n{}\n",
                kind(&name, &format!("name: a, {}", &body[1..body.len() - 1]))
            ),
        });
    documents.collect()
}

fn series() -> impl Strategy<Value = Vec<String>> {
    vec(vec(any::<(Index, Index)>(), 8..20), 3..6).prop_map(|series| {
        let mut earlier = Vec::new();
        series
            .iter()
            .map(|choices| patch(choices, &mut earlier))
            .collect()
    })
}

fn disagreement(judge: &str, patches: &[&str]) -> Option<String> {
    match (
        control_plane(12, patches),
        patched_by(judge, &control_plane(12, &[]).unwrap(), patches),
    ) {
        (Ok(ours), Ok(theirs)) => first_difference(judge, &ours, &theirs),
        (Err(ours), Err(theirs))
            if ours.message.contains("nothing matches") && theirs.contains("lookup failed") =>
        {
            None
        }
        (ours, theirs) => Some(format!(
            "ours: {:?}; {judge}: {:?}",
            ours.err().map(|it| it.message),
            theirs.err()
        )),
    }
}

/// `PROPTEST_CASES` makes the run longer.
#[test]
fn generated_patches_agree() {
    let mut runner = TestRunner::deterministic();
    let cases = (0..std::env::var("PROPTEST_CASES").map_or(24, |count| count.parse().unwrap()))
        .filter_map(|_: u32| {
            let texts = series().new_tree(&mut runner).unwrap().current();
            let patches: Vec<&str> = texts.iter().map(String::as_str).collect();
            let why = JUDGES
                .iter()
                .find_map(|judge| disagreement(judge, &patches))?;
            Some(format!("DIFFERS: {why}\n{}", texts.join("=====\n")))
        });
    let failures: Vec<_> = cases.collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
