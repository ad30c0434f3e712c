//! A cluster from nothing, and the everyday commands on it, beside the baseline script.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::down;
use crate::run::{self, Run, median, sh, time};
use crate::table::{at_most, compare, part, row, shown};

const NODES: [&str; 4] = [
    "milner-cp-1",
    "milner-cp-2",
    "milner-cp-3",
    "milner-worker-1",
];
/// Fills milner's cache, and gives the baseline a copy.
pub const FETCH_THE_ISO: &str =
    r#"cp "$(milner-state spec | milner-image fetch | jq -r .image.resolved.path)" talos.iso"#;
const ROUNDS: usize = 3;
const REPEATS: usize = 15;

/// A shell line for `up`. That goes on until every control plane serves, so the Nodes are polled beside it, as the baseline polls them.
pub fn up_and_poll(nodes: usize, limit_seconds: u32) -> String {
    format!(
        r#"
        export KUBECONFIG=$XDG_DATA_HOME/milner/milner/kubeconfig
        ready() {{ [[ -e $KUBECONFIG ]] && kubectl --request-timeout=5s get nodes 2>&1 | grep -cw Ready; }}
        {{ until [[ $(ready) == {nodes} ]]; do ((SECONDS < {limit_seconds})) && sleep 1 || exit; done; echo "the Nodes are Ready" >&2; }} &
        just up || {{ kill $!; exit 1; }}
        "#
    )
}

/// The time in which neither libvirt nor a node is at work on what comes next.
fn own_time(up: &Run, reaction: f64) -> Result<f64> {
    let at = |stage: &'static str| move |report: &run::Report| report.stage == stage;
    let configuring = up.all(&NODES, at("installing"))? - up.all(&NODES, at("maintenance"))?;
    let bootstrapping =
        up.all(&NODES[..1], |it| it.bootstraps > 0)? - up.all(&NODES[..3], at("booting"))?;
    let ending = reaction + up.took - up.last_said(" is ready")?;
    Ok(up.last_said("Steps:")? + configuring + bootstrapping + ending)
}

/// Restarts the worker, and times milner's wait against a watch on its Node.
fn reaction() -> Result<f64> {
    let run = sh(r#"
        eval "$(just env)"
        node() { kubectl get node milner-worker-1 -o jsonpath='{.status.nodeInfo.bootID} {.status.conditions[?(@.type=="Ready")].status}{"\n"}' "$@"; }
        old=$(node)
        node --watch-only --request-timeout=20s 2>/dev/null | { grep -m1 -v -e "${old% *}" -e False -e Unknown && echo "the Node is Ready" >&2; } &
        milner-state spec --node worker-1 | milner-vm restart --yes | milner-talos wait
    "#)?;
    Ok(run.last_said(" is ready")? - run.last_said("the Node is Ready")?)
}

pub fn measure(baseline: &str, timeline: bool) -> Result<()> {
    sh(FETCH_THE_ISO)?;
    let mut found: BTreeMap<&str, Vec<f64>> = BTreeMap::new();
    let mut note = |name, value| found.entry(name).or_default().push(value);
    for _ in 0..ROUNDS {
        let up = Run::of(&[baseline, "up", "talos.iso"], &[])?;
        note("their vms", up.last_said("start domain")?);
        note("their nodes", up.last_said("the Nodes are Ready")?);
        note("their up", up.took);
        note("their state", time(&format!("{baseline} state"), 3)?);
        note(
            "their render",
            time(&format!("{baseline} render"), REPEATS)?,
        );
        Run::of(&[baseline, "down"], &[])?;

        let up = Run::of(&["bash", "-c", &up_and_poll(NODES.len(), 120)], &NODES)?;
        if timeline {
            eprintln!("{}", up.timeline());
        }
        note("vms", up.last_said("start domain")?);
        note("nodes", up.last_said("the Nodes are Ready")?);
        note("up", up.took);
        let reaction = median((0..3).map(|_| reaction()).collect::<Result<_>>()?);
        note("own", own_time(&up, reaction)?);
        note("reaction", reaction);
        note("again", time("just up", 5)?);
        note("virsh", time("virsh list", REPEATS)?);
        note("state", time("milner-state", REPEATS)?);
        note("start", time("milner-state spec", REPEATS)?);
        note(
            "host",
            time("milner-state --set cluster.secrets_dir=/none", REPEATS)?,
        );
        note(
            "render",
            time(
                "milner-talos render --config milner.toml --node cp-1",
                REPEATS,
            )?,
        );
        down()?;
    }
    let of = |name| median(found.get(name).cloned().unwrap_or_default());
    compare(
        "nothing → all VMs running, ISO cached",
        3.0,
        of("vms"),
        of("their vms"),
    );
    compare(
        "nothing → all Nodes Ready",
        1.0,
        of("nodes"),
        of("their nodes"),
    );
    compare(
        "nothing → all three API servers ready too, which ends `up`",
        1.0,
        of("up"),
        of("their up"),
    );
    at_most("milner's own part of that", 1.0, of("own"));
    part("a node becomes ready → milner acts on it", of("reaction"));
    let calls = of("again") / of("virsh");
    let again = format!("{} ({calls:.1} calls)", shown(of("again")));
    row(
        "`just up` with nothing to do",
        "10 `virsh list` calls",
        calls <= 10.0,
        again,
        format!("{} a call", shown(of("virsh"))),
    );
    compare(
        "`milner-state`, nodes up",
        1.0,
        of("state"),
        of("their state"),
    );
    part(
        "of which starting the process and reading the config",
        of("start"),
    );
    part(
        "libvirt, and a TLS handshake with each node",
        of("host") - of("start"),
    );
    part(
        "the answers of Talos, etcd and Kubernetes",
        of("state") - of("host"),
    );
    compare(
        "render one machine config",
        10.0,
        of("render"),
        of("their render"),
    );
    Ok(())
}
