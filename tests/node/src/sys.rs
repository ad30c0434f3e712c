//! Where things are kept, and small helpers for files, programs and the log.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use time::OffsetDateTime;

/// One report per domain, readable by everyone.
pub const REPORTS: &str = "/run/lab/nodes";
/// One list of faults per domain, writable by everyone.
pub const FAULTS: &str = "/run/lab/faults";
/// The id that the hook found on each domain's system disk.
pub const DISK_IDS: &str = "/run/lab/disk-ids";
/// What each node has told the discovery service. All hosts share it, and the faults.
pub const DISCOVERY: &str = "/run/lab/discovery";

/// Go programs start on less CPU time with one thread and rarer garbage collection.
pub const THRIFTY_GO: [(&str, &str); 2] = [("GOMAXPROCS", "1"), ("GOGC", "300")];

/// A folder under `LAB_DIR`, created if need be.
pub fn lab_folder(name: &str) -> Result<PathBuf> {
    let lab = std::env::var_os("LAB_DIR").context("LAB_DIR is not set: run inside scripts/lab")?;
    let path = Path::new(&lab).join(name);
    fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
    Ok(path)
}

/// The name of the lab's host that this runs on.
pub fn host_name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// When `lab-host cut` took this host off the network, if it is off.
pub fn cut_off_since() -> Option<SystemTime> {
    let lab = std::env::var_os("LAB_DIR")?;
    let note = Path::new(&lab).join("cut").join(host_name());
    fs::metadata(note).ok()?.modified().ok()
}

pub fn log_file(domain: &str, program: &str) -> Result<File> {
    let path = lab_folder("log/nodes")?.join(format!("{domain}.{program}.log"));
    Ok(File::options().create(true).append(true).open(path)?)
}

pub fn log(message: impl std::fmt::Display) {
    let (hour, minute, second, milli) = OffsetDateTime::now_utc().to_hms_milli();
    eprintln!("{hour:02}:{minute:02}:{second:02}.{milli:03} {message}");
}

/// Replaces a file so that no reader sees half of it.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let draft = path.with_added_extension("new");
    fs::write(&draft, bytes)
        .and_then(|()| fs::rename(&draft, path))
        .with_context(|| format!("cannot write {}", path.display()))
}

pub fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}

/// Runs a short program and returns what it printed.
pub fn run(program: &str, args: &[&str]) -> Result<String> {
    let output = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} {}: {}",
        args.join(" "),
        complaint.trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn new_uuid() -> Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/uuid")?
        .trim()
        .to_owned())
}

/// The present, in the form that Kubernetes takes for both of its time types.
pub fn timestamp() -> String {
    let now = OffsetDateTime::now_utc();
    let (hour, minute, second, micro) = now.to_hms_micro();
    format!(
        "{}T{hour:02}:{minute:02}:{second:02}.{micro:06}Z",
        now.date()
    )
}

/// The pause between two looks at something that sends no events.
pub async fn pause(millis: u64) {
    tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
}
