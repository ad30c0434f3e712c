//! Talos secrets, credentials and machine configs. Nothing here uses the network.

pub mod adopt;
pub mod components;
mod config;
mod conflicts;
pub mod credentials;
mod diff;
mod error;
mod fields;
mod folder;
mod generate;
mod manifests;
mod patch;
mod pki;
mod redact;
mod render;
mod secrets;
mod versions;
mod yaml;

pub use config::MachineConfig;
pub use credentials::{
    KUBECONFIG_FILE, TALOSCONFIG_FILE, kubeconfig, kubeconfig_is_current, talosconfig, talosconfig_is_current,
    write_kubeconfig, write_talosconfig,
};
pub use diff::{MASK, diff};
pub use pki::Identity;
pub use redact::hidden_values;
pub use render::render;
pub use secrets::{SECRETS_FILE, Secrets};
pub use versions::{check_kubernetes, default_kubernetes};
