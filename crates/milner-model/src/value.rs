//! Small values that are checked once, where they are parsed.

mod address;
mod settings;
mod size;
mod taint;
mod text;
mod time;
mod version;

pub use address::{Endpoint, Mac};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use settings::Settings;
pub use size::Size;
use strum::Display;
pub use taint::{Effect, Taint};
pub(crate) use text::as_text;
pub use time::Timestamp;
pub use version::{KubernetesVersion, Minor, TalosVersion};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Arch {
    Amd64,
    Arm64,
}

impl<'de> Deserialize<'de> for Arch {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match String::deserialize(from)?.trim().to_lowercase().as_str() {
            "amd64" | "x86_64" | "x86-64" => Ok(Self::Amd64),
            "arm64" | "aarch64" => Ok(Self::Arm64),
            other => Err(serde::de::Error::unknown_variant(
                other,
                &["amd64", "arm64"],
            )),
        }
    }
}

impl Arch {
    /// The architecture that this program runs on, if Talos supports it.
    pub fn native() -> Option<Self> {
        Self::from_kernel_name(std::env::consts::ARCH)
    }

    /// The name that Linux, QEMU and libvirt use.
    pub fn kernel_name(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn from_kernel_name(name: &str) -> Option<Self> {
        [Self::Amd64, Self::Arm64]
            .into_iter()
            .find(|arch| arch.kernel_name() == name)
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Accel {
    #[default]
    Auto,
    Kvm,
    Tcg,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    ControlPlane,
    Worker,
    /// Not a node of Kubernetes: one of `[vms]`.
    Vm,
}

/// What a new node starts from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Boot {
    #[default]
    Iso,
    Disk,
}

impl Boot {
    /// What people call the file.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Iso => "ISO",
            Self::Disk => "disk image",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum VmState {
    Stopped,
    Paused,
    Running,
}
