//! The devices that someone has attached to a VM that milner made. They are not milner's, so every
//! definition keeps them.

use std::path::Path;

use milner_model::Result;

use super::devices::{self, source_of};
use super::element::Element;

/// What a new definition takes over from the one before it.
#[derive(Default)]
pub struct ByHand {
    pub(super) devices: Vec<Element>,
    /// The PCI controllers, which their addresses refer to.
    pub(super) buses: Vec<Element>,
    /// A shared folder needs it.
    pub(super) memory_backing: Option<Element>,
}

impl ByHand {
    /// `is_own` knows the node's own disks, which a changed serial does not make someone else's.
    pub fn of(definition: &str, is_own: impl Fn(&Path) -> bool) -> Result<Self> {
        let root = Element::parse(definition)?;
        let mut all = devices::of(&root).clone();
        let mut kept = Vec::new();
        for mut device in devices::take_attached(&mut all) {
            if !source_of(&device).is_some_and(|path| is_own(&path)) {
                // The system disk and the ISO have the first places in the boot order.
                device.remove("boot");
                kept.push(device);
            }
        }
        let buses = all.all("controller").filter(|bus| bus.is("type", "pci"));
        Ok(Self {
            devices: kept,
            buses: buses.cloned().collect(),
            memory_backing: root.at("memoryBacking").cloned(),
        })
    }
}
