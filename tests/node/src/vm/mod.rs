//! The stand-in for a VM that boots a cloud image: cloud-init's first boot, and the real sshd.

mod seed;
mod system;

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use seed::Seed;
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

use crate::disk::{self, SystemDisk};
use crate::domain::{Domain, Running};
use crate::node::boot::Stop;
use crate::report::{self, Stage};
use crate::sys;

/// What a system disk remembers of its first boot.
#[derive(Serialize, Deserialize)]
struct Instance {
    seed: Seed,
    host_key: String,
    image: u8,
}

impl Instance {
    const FILE: &str = "instance.json";

    fn load(disk: &SystemDisk) -> Option<Self> {
        serde_json::from_slice(&fs::read(disk.path(Self::FILE)).ok()?).ok()
    }

    /// As in cloud-init, a boot is a first one unless the disk has seen the seed's instance id.
    fn boot(domain: &Domain, disk: &SystemDisk, image: u8) -> Result<Self> {
        let seed = Seed::read(domain.seed().context("the domain has no seed")?);
        let seed = match (Self::load(disk), seed) {
            (Some(known), Ok(seed)) if known.seed.instance_id != seed.instance_id => seed,
            (Some(known), _) => return Ok(known),
            (None, seed) => seed?,
        };
        let instance = Self {
            host_key: system::install(disk, &seed)?,
            seed,
            image,
        };
        sys::replace(&disk.path(Self::FILE), serde_json::to_vec(&instance)?)?;
        let count = first_boots(&domain.name)? + 1;
        sys::replace(&first_boots_file(&domain.name)?, count.to_string())?;
        Ok(instance)
    }
}

fn first_boots_file(domain: &str) -> Result<PathBuf> {
    Ok(sys::lab_folder("first-boots")?.join(domain))
}

fn first_boots(domain: &str) -> Result<u32> {
    fs::read_to_string(first_boots_file(domain)?).map_or(Ok(0), |count| Ok(count.parse()?))
}

/// What tests can see of a VM.
#[derive(Default, Serialize)]
pub struct Report {
    stage: Stage,
    reason: Option<String>,
    boot_id: Option<String>,
    ip: Option<Ipv4Addr>,
    disk_id: Option<String>,
    /// In bytes, as seen at boot.
    system_disk_size: Option<u64>,
    /// Of all domains of this name, on any disk and host.
    first_boots: u32,
    /// The number of the image under the system disk.
    image: Option<u8>,
    hostname: Option<String>,
    fqdn: Option<String>,
    user: Option<String>,
    keys: Vec<String>,
    host_key: Option<String>,
}

impl Report {
    /// The report of a VM that is off the network.
    pub fn new(domain: &str, stage: Stage, reason: Option<String>) -> Result<Self> {
        let disk = SystemDisk::of(domain).ok();
        let instance = disk.as_ref().and_then(Instance::load);
        let report = Self {
            stage,
            reason,
            disk_id: disk.map(|disk| disk.id),
            first_boots: first_boots(domain)?,
            ..Self::default()
        };
        let Some(instance) = instance else {
            return Ok(report);
        };
        Ok(Self {
            image: Some(instance.image),
            hostname: Some(instance.seed.hostname),
            fqdn: instance.seed.fqdn,
            user: Some(instance.seed.user.name),
            keys: instance.seed.user.ssh_authorized_keys,
            host_key: Some(instance.host_key),
            ..report
        })
    }
}

/// Boots, and returns only if that fails or sshd ends.
async fn live(domain: &Domain) -> Result<()> {
    let drive = (domain.system_disk())
        .filter(|drive| drive.boot_order.is_some())
        .context("nothing to boot: no disk is in the boot order")?;
    let image =
        disk::read_cloud_image(drive)?.context("nothing to boot: the disk holds no cloud image")?;
    let disk = SystemDisk::of(&domain.name)?;
    let seed = Instance::boot(domain, &disk, image)?.seed;
    system::connect(domain.nic.as_ref(), &seed.ethernet).await?;
    let mut sshd = system::start_sshd(&disk, &seed.hostname).await?;
    let running = Report {
        boot_id: Some(sys::new_uuid()?),
        ip: Some(seed.ethernet.addresses[0].addr()),
        system_disk_size: Some(disk::size(drive)?),
        ..Report::new(&domain.name, Stage::Running, None)?
    };
    report::publish(&domain.name, &running)?;
    bail!("sshd ended: {}", sshd.wait().await?)
}

pub async fn run(name: &str) -> Result<Stop> {
    let mut power_button = signal(SignalKind::terminate())?;
    let mut reboot_button = signal(SignalKind::hangup())?;
    let domain = Running::read(name)?.domain;
    let system = async {
        let reason = live(&domain).await.err().map(|error| format!("{error:#}"));
        report::publish(name, &Report::new(name, Stage::Stuck, reason)?)?;
        std::future::pending().await
    };
    tokio::select! {
        _ = power_button.recv() => Ok(Stop::PowerOff),
        _ = reboot_button.recv() => Ok(Stop::Powercycle),
        failure = system => failure,
    }
}
