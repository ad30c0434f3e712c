//! libvirt's XML, with one module for each kind of object that is written or read.
//!
//! What milner makes is always rendered from the spec, since a dump cannot be defined again. Only
//! what it has [`adopted`] is edited.

pub mod adopted;
pub(crate) mod backup;
pub mod by_hand;
pub(crate) mod capabilities;
mod devices;
pub mod domain;
mod edited;
mod element;
pub(crate) mod guest;
pub(crate) mod hardware;
mod metadata;
pub mod network;
pub(crate) mod record;
pub mod storage;
#[cfg(test)]
mod tests;

pub(crate) use element::Element;
pub use metadata::NAMESPACE;
