//! The benchmark, which `just bench` runs in a lab of one host, and then in one of three. It prints the rows of docs/benchmark.md.
//!
//! Arguments pick its parts: `cluster`, `memory`, `scale`, `volumes`, `hosts`. `timeline` adds each `up`'s events on stderr.
//! The part `real` needs a lab of real Talos, and runs alone.

mod cluster;
mod hosts;
mod real;
mod run;
mod table;
mod volumes;

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use run::{sh, time};
use table::{row, shown};

/// The release of the lab's talosctl, so that both sides build the same cluster.
const CONFIG: &str =
    "cluster.talos_version = 'v1.12.6'\ncontrol_plane.count = 3\nworkers.memory = '2GiB'\n";

/// From nothing: without secrets too.
fn down() -> Result<()> {
    sh("just down --yes && lab-root rm -rf $XDG_DATA_HOME/milner /run/lab/nodes/*.json").map(drop)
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
        fs::write(
            "milner.local.toml",
            format!("host.overcommit = true\nworkers.count = {workers}"),
        )?;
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
    if env::var("LAB_HOSTS").is_ok_and(|hosts| !hosts.is_empty()) {
        return if wants("hosts") {
            hosts::measure()
        } else {
            Ok(())
        };
    }
    println!("| Work | Goal | milner | Baseline | |\n|---|---|---|---|---|");
    if has("real") {
        return real::measure("./baseline");
    }
    if wants("cluster") {
        cluster::measure("./baseline", has("timeline"))?;
    }
    if wants("memory") {
        memory()?;
    }
    if wants("scale") {
        scale()?;
    }
    if wants("volumes") {
        volumes::measure()?;
    }
    Ok(())
}
