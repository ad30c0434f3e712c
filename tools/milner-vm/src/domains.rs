//! Defines, reconnects and undefines virtual machines.

use std::path::Path;

use milner_core::{Error, Node, Result, Size, names};
use milner_host::Explain;
use milner_host::xml::adopted;
use milner_host::xml::by_hand::ByHand;
use milner_host::xml::domain::{self as xml, Link};
use milner_plan::host::Hardware;
use milner_plan::{domains, safekeeping};
use virt::domain::Domain;
use virt::sys;

use crate::power::power_off;
use crate::session::Session;

const UNDEFINE: u32 = sys::VIR_DOMAIN_UNDEFINE_NVRAM
    | sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;

impl Session<'_> {
    /// Defines the VM on its disks where they are now. A running one changes at its next start.
    pub fn define(&self, node: &Node) -> Result<()> {
        let (name, wanted) = (&node.name, domains::hardware(&self.doc, &self.host, node));
        let (cluster, action) = (&self.host.cluster, format!("define the VM {name}"));
        let flags = sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE;
        let read = |domain: Domain| Ok((domain.uuid_string()?, domain.xml_desc(flags)?));
        let xml = match (self.libvirt.domain(name)?.map(read).transpose().to(&action)?, self.adopted(name)) {
            (Some((_, own)), Some(now)) => adopted::domain(cluster, name, &own, now, &wanted)?,
            (Some((uuid, own)), None) => {
                let by_hand = ByHand::of(&own, |path| self.is_copy_of_a_disk(path, &wanted))?;
                xml::render(cluster, name, Some(&uuid), &wanted, &by_hand)
            }
            (None, _) => {
                let uuid = safekeeping::uuids(&self.host).remove(name);
                xml::render(cluster, name, uuid.as_deref(), &wanted, &ByHand::default())
            }
        };
        let domain = self.libvirt.connection.define_domain_xml(&xml).to(&action)?;
        domain.set_autostart(true).to(format!("make {name} autostart"))
    }

    /// Whether this is one of a VM's disks, where it is or where it was before a move.
    fn is_copy_of_a_disk(&self, path: &Path, hardware: &Hardware) -> bool {
        hardware.disks.iter().any(|disk| disk.path.file_name() == path.file_name())
            && self.host.record.files().any(|(file, _)| file.path() == path)
    }

    /// The definition of a VM that milner did not make.
    fn adopted(&self, name: &str) -> Option<&Hardware> {
        let domain = self.host.own_domain(name)?;
        domain.defined.as_ref().or(domain.live.as_ref()).filter(|it| it.adopted)
    }

    /// Puts the wanted ISO, or none, in a running VM's CD-ROM. An installed node never reads it.
    pub fn swap_iso(&self, node: &Node) -> Result<()> {
        let wanted = domains::hardware(&self.doc, &self.host, node);
        let swaps = self.host.running(&node.name).is_some_and(|live| domains::swaps_iso(live, &wanted));
        let Some(domain) = self.libvirt.domain(&node.name)?.filter(|_| swaps) else {
            return Ok(());
        };
        let flags = sys::VIR_DOMAIN_DEVICE_MODIFY_LIVE | sys::VIR_DOMAIN_DEVICE_MODIFY_FORCE;
        domain
            .update_device_flags(&xml::cdrom(wanted.iso.as_deref()), flags)
            .to(format!("change the ISO of {}", node.name))
    }

    /// Puts running guests' taps back on the bridge.
    ///
    /// libvirt moves a tap only when the name of its bridge changes, so each goes by way of another.
    /// The record's network has one, and runs just for this.
    pub fn reconnect(&self, names: &[&str]) -> Result<()> {
        let (cluster, wanted) = (&self.host.cluster, &self.doc.network.name);
        let Some(detour) = self.libvirt.network(&names::record_network(cluster))? else {
            return Ok(());
        };
        let reconnect = |name: &&str| {
            let action = format!("reconnect {name} to {wanted}");
            if !detour.is_active().to(&action)? {
                detour.create().to(&action)?;
            }
            let domain = self.libvirt.connection.lookup_domain_by_name(name).to(&action)?;
            let live = domain.xml_desc(0).to(&action)?;
            let plug = |link| {
                domain.update_device_flags(&xml::replugged(&live, link)?, sys::VIR_DOMAIN_AFFECT_LIVE).to(&action)
            };
            plug(Link::Bridge(&detour.bridge_name().to(&action)?)).and_then(|()| plug(Link::Network(wanted)))
        };
        let outcome = names.iter().try_for_each(reconnect);
        // An interrupted run may have left it running, too.
        let stopped = detour.is_active().and_then(|active| if active { detour.destroy() } else { Ok(()) });
        outcome.and(stopped.to("stop the record's network"))
    }

    /// Removes a VM with its NVRAM, also where the VM was undefined by hand and left that behind.
    pub fn remove_domain(&self, name: &str) -> Result<(), Error> {
        if self.host.domains.iter().any(|domain| domain.name == name && !self.host.owns(&domain.owner)) {
            return Ok(());
        }
        let action = format!("remove the VM {name}");
        self.libvirt.domain(name)?.map(|domain| power_off(&domain)).transpose().to(&action)?;
        let domain = match self.libvirt.domain(name)? {
            Some(domain) => domain,
            None => {
                let disks = self.host.record.files().filter(|(file, _)| file.node() == Some(name));
                let arch = disks
                    .filter_map(|(_, entry)| entry.installed)
                    .map(|it| it.arch)
                    .next()
                    .unwrap_or(self.doc.host.arch);
                let hardware = Hardware { arch: Some(arch), memory: Size::mib(512), vcpus: 1, ..Hardware::default() };
                let xml = xml::render(&self.host.cluster, name, None, &hardware, &ByHand::default());
                self.libvirt.connection.define_domain_xml(&xml).to(&action)?
            }
        };
        domain.undefine_flags(UNDEFINE).to(&action)
    }
}
