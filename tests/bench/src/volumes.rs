//! The backup and restore of a volume, beside `virsh vol-download` piped into restic.

use std::process::Command;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::down;
use crate::run::{sh, time};
use crate::table::{row, shown};

const VOLUME: &str = "/var/lib/libvirt/volumes/milner/milner-worker-1-data.qcow2";
/// A hundredth of the 2 GiB that the volume holds.
const REWRITTEN_MIB: u64 = 20;
const MOST_MEMORY_MIB: u64 = 300;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(250);

struct Measured {
    backup: f64,
    stopped_backup: f64,
    their_backup: f64,
    restore: f64,
    their_restore: f64,
    growth_mib: f64,
}

pub fn measure() -> Result<()> {
    let (small, small_memory) = with_peak_memory(|| measure_at("100GiB"))?;
    let (large, large_memory) = with_peak_memory(|| measure_at("1000GiB"))?;
    let first = "first backup of a 100 GiB volume that holds 2 GiB";
    within(first, 1.2, small.backup, small.their_backup);
    within(
        "the same with the node stopped",
        1.2,
        small.stopped_backup,
        small.their_backup,
    );
    within("its restore", 1.2, small.restore, small.their_restore);

    let factor = small.growth_mib / REWRITTEN_MIB as f64;
    row(
        &format!("the repository's growth, after {REWRITTEN_MIB} MiB were rewritten"),
        "at most 3×",
        factor <= 3.0,
        format!("{:.0} MiB ({factor:.1}×)", small.growth_mib),
        String::new(),
    );
    within(
        "1000 GiB against 100: first backup",
        1.5,
        large.backup,
        small.backup,
    );
    within(
        "1000 GiB against 100: restore",
        1.5,
        large.restore,
        small.restore,
    );
    row(
        "peak memory of the tools and restic together, at 100 and 1000 GiB",
        &format!("{MOST_MEMORY_MIB} MiB"),
        small_memory.max(large_memory) <= MOST_MEMORY_MIB,
        format!("{small_memory} and {large_memory} MiB"),
        String::new(),
    );
    Ok(())
}

fn within(work: &str, factor: f64, milner: f64, baseline: f64) {
    row(
        work,
        &format!("at most {factor}×"),
        milner / baseline <= factor,
        format!("{} ({:.2}×)", shown(milner), milner / baseline),
        shown(baseline),
    );
}

fn measure_at(size: &str) -> Result<Measured> {
    let config =
        format!("control_plane.count = 1\nworkers.volumes.data = '{size}'\nbackup.dir = 'shelf'");
    fs::write("milner.local.toml", config)?;
    sh("mkdir shelf && just up && just stop worker-1 --yes")?;
    write_noise(1024, 1024)?;
    write_noise(2048, 1024)?;

    let restic = "RESTIC_PASSWORD=baseline restic --quiet --repo theirs";
    let their_backup = sh(&format!(
        "{restic} init && virsh vol-download {VOLUME} /dev/stdout | {restic} backup --stdin"
    ))?;
    sh("virsh vol-create-as talos-volumes theirs 0 --format raw")?;
    let their_restore = sh(&format!(
        "{restic} dump latest /stdin | virsh vol-upload --pool talos-volumes theirs /dev/stdin"
    ))?;
    sh("virsh vol-delete --pool talos-volumes theirs && rm -rf theirs && sync")?;
    let stopped_backup = time("just backup", 1)?;
    sh("rm -rf shelf/* && just start && sync")?;

    let backup = time("just backup", 1)?;
    let before = kibibytes_in("shelf")?;
    sh("just stop worker-1 --yes")?;
    write_noise(1500, REWRITTEN_MIB)?;
    sh("just start && just backup")?;
    let growth = kibibytes_in("shelf")? - before;

    sh(&format!(
        "just stop worker-1 --yes && virsh vol-delete {VOLUME} && sync"
    ))?;
    let restore = time("just restore-volume worker-1-data --yes", 1)?;
    sh("just down --yes --no-backup && just delete-volume worker-1-data --yes && rm -rf shelf")?;
    fs::remove_file("milner.local.toml")?;
    down()?;
    Ok(Measured {
        backup,
        stopped_backup,
        their_backup: their_backup.took,
        restore,
        their_restore: their_restore.took,
        growth_mib: growth / 1024.0,
    })
}

/// The worker must be off.
fn write_noise(offset_mib: u64, length_mib: u64) -> Result<()> {
    sh(&format!(
        "head -c {length_mib}M /dev/urandom >noise \
            && lab-root qemu-io -c \"write -s $PWD/noise {offset_mib}M {length_mib}M\" {VOLUME} \
            && rm noise && sync"
    ))
    .map(drop)
}

/// The sum of the numbers that begin the lines of a command's output.
fn total_of(command: &mut Command) -> Result<f64> {
    let output = String::from_utf8(command.output()?.stdout)?;
    let numbers = output
        .lines()
        .filter_map(|line| line.split_whitespace().next());
    numbers.map(|number| Ok(number.parse::<f64>()?)).sum()
}

fn kibibytes_in(folder: &str) -> Result<f64> {
    total_of(Command::new("du").args(["-sk", folder]))
}

/// Adds the most MiB that the tools and restic held at one time.
fn with_peak_memory<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<(T, u64)> {
    let mut ps = Command::new("ps");
    ps.args([
        "-o",
        "rss=",
        "-C",
        "restic,milner-vm,milner-talos,milner-state",
    ]);
    thread::scope(|scope| {
        let worker = scope.spawn(work);
        let mut peak: f64 = 0.0;
        while !worker.is_finished() {
            peak = peak.max(total_of(&mut ps)?);
            thread::sleep(BETWEEN_SAMPLES);
        }
        let outcome = worker.join().ok().context("the measurement panicked")??;
        Ok((outcome, (peak / 1024.0).ceil() as u64))
    })
}
