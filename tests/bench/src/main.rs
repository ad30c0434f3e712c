//! The benchmark, which `just bench` runs in a lab. It prints the table of docs/benchmark.md.
//!
//! Arguments pick its parts: `cluster`, `memory`, `scale`. `timeline` adds each `up`'s events on stderr.

mod run;

use std::collections::BTreeMap;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use run::{Run, median, sh, time};

const NODES: [&str; 4] = [
    "milner-cp-1",
    "milner-cp-2",
    "milner-cp-3",
    "milner-worker-1",
];
/// The release of the lab's talosctl, so that both sides build the same cluster.
const CONFIG: &str =
    "cluster.talos_version = 'v1.12.6'\ncontrol_plane.count = 3\nworkers.memory = '2GiB'\n";
/// `up` goes on until every control plane serves, so the Nodes are polled beside it, as the baseline polls them.
const UP_AND_POLL: &str = r#"
    export KUBECONFIG=$XDG_DATA_HOME/milner/milner/kubeconfig
    ready() { [[ -e $KUBECONFIG ]] && kubectl --request-timeout=5s get nodes 2>&1 | grep -cw Ready; }
    { until [[ $(ready) == 4 ]]; do ((SECONDS < 120)) && sleep 1 || exit; done; echo "the Nodes are Ready" >&2; } &
    just up || { kill $!; exit 1; }
"#;
const ROUNDS: usize = 3;
const REPEATS: usize = 15;

fn row(work: &str, goal: &str, met: bool, milner: String, baseline: String) {
    println!(
        "| {work} | {goal} | {milner} | {baseline} | {} |",
        if met { "met" } else { "**missed**" }
    );
}

fn shown(seconds: f64) -> String {
    if seconds < 1.0 {
        format!("{:.0} ms", seconds * 1000.0)
    } else {
        format!("{seconds:.1} s")
    }
}

fn compare(work: &str, factor: f64, milner: f64, baseline: f64) {
    let goal = if factor > 1.0 {
        format!("{factor}× faster")
    } else {
        "faster".into()
    };
    row(
        work,
        &goal,
        baseline / milner >= factor,
        format!("{} ({:.1}×)", shown(milner), baseline / milner),
        shown(baseline),
    );
}

fn at_most(work: &str, goal: f64, milner: f64) {
    row(
        work,
        &shown(goal),
        milner <= goal,
        shown(milner),
        String::new(),
    );
}

fn part(work: &str, milner: f64) {
    println!("| – {work} | | {} | | |", shown(milner));
}

/// From nothing: without secrets too.
fn down() -> Result<()> {
    sh("just down --yes && lab-root rm -rf $XDG_DATA_HOME/milner /run/lab/nodes/*.json").map(drop)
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

fn cluster(baseline: &str, timeline: bool) -> Result<()> {
    sh("cp \"$(milner-state spec | milner-image fetch | jq -r .image.resolved.path)\" talos.iso")?;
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

        let up = Run::of(&["bash", "-c", UP_AND_POLL], &NODES)?;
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

/// Puts GNU time around every tool, through an `up`, a backup and the handling of a 300 MB image.
fn memory() -> Result<()> {
    sh(r#"
        mkdir timed big
        for tool in milner-{image,net,vm,talos,state}; do
            printf '#!/bin/sh\nexec /usr/bin/time -qa -o %s -f "%%M %s" %s "$@"\n' "$PWD/peaks" $tool "$MILNER_BIN/$tool" >timed/$tool
        done
        chmod +x timed/*
        export MILNER_BIN=$PWD/timed PATH=$PWD/timed:$PATH
        just up && just backup && just doctor || (($? == 4))
        just down --yes
        iso=$(milner-state spec | milner-image fetch | jq -r .image.resolved.path)
        { cat "$iso"; head -c 300000000 /dev/urandom; } >big/amd64.iso
        lab-factory --listen 127.0.0.1:8481 --iso-dir big &>/dev/null &
        trap 'kill $!' EXIT
        curl -fsS --retry 5 --retry-connrefused http://127.0.0.1:8481/versions
        milner-state spec --set image.factory=http://127.0.0.1:8481 | milner-image fetch | milner-vm prepare
    "#)?;
    down()?;
    let peaks = fs::read_to_string("peaks")?;
    let peaks = peaks
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter_map(|(kib, tool)| Some((kib.parse::<u64>().ok()?, tool)));
    let (kib, tool) = peaks.max().context("no tool was measured")?;
    let found = format!("{} MiB, `{tool}`", kib.div_ceil(1024));
    row(
        "peak memory of any tool, a 300 MB image included",
        "50 MiB",
        kib <= 50 * 1024,
        found,
        String::new(),
    );
    Ok(())
}

fn scale() -> Result<()> {
    let measure = |workers: u32| -> Result<[f64; 3]> {
        fs::write("milner.local.toml", format!("host.overcommit = true\nworkers.count = {workers}"))?;
        let times = [
            time("just up", 1)?,
            time("milner-state", 5)?,
            time("milner-state plan", 5)?,
        ];
        down().map(|()| times)
    };
    let (few, many) = (measure(1)?, measure(37)?);
    for ((work, few), many) in ["`just up` from nothing", "`milner-state`", "plan"]
        .into_iter()
        .zip(few)
        .zip(many)
    {
        let found = format!(
            "{} against {} ({:.1}×)",
            shown(many),
            shown(few),
            many / few
        );
        row(
            &format!("40 nodes against 4: {work}"),
            "at most 10×",
            many / few <= 10.0,
            found,
            String::new(),
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    ensure!(
        fs::exists("/run/lab")?,
        "this runs only in the lab: just bench"
    );
    let (checkout, folder) = (env::current_dir()?, tempfile::tempdir()?);
    env::set_current_dir(&folder)?;
    fs::write("milner.toml", CONFIG)?;
    std::os::unix::fs::symlink(checkout.join("scripts"), "scripts")?;
    fs::copy(checkout.join("Justfile"), "Justfile")?;
    std::os::unix::fs::symlink(checkout.join("tests/bench/baseline"), "baseline")?;

    let parts: Vec<String> = env::args().skip(1).collect();
    let has = |part: &str| parts.iter().any(|it| it == part);
    let wants = |part: &str| has(part) || parts.iter().all(|it| it == "timeline");
    println!("| Work | Goal | milner | Baseline | |\n|---|---|---|---|---|");
    if wants("cluster") {
        cluster("./baseline", has("timeline"))?;
    }
    if wants("memory") {
        memory()?;
    }
    if wants("scale") {
        scale()?;
    }
    Ok(())
}
