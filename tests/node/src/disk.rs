//! What a node keeps on its system disk. The disk itself holds only an id, which names a folder.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::domain::Drive;
use crate::node::images::{Image, Installer};
use crate::sys;

const MAGIC: &str = "lab-node:";
/// Clear of the partition table, and of the EFI partition that a booted guest writes.
const LABEL_OFFSET: usize = 1 << 20;
const LABEL_LENGTH: usize = MAGIC.len() + 36;
/// Where a disk image from the lab's Factory says which system it holds.
const PLAQUE_OFFSET: usize = LABEL_OFFSET + 4096;

/// Reads as the guest would, through any overlay.
fn read_text(disk: &Drive, offset: usize, length: usize) -> Result<String> {
    let read = format!("read -v {offset} {length}");
    let dump = sys::run(
        "qemu-io",
        &["-r", "-U", "-f", &disk.format, "-c", &read, &disk.file],
    )?;
    Ok((dump.lines())
        .filter_map(|line| line.split_once(":  ")?.1.split("  ").next())
        .flat_map(str::split_whitespace)
        .filter_map(|hex| u8::from_str_radix(hex, 16).ok().map(char::from))
        .collect())
}

/// The system that a disk came with, if it was made from a disk image.
pub fn read_image(disk: &Drive) -> Result<Option<Installed>> {
    #[derive(Deserialize)]
    struct Plaque {
        arch: String,
        version: String,
        schematic: String,
        extensions: Vec<String>,
    }
    let text = read_text(disk, PLAQUE_OFFSET, 1024)?;
    let Some(json) = text.trim_end_matches('\0').strip_prefix("lab-image:") else {
        return Ok(None);
    };
    let Plaque {
        arch,
        version,
        schematic,
        extensions,
    } = serde_json::from_str(json)?;
    let installer = Installer {
        image: String::new(),
        release: version.parse()?,
        schematic: Some(schematic),
        extensions,
    };
    Ok(Some(Installed {
        installer,
        arch,
        disk: "/dev/vda".into(),
    }))
}

/// The number of the harness's fake cloud image, if the disk was made from one.
pub fn read_cloud_image(disk: &Drive) -> Result<Option<u8>> {
    let text = read_text(disk, PLAQUE_OFFSET, 32)?;
    let number = text.trim_end_matches('\0').strip_prefix("lab-cloud-image:");
    Ok(number.map(str::parse).transpose()?)
}

/// Where the hook notes the system that the disk with this id came with.
pub fn image_note(id: &str) -> PathBuf {
    Path::new(sys::DISK_IDS).join(format!(".{id}.image"))
}

/// The id on a disk, if it has one.
pub fn read_id(disk: &Drive) -> Result<Option<String>> {
    let label = read_text(disk, LABEL_OFFSET, LABEL_LENGTH)?;
    let is_uuid = |id: &&str| id.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    Ok(label.strip_prefix(MAGIC).filter(is_uuid).map(str::to_owned))
}

/// The guest must be off.
pub fn write_id(disk: &Drive, id: &str) -> Result<()> {
    let label = Path::new(sys::DISK_IDS).join(format!(".{id}"));
    fs::write(&label, format!("{MAGIC}{id}"))?;
    let write = format!("write -s {} {LABEL_OFFSET} {LABEL_LENGTH}", label.display());
    let written = sys::run(
        "qemu-io",
        &["-t", "unsafe", "-f", &disk.format, "-c", &write, &disk.file],
    );
    sys::remove(&label)?;
    written.map(drop)
}

/// The size that the guest sees, in bytes.
pub fn size(disk: &Drive) -> Result<u64> {
    #[derive(Deserialize)]
    struct Info {
        #[serde(rename = "virtual-size")]
        bytes: u64,
    }
    let info = sys::run(
        "qemu-img",
        &[
            "info",
            "-U",
            "--output=json",
            "-f",
            &disk.format,
            &disk.file,
        ],
    )?;
    Ok(serde_json::from_str::<Info>(&info)?.bytes)
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Installed {
    pub installer: Installer,
    pub arch: String,
    pub disk: String,
}

/// The disk's history, which tests read in the node's report.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub boots: u32,
    pub installs: u32,
    pub failed_installs: u32,
    pub install_error: Option<String>,
    /// Accepted configs, dry runs aside.
    pub applies: u32,
    pub bootstraps: u32,
    pub snapshots: u32,
    /// Bootstraps that restored a snapshot.
    pub recoveries: u32,
    pub upgrades: u32,
    /// `legacy` or `lifecycle`, for the last one.
    pub upgrade_api: Option<String>,
    pub failed_upgrades: u32,
    pub rollbacks: u32,
    pub resets: u32,
    pub last_stop_clean: Option<bool>,
    pub unclean_stops: u32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// The installer has begun to write. The ISO then takes Talos to be installed, whether or not the disk boots.
    pub is_partitioned: bool,
    pub installed: Option<Installed>,
    /// The system from before the last upgrade.
    pub previous: Option<Installed>,
    /// Set by an upgrade, and cleared when the new system is first ready.
    pub on_trial: bool,
    pub images: Vec<Image>,
    /// A CNI has written its config.
    pub has_cni: bool,
    /// The saved machine config, which the next boot uses.
    pub config: Option<String>,
    /// Files under /var, by path.
    pub files: BTreeMap<String, String>,
    /// The size of each user volume's partition.
    pub partitions: BTreeMap<String, u64>,
    /// Set at boot and cleared by a clean stop.
    pub in_use: bool,
    pub history: History,
}

impl Contents {
    pub fn roll_back(&mut self) -> Result<()> {
        anyhow::ensure!(self.previous.is_some(), "previous UKI not found");
        std::mem::swap(&mut self.installed, &mut self.previous);
        self.on_trial = false;
        self.history.rollbacks += 1;
        Ok(())
    }

    pub fn note_stop(&mut self, clean: bool) {
        if std::mem::take(&mut self.in_use) {
            self.history.last_stop_clean = Some(clean);
            self.history.unclean_stops += u32::from(!clean);
        }
    }
}

pub struct SystemDisk {
    pub id: String,
    folder: PathBuf,
}

impl SystemDisk {
    /// The disk that the hook saw when the domain started.
    pub fn of(domain: &str) -> Result<Self> {
        let id = fs::read_to_string(Path::new(sys::DISK_IDS).join(domain))
            .context("no disk holds Talos, and none can be installed to")?;
        Ok(Self {
            folder: sys::lab_folder(&format!("disks/{id}"))?,
            id,
        })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn load(&self) -> Result<Contents> {
        let path = self.path("contents.json");
        if !path.exists() {
            let installed = fs::read(image_note(&self.id))
                .ok()
                .map(|json| serde_json::from_slice(&json));
            return Ok(Contents {
                installed: installed.transpose()?,
                ..Contents::default()
            });
        }
        Ok(serde_json::from_slice(&fs::read(path)?)?)
    }

    pub fn save(&self, contents: &Contents) -> Result<()> {
        sys::replace(&self.path("contents.json"), serde_json::to_vec(contents)?)
    }
}
