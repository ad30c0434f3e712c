//! Defines, reconnects and undefines virtual machines.

use milner_core::{Error, Node, Result, Size, names};
use milner_host::Explain;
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
        let domain = self.define_as(&node.name, &domains::hardware(&self.doc, &self.host, node))?;
        domain.set_autostart(true).to(format!("make {} autostart", node.name))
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
            let Some(mac) = self.host.own_domain(name).and_then(|domain| domain.live.as_ref()?.mac) else {
                return Ok(());
            };
            if !detour.is_active()? {
                detour.create()?;
            }
            let domain = self.libvirt.connection.lookup_domain_by_name(name)?;
            let plug = |link| domain.update_device_flags(&xml::interface(mac, link), sys::VIR_DOMAIN_AFFECT_LIVE);
            plug(Link::Bridge(&detour.bridge_name()?)).and_then(|()| plug(Link::Network(wanted)))
        };
        let outcome = names.iter().try_for_each(|name| reconnect(name).to(format!("reconnect {name} to {wanted}")));
        // An interrupted run may have left it running, too.
        let stopped = detour.is_active().and_then(|active| if active { detour.destroy() } else { Ok(()) });
        outcome.and(stopped.to("stop the record's network"))
    }

    /// Undefines a VM that is off, and keeps the NVRAM, which holds Talos's boot choice.
    pub fn undefine_keeping_nvram(&self, name: &str) -> Result<()> {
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
