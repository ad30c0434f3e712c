//! Reads the libvirt host and renders its XML.

pub mod console;
mod ffi;
mod folders;
mod libvirt;
mod observe;
pub mod xml;

pub use ffi::send_hole;
pub use folders::free_space;
pub use libvirt::{Explain, Libvirt, optional};
pub use observe::iso_name;
