//! A look at one VM that is cheap enough to take several times a second.

use milner_model::guest::{Card, GuestVm, Power};
use milner_model::{Node, Result, Scope};
use virt::domain::{
    Domain, DomainPausedReason as Paused, DomainShutoffReason as Shutoff,
    DomainStateReason as State,
};
use virt::enumutil::Enum;
use virt::sys;

use crate::errors::{Explain, Virt, optional};
use crate::libvirt::Libvirt;
use crate::xml::{self, Element};

impl Libvirt {
    /// A VM of this name that is not the cluster's counts as absent.
    pub fn look_at_vm(&self, scope: Scope, node: &Node) -> Result<GuestVm> {
        let cluster = &scope.spec.cluster.name;
        let absent = GuestVm {
            power: Power::Absent,
            ..GuestVm::default()
        };
        let read = || -> Virt<_> {
            let domain = self.connection.lookup_domain_by_name(&node.name)?;
            Ok((power(&domain)?, domain.xml_desc(0)?, domain))
        };
        let Some(((power, id), text, domain)) =
            optional(read()).to(format!("read the VM {}", node.name))?
        else {
            return Ok(absent);
        };
        let root = Element::parse(&text)?;
        let parsed = xml::hardware::parse(&root, cluster)?;
        if parsed.owner.as_ref() != Some(cluster) {
            return Ok(absent);
        }
        let mut vm = GuestVm {
            power,
            id,
            arch: parsed.hardware.arch,
            kvm: parsed.hardware.kvm,
            has_lease: has_lease(&domain, node),
            ..xml::guest::parse(&root)
        };
        if vm.card == Card::Plugged
            && !self
                .system
                .is_on_a_bridge(&parsed.tap.unwrap_or_default())?
        {
            vm.card = Card::Unplugged;
        }
        Ok(vm)
    }
}

fn has_lease(domain: &Domain, node: &Node) -> bool {
    let cards = domain.interface_addresses(sys::VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE, 0);
    let mut leases = cards.iter().flatten().flat_map(|card| &card.addrs);
    leases.any(|lease| lease.addr == node.ip.to_string())
}

/// With the id of its power-on. One that is starting has none yet, since its log may still be that
/// of the last.
fn power(domain: &Domain) -> Virt<(Power, Option<u32>)> {
    // The call for the reason hides its own failure.
    domain.info()?;
    let Enum::Known(state) = domain.state()?.1 else {
        return Ok((Power::Running, domain.id()));
    };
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
            Some(
                Paused::StartingUp
                | Paused::ShuttingDown
                | Paused::Snapshot
                | Paused::Dump
                | Paused::Save,
            ) => Power::Running,
            _ => Power::Paused,
        },
        _ => Power::Running,
    };
    Ok((power, domain.id().filter(|_| !is_starting)))
}
