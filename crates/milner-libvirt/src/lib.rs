//! Reads the libvirt hosts, and renders and edits their XML. All of milner's XML and `unsafe` is here.

mod backup_job;
pub mod console;
mod errors;
mod ffi;
mod folders;
mod guest;
mod hosts;
mod libvirt;
mod link;
mod observe;
pub mod routes;
mod system;
pub mod xml;

pub use backup_job::BackupJob;
pub use errors::{DENIALS, Explain, optional, says};
pub use ffi::send_hole;
pub use hosts::Hosts;
pub use libvirt::Libvirt;
pub use observe::iso_name;
pub use system::{Space, System};
