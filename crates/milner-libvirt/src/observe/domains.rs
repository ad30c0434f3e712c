//! Reads the host's VMs, whoever owns them.

use milner_model::host::Domain;
use milner_model::{HostStatus, Result, VmState};
use milner_shell::in_parallel;
use virt::connect::Connect;
use virt::domain::DomainState::{Crashed, PMSuspended, Paused, Shutoff};
use virt::sys;

use crate::errors::{Explain, Virt, optional};
use crate::xml::{Element, hardware};

/// What libvirt says of a VM.
pub(super) struct Dump {
    /// Without what only its XML tells.
    domain: Domain,
    live: Option<String>,
    defined: Option<String>,
}

pub(super) fn list(connection: &Connect) -> Result<Vec<Dump>> {
    let handles = connection.list_all_domains(0).to("list the VMs")?;
    let dumps = in_parallel(&handles, |handle| optional(dump(handle)).to("read a VM"));
    dumps.into_iter().filter_map(Result::transpose).collect()
}

pub(super) fn observe(dumps: Vec<Dump>, host: &mut HostStatus) -> Result<()> {
    for dump in dumps {
        let domain = parse(dump, host)?;
        host.domains.push(domain);
    }
    host.domains.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}

fn dump(handle: &virt::domain::Domain) -> Virt<Dump> {
    let state = match handle.info()?.state.known() {
        Some(Shutoff) => VmState::Stopped,
        Some(Paused | PMSuspended | Crashed) => VmState::Paused,
        _ => VmState::Running,
    };
    let mut live = None;
    if state != VmState::Stopped {
        live = Some(handle.xml_desc(0)?);
    }
    let mut defined = None;
    if handle.is_persistent()? {
        defined = Some(handle.xml_desc(sys::VIR_DOMAIN_XML_INACTIVE)?);
    }
    let domain = Domain {
        name: handle.name()?,
        uuid: handle.uuid_string()?,
        state,
        autostart: handle.autostart()?,
        saved: handle.has_managed_save(0)?,
        owner: None,
        defined: None,
        live: None,
        plugged_into: None,
    };
    Ok(Dump {
        domain,
        live,
        defined,
    })
}

/// Where the definition and the running VM both name an owner, the definition counts.
fn parse(dump: Dump, host: &HostStatus) -> Result<Domain> {
    let cluster = &host.cluster;
    let mut domain = dump.domain;
    if let Some(xml) = dump.live {
        let live = hardware::parse(&Element::parse(&xml)?, cluster)?;
        domain.owner = live.owner_of(&domain.name);
        domain.plugged_into = live
            .tap
            .as_ref()
            .and_then(|tap| host.master_of(tap).cloned());
        domain.live = Some(live.hardware);
    }
    if let Some(xml) = dump.defined {
        let defined = hardware::parse(&Element::parse(&xml)?, cluster)?;
        domain.owner = defined.owner_of(&domain.name).or(domain.owner);
        domain.defined = Some(defined.hardware);
    }
    Ok(domain)
}
