//! Talos secrets, credentials and machine configs. Nothing here uses the network.

pub mod adopt;
pub mod components;
mod config;
mod conflicts;
pub mod credentials;
mod dated;
mod diff;
mod error;
mod fields;
mod generate;
mod lasting;
mod newer;
mod patch;
mod patches;
mod pki;
mod refusal;
mod render;
mod renderer;
pub mod secret_values;
mod secrets;
mod tailscale;
mod trial;
mod yaml;

pub use config::MachineConfig;
pub use conflicts::ETCD_SUBNETS;
pub use credentials::{
    KUBECONFIG_FILE, TALOSCONFIG_FILE, kubeconfig, kubeconfig_is_current, talosconfig,
    talosconfig_is_current, write_kubeconfig, write_talosconfig,
};
pub use diff::diff;
pub use pki::Identity;
pub use render::render;
pub use renderer::Renderer;
pub use secrets::{SECRETS_FILE, Secrets};
