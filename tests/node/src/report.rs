//! What tests can see of a node: `/run/lab/nodes/<domain>.json`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;

use crate::disk::{Contents, History};
use crate::sys;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    Off,
    /// The VM runs, but its system did not start; the report's `reason` says why.
    Stuck,
    Maintenance,
    Installing,
    Booting,
    Running,
    Rebooting,
    ShuttingDown,
    Resetting,
    Upgrading,
}

/// Whom the Talos API accepts. Its port opens a moment after the stage has changed, and closes a moment after.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    #[default]
    Closed,
    Anyone,
    Cluster,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Volume {
    pub serial: Option<String>,
    /// In bytes.
    pub size: u64,
    /// Where the lab keeps its files.
    pub folder: PathBuf,
}

#[derive(Default, Serialize)]
pub struct Report {
    pub stage: Stage,
    pub reason: Option<String>,
    pub version: Option<String>,
    pub disk_id: Option<String>,
    pub installer_image: Option<String>,
    pub schematic: Option<String>,
    pub install_disk: Option<String>,
    #[serde(flatten)]
    pub history: History,
    pub boot_id: Option<String>,
    pub hostname: Option<String>,
    pub ip: Option<Ipv4Addr>,
    pub api: Access,
    /// Set while this node holds the VIP.
    pub vip: Option<Ipv4Addr>,
    /// Its Node was made anew in this boot, so its pods keep a subnet that is no longer the Node's.
    pub stale_pod_network: bool,
    /// A saved config waits for the next boot.
    pub staged: bool,
    /// In bytes, as seen at boot.
    pub system_disk_size: Option<u64>,
    pub volumes: BTreeMap<String, Volume>,
}

impl Report {
    /// The report of a node that is off.
    pub fn of_disk(id: &str, contents: &Contents) -> Self {
        let installed = contents.installed.as_ref();
        Self {
            disk_id: Some(id.to_owned()),
            version: installed.map(|installed| installed.installer.release.to_string()),
            installer_image: installed.map(|installed| installed.installer.image.clone()),
            schematic: installed.and_then(|installed| installed.installer.schematic.clone()),
            install_disk: installed.map(|installed| installed.disk.clone()),
            history: contents.history.clone(),
            ..Self::default()
        }
    }
}

pub fn publish(domain: &str, report: &impl Serialize) -> Result<()> {
    let path = Path::new(sys::REPORTS).join(format!("{domain}.json"));
    sys::replace(&path, serde_json::to_vec_pretty(report)?)
}
