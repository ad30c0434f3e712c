//! What the tools tell each other about the copies of volumes. No secret is in it.

use std::path::PathBuf;
use std::time::SystemTime;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Timestamp;

/// One volume in a restic repository, as a qcow2 image.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeCopy {
    /// `<node>-<volume>`.
    pub name: String,
    /// The image's length.
    pub bytes: u64,
    /// restic's ID.
    pub snapshot: String,
    pub owner: Option<Owner>,
    /// When the volume was made, empty, if the record says so.
    pub made: Option<Timestamp>,
}

impl VolumeCopy {
    /// Whether it is of a new volume, and not of the one that had its name then.
    pub fn is_made_after(&self, time: SystemTime) -> bool {
        self.made.is_some_and(|made| made.0 > time)
    }

    /// Its name in the repository, and in the pool.
    pub fn file_name(&self) -> String {
        format!("{}.qcow2", self.name)
    }
}

/// The node that a volume is for. It keeps its UUID for as long as it has a volume.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub node: String,
    pub uuid: String,
}

/// Where a restic repository is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Place {
    /// A folder of this name beside the archives, which have its password.
    Own(String),
    /// As restic takes it. The password is the user's.
    Configured(String),
}

/// The volumes' part of a backup that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Copied {
    pub began: Timestamp,
    pub volumes: Vec<VolumeCopy>,
}

/// A volume that is to come back from a backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refill {
    pub copy: VolumeCopy,
    /// The backup's ID.
    pub backup: String,
    pub place: Place,
    /// The backup's archive, and the file of the age identity that opens it.
    pub archive: PathBuf,
    pub identity: Option<PathBuf>,
    /// A volume that exists is replaced. Otherwise it is kept.
    pub replaces: bool,
    /// This run has written a verified copy beside the volume.
    pub is_beside: bool,
}

/// Which backups are kept.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a number, or a table such as { daily = 7, weekly = 4, monthly = 6 }"
)]
pub enum Keep {
    Last(u32),
    Periods(Periods),
}

/// The newest backup of each of so many days, weeks, months and years that have one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Periods {
    /// The newest, whatever their time.
    pub last: u32,
    pub daily: u32,
    pub weekly: u32,
    pub monthly: u32,
    pub yearly: u32,
}

impl Keep {
    pub fn periods(self) -> Periods {
        match self {
            Self::Last(last) => Periods {
                last,
                ..Periods::default()
            },
            Self::Periods(periods) => periods,
        }
    }
}
