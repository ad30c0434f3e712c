//! The disk image, made by the real sfdisk, mtools and zstd.

use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::iso::Arch;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Contents {
    pub extensions: Vec<String>,
    /// Mebibytes that do not compress.
    pub filling: u32,
    /// Each build has GUIDs of its own, so a second one has other bytes.
    pub rebuilt: bool,
}

pub fn make(
    arch: Arch,
    version: &str,
    schematic: &str,
    contents: &Contents,
    iso: Option<&Path>,
) -> io::Result<Vec<u8>> {
    let loader = match arch {
        Arch::Amd64 => "BOOTX64.efi",
        Arch::Arm64 => "BOOTAA64.efi",
    };
    let extensions: Vec<_> = contents
        .extensions
        .iter()
        .filter_map(|name| name.rsplit('/').next())
        .collect();
    let plaque = json!({"arch": arch.name(), "version": version, "schematic": schematic, "extensions": extensions});
    let made = Command::new("bash")
        .args(["-c", include_str!("disk.sh"), "disk.sh", version, loader])
        .args([plaque.to_string(), contents.filling.to_string()])
        .args(iso)
        .stderr(Stdio::inherit())
        .output()?;
    if made.status.success() {
        Ok(made.stdout)
    } else {
        Err(io::Error::other(format!("disk.sh: {}", made.status)))
    }
}
