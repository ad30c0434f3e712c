//! Defines, reconnects and undefines virtual machines.

use std::path::Path;

use milner_libvirt::Explain;
use milner_libvirt::xml::adopted;
use milner_libvirt::xml::by_hand::ByHand;
use milner_libvirt::xml::domain::{self as xml, Link};
use milner_model::host::{Hardware, Pool};
use milner_model::{Node, Result, Size, names};
use milner_plan::{domains, safekeeping};
use virt::domain::Domain;
use virt::network::Network;
use virt::sys;

use crate::power::power_off;
use crate::session::Session;

const DEFINITION: u32 = sys::VIR_DOMAIN_XML_INACTIVE | sys::VIR_DOMAIN_XML_SECURE;
const UNDEFINE: u32 = sys::VIR_DOMAIN_UNDEFINE_NVRAM
    | sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;

impl Session {
    pub fn wanted_hardware(&self, node: &Node) -> Hardware {
        domains::hardware(self.doc.scope(), &self.host, node)
    }

    /// A running VM changes at its next start.
    pub fn define(&self, node: &Node, wanted: &Hardware) -> Result<()> {
        let name = &node.name;
        let cluster = &self.host.cluster;
        let action = format!("define the VM {name}");
        let xml = if let Some(domain) = self.libvirt.domain(name)? {
            let uuid = domain.uuid_string().to(&action)?;
            let current = domain.xml_desc(DEFINITION).to(&action)?;
            if let Some(hardware) = self.adopted_hardware(name) {
                adopted::domain(cluster, name, &current, hardware, wanted)?
            } else {
                let by_hand = ByHand::of(&current, |path| self.is_copy_of_a_disk(path, wanted))?;
                xml::render(cluster, name, Some(&uuid), wanted, &by_hand)
            }
        } else {
            let uuid = safekeeping::uuids(&self.host).remove(name);
            xml::render(cluster, name, uuid.as_deref(), wanted, &ByHand::default())
        };
        let domain = self
            .libvirt
            .connection
            .define_domain_xml(&xml)
            .to(&action)?;
        domain
            .set_autostart(true)
            .to(format!("make {name} autostart"))
    }

    /// An adopted VM may name its drives by their pool, and would find another's files under that name.
    pub fn name_drives_by_path(&self, pool: &Pool) -> Result<()> {
        for vm in self.host.own_domains() {
            if !vm.is_adopted() || vm.defined.is_none() {
                continue;
            }
            let action = format!("define the VM {}", vm.name);
            let domain = self.existing_domain(&vm.name).to(&action)?;
            let current = domain.xml_desc(DEFINITION).to(&action)?;
            if let Some(xml) = adopted::without_pool(&current, &pool.name, &pool.folder)? {
                self.libvirt
                    .connection
                    .define_domain_xml(&xml)
                    .to(&action)?;
            }
        }
        Ok(())
    }

    /// Whether this is one of a VM's disks, where it is or where it was before a move.
    fn is_copy_of_a_disk(&self, path: &Path, hardware: &Hardware) -> bool {
        let mut disks = hardware.disks.iter();
        let mut recorded = self.host.record.files();
        disks.any(|disk| disk.path.file_name() == path.file_name())
            && recorded.any(|(file, _)| file.path() == path)
    }

    /// The definition of a VM that milner did not make.
    fn adopted_hardware(&self, name: &str) -> Option<&Hardware> {
        let domain = self.host.own_domain(name)?;
        let hardware = domain.defined.as_ref().or(domain.live.as_ref())?;
        hardware.adopted.then_some(hardware)
    }

    /// Puts the wanted ISO, or none, in a running VM's CD-ROM. An installed node never reads it.
    pub fn swap_iso(&self, node: &Node) -> Result<()> {
        let wanted = self.wanted_hardware(node);
        if let Some(domain) = self.libvirt.domain(&node.name)?
            && let Some(live) = self.host.running(&node.name)
            && domains::swaps_iso(live, &wanted)
        {
            let flags = sys::VIR_DOMAIN_DEVICE_MODIFY_LIVE | sys::VIR_DOMAIN_DEVICE_MODIFY_FORCE;
            domain
                .update_device_flags(&xml::cdrom(wanted.iso.as_deref()), flags)
                .to(format!("change the ISO of {}", node.name))?;
        }
        Ok(())
    }

    /// Puts running guests' taps back on the bridge.
    ///
    /// libvirt moves a tap only when the name of its bridge changes, so each goes by way of another.
    /// The record's network has one, and runs just for this.
    pub fn reconnect(&self, nodes: &[&str]) -> Result<()> {
        let record_network = names::record_network(&self.host.cluster);
        let Some(detour) = self.libvirt.network(&record_network)? else {
            return Ok(());
        };
        let outcome = nodes.iter().try_for_each(|name| self.replug(name, &detour));
        // An interrupted run may have left it running, too.
        let stopped = match detour.is_active() {
            Ok(true) => detour.destroy(),
            other => other.map(drop),
        };
        outcome.and(stopped.to("stop the record's network"))
    }

    fn replug(&self, name: &str, detour: &Network) -> Result<()> {
        let wanted = &self.doc.spec.network.name;
        let action = format!("reconnect {name} to {wanted}");
        if !detour.is_active().to(&action)? {
            detour.create().to(&action)?;
        }
        let domain = self.existing_domain(name).to(&action)?;
        let live = domain.xml_desc(0).to(&action)?;
        let bridge = detour.bridge_name().to(&action)?;
        for link in [Link::Bridge(&bridge), Link::Network(wanted)] {
            let card = xml::replugged(&live, link)?;
            domain
                .update_device_flags(&card, sys::VIR_DOMAIN_AFFECT_LIVE)
                .to(&action)?;
        }
        Ok(())
    }

    /// Removes a VM with its NVRAM, also where the VM was undefined by hand and left that behind.
    pub fn remove_domain(&self, name: &str) -> Result<()> {
        let mut domains = self.host.domains.iter();
        if domains.any(|domain| domain.name == name && !self.host.owns(&domain.owner)) {
            return Ok(());
        }
        let action = format!("remove the VM {name}");
        if let Some(domain) = self.libvirt.domain(name)? {
            power_off(&domain).to(&action)?;
        }
        // A transient VM went with its power.
        let domain = match self.libvirt.domain(name)? {
            Some(domain) => domain,
            None => self.define_placeholder(name).to(&action)?,
        };
        domain.undefine_flags(UNDEFINE).to(&action)
    }

    /// A VM that exists only so that libvirt deletes the NVRAM of its name.
    fn define_placeholder(&self, name: &str) -> Result<Domain, virt::error::Error> {
        let mut files = self.host.record.files();
        let installed =
            files.find_map(|(file, entry)| entry.installed.filter(|_| file.node() == Some(name)));
        let arch = match installed {
            Some(installed) => installed.arch,
            None => self.doc.scope().host.arch,
        };
        let hardware = Hardware {
            arch: Some(arch),
            memory: Size::mib(512),
            vcpus: 1,
            ..Hardware::default()
        };
        let xml = xml::render(
            &self.host.cluster,
            name,
            None,
            &hardware,
            &ByHand::default(),
        );
        self.libvirt.connection.define_domain_xml(&xml)
    }
}
