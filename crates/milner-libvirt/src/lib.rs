//! Reads one libvirt host, and renders and edits its XML. All of milner's XML and `unsafe` is here.

mod backup_job;
pub mod console;
mod errors;
mod ffi;
mod folders;
mod guest;
mod interfaces;
mod libvirt;
mod observe;
pub mod routes;
pub mod xml;

pub use backup_job::BackupJob;
pub use errors::{DENIALS, Explain, optional, says};
pub use ffi::send_hole;
pub use folders::{free_space, spare_space};
pub use libvirt::Libvirt;
pub use observe::{iso_name, memory};
