//! A look at one VM that is cheap enough to take several times a second.

use milner_core::{Document, Node, Result};
use milner_ladder::Vm;
use milner_ladder::vm::{Card, Cdrom, LogFile, Power};
use virt::domain::{Domain, DomainPausedReason as Paused, DomainShutoffReason as Shutoff, DomainStateReason as State};
use virt::enumutil::Enum;
use virt::sys;

use super::Virt;
use crate::{Explain, Libvirt, folders, optional, xml};

type Element<'a, 'input> = roxmltree::Node<'a, 'input>;

/// With the id of its power-on. One that is starting has none yet, since its log may still be that of the last.
fn power(domain: &Domain) -> Virt<(Power, Option<u32>)> {
    // The call for the reason hides its own failure.
    domain.info()?;
    let Enum::Known(state) = domain.state()?.1 else { return Ok((Power::Running, domain.id())) };
    let is_starting = matches!(state, State::Paused(why) if why.is(Paused::StartingUp));
    let power = match state {
        State::Shutoff(why) if why.is(Shutoff::Crashed) => Power::Crashed,
        State::Shutoff(_) => Power::Stopped,
        State::Crashed(_) => Power::Crashed,
        State::PMSuspended(_) => Power::Paused,
        State::Paused(why) => match why.known() {
            Some(Paused::IOError) => Power::DiskFull,
            Some(Paused::Crashed) => Power::Crashed,
            // These end by themselves.
            Some(Paused::StartingUp | Paused::ShuttingDown | Paused::Snapshot | Paused::Dump | Paused::Save) => {
                Power::Running
            }
            _ => Power::Paused,
        },
        _ => Power::Running,
    };
    Ok((power, domain.id().filter(|_| !is_starting)))
}

fn of<'a>(element: Element<'a, '_>, child: &str, attribute: &str) -> Option<&'a str> {
    element.children().find(|it| it.has_tag_name(child))?.attribute(attribute)
}

/// The parts of a definition that explain why a guest does not come up.
fn devices(xml: &roxmltree::Document) -> Vm {
    let all = |tag: &'static str| xml.descendants().filter(move |it| it.has_tag_name(tag));
    let drives = |kind: &'static str| all("disk").filter(move |it| it.attribute("device") == Some(kind));
    let order = |drive: Element| of(drive, "boot", "order")?.parse::<u32>().ok();
    let is_loaded = |drive: &Element| {
        drive.children().any(|it| it.has_tag_name("source") && it.attributes().any(|it| it.name() != "index"))
    };
    let first = |kind| drives(kind).filter(is_loaded).min_by_key(|drive| order(*drive).unwrap_or(u32::MAX));
    let cdrom = first("cdrom").map(|drive| {
        let (bus, index) = (of(drive, "target", "bus").unwrap_or_default(), of(drive, "address", "controller"));
        let serves =
            |it: &Element| bus == "scsi" && it.attribute("type") == Some(bus) && it.attribute("index") == index;
        Cdrom {
            bus: bus.into(),
            controller: all("controller").find(serves).and_then(|it| it.attribute("model")).map(Into::into),
        }
    });
    let boots_cdrom_first = match (first("cdrom").and_then(order), first("disk").and_then(order)) {
        (Some(cdrom), disk) => disk.is_none_or(|disk| cdrom < disk),
        (None, _) => all("boot").find_map(|it| it.attribute("dev")) == Some("cdrom"),
    };
    let card = match all("interface").next() {
        None => Card::Missing,
        Some(card) if of(card, "link", "state") == Some("down") => Card::LinkDown,
        Some(_) => Card::Plugged,
    };
    let log = all("serial").find_map(|port| {
        Some(LogFile { path: of(port, "log", "file")?.into(), appends: of(port, "log", "append") == Some("on") })
    });
    Vm { cdrom, boots_cdrom_first, card, log, ..Vm::default() }
}

impl Libvirt {
    /// A VM of this name that is not the cluster's counts as absent.
    pub fn look_at_vm(&self, doc: &Document, node: &Node) -> Result<Vm> {
        let (name, absent) = (&node.name, Vm { power: Power::Absent, ..Vm::default() });
        let read = || -> Virt<_> {
            let domain = self.connection.lookup_domain_by_name(name)?;
            Ok((power(&domain)?, domain.xml_desc(0)?, domain))
        };
        let Some(((power, id), text, domain)) = optional(read()).to(format!("read the VM {name}"))? else {
            return Ok(absent);
        };
        let parsed = xml::domain::parse(&text, &doc.cluster.name)?;
        let Some(tree) =
            roxmltree::Document::parse(&text).ok().filter(|_| parsed.owner.as_ref() == Some(&doc.cluster.name))
        else {
            return Ok(absent);
        };
        let (vm, ip) = (devices(&tree), node.ip.to_string());
        let leases = domain.interface_addresses(sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE, 0).unwrap_or_default();
        let is_unplugged = vm.card == Card::Plugged && parsed.tap.as_deref().and_then(folders::bridge_of).is_none();
        Ok(Vm {
            power,
            id,
            arch: parsed.hardware.arch,
            kvm: parsed.hardware.kvm,
            card: if is_unplugged { Card::Unplugged } else { vm.card },
            has_lease: leases.iter().flat_map(|card| &card.addrs).any(|lease| lease.addr == ip),
            ..vm
        })
    }
}
