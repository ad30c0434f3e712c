//! A close look at one VM: the parts of it that explain why a guest does not come up.

use std::path::PathBuf;

use crate::Arch;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Power {
    #[default]
    Running,
    Absent,
    Stopped,
    Paused,
    Crashed,
    /// QEMU pauses a guest whose write finds no space.
    DiskFull,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Card {
    #[default]
    Plugged,
    Missing,
    LinkDown,
    /// Its tap is on no bridge, as after a restart of the network.
    Unplugged,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cdrom {
    pub bus: String,
    /// The model of its controller, on a SCSI bus.
    pub controller: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuestVm {
    pub power: Power,
    /// Changes at each power-on.
    pub id: Option<u32>,
    pub arch: Option<Arch>,
    pub kvm: bool,
    /// The first to boot, of those that hold an ISO.
    pub cdrom: Option<Cdrom>,
    pub boots_cdrom_first: bool,
    pub card: Card,
    pub has_lease: bool,
    /// Where libvirt logs the serial console, if it empties that log at each power-on.
    pub log: Option<PathBuf>,
}
