//! The config, the document and the manners that every tool shares.

pub mod change;
pub mod config;
pub mod document;
pub mod error;
mod fault;
pub mod files;
pub mod finding;
pub mod images;
pub mod labels;
pub mod lock;
mod manual;
pub mod mounts;
pub mod names;
pub mod patch;
pub mod pipe;
pub mod progress;
pub mod settings;
mod validate;
pub mod value;

pub use change::{Action, Change, ConfigDifference, Impact, Resource, Restarts, Step, StepKind};
pub use document::{Document, Image, Node, ResolvedImage, Retired, Vm, VmState};
pub use error::{Error, Exit, Result};
pub use finding::{Finding, Severity};
pub use patch::Patch;
pub use settings::Settings;
pub use value::{Accel, Arch, Boot, Endpoint, KubernetesVersion, Mac, Minor, Role, Size, TalosVersion};
