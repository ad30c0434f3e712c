//! Defines, reconnects and undefines virtual machines.

use milner_core::{Error, Node, Result, Size, names};
use milner_host::Explain;
use milner_host::xml::adopted;
use milner_host::xml::domain::{self as xml, Link};
use milner_plan::domains;
use milner_plan::host::Hardware;
use virt::domain::Domain;
use virt::sys;

use crate::power::power_off;
use crate::session::Session;

const UNDEFINE: u32 = sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;

impl Session<'_> {
    fn define_as(&self, name: &str, hardware: &Hardware) -> Result<Domain> {
        let uuid = self
            .libvirt
            .domain(name)?
            .map(|domain| domain.uuid_string().to(format!("read the VM {name}")))
            .transpose()?;
        let xml = xml::render(&self.host.cluster, name, uuid.as_deref(), hardware);
        self.libvirt.connection.define_domain_xml(&xml).to(format!("define the VM {name}"))
    }

    /// Defines the VM on its disks where they are now. A running one changes at its next start.
    pub fn define(&self, node: &Node) -> Result<()> {
        let (name, wanted) = (&node.name, domains::hardware(&self.doc, &self.host, node));
        let domain = match self.adopted(name) {
            Some(now) => self.edit(name, now, &wanted)?,
            None => self.define_as(name, &wanted)?,
        };
        domain.set_autostart(true).to(format!("make {name} autostart"))
    }

    /// The definition of a VM that milner did not make.
    fn adopted(&self, name: &str) -> Option<&Hardware> {
        let domain = self.host.own_domain(name)?;
        domain.defined.as_ref().or(domain.live.as_ref()).filter(|it| it.adopted)
    }

    fn edit(&self, name: &str, from: &Hardware, to: &Hardware) -> Result<Domain> {
        let (connection, action) = (&self.libvirt.connection, format!("define the VM {name}"));
        let flags = sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE;
        let own = connection.lookup_domain_by_name(name).and_then(|domain| domain.xml_desc(flags)).to(&action)?;
        connection.define_domain_xml(&adopted::domain(&self.host.cluster, name, &own, from, to)?).to(&action)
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

    /// Undefines a VM that is off, and keeps the NVRAM, which holds Talos's boot choice.
    pub fn undefine_keeping_nvram(&self, name: &str) -> Result<()> {
        // Only its definition knows how an adopted VM boots.
        if self.adopted(name).is_some() {
            return Ok(());
        }
        let undefine = |domain: Domain| domain.undefine_flags(UNDEFINE | sys::VIR_DOMAIN_UNDEFINE_KEEP_NVRAM);
        self.libvirt.domain(name)?.map(undefine).transpose().map(drop).to(format!("undefine {name}"))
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
                self.define_as(
                    name,
                    &Hardware { arch: Some(arch), memory: Size::mib(512), vcpus: 1, ..Hardware::default() },
                )?
            }
        };
        domain.undefine_flags(UNDEFINE | sys::VIR_DOMAIN_UNDEFINE_NVRAM).to(&action)
    }
}
