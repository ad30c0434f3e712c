//! Turns virtual machines on, and cuts their power.

use milner_libvirt::{Explain, optional};
use milner_model::Result;
use milner_shell::in_parallel;
use virt::domain::{Domain, DomainState};
use virt::error::ErrorNumber;
use virt::sys;

use crate::session::Session;

pub type VirtResult<T> = Result<T, virt::error::Error>;

impl Session {
    pub fn existing_domain(&self, name: &str) -> VirtResult<Domain> {
        self.libvirt.connection.lookup_domain_by_name(name)
    }

    pub fn is_on(&self, name: &str) -> Result<bool> {
        match self.libvirt.domain(name)? {
            Some(domain) => is_on(&domain).to(format!("read the VM {name}")),
            None => Ok(false),
        }
    }

    pub fn power_on(&self, name: &str) -> Result<()> {
        let action = format!("start {name}");
        power_on(&self.existing_domain(name).to(&action)?).to(&action)
    }

    pub fn power_on_all(&self, names: &[&str]) -> Vec<Result<()>> {
        in_parallel(names, |name| self.power_on(name))
    }
}

/// A transient VM no longer exists once it is off.
pub fn is_on(domain: &Domain) -> VirtResult<bool> {
    Ok(optional(domain.is_active())?.unwrap_or(false))
}

pub fn power_off(domain: &Domain) -> VirtResult<()> {
    match domain.destroy() {
        Err(cause) if is_on(domain)? => Err(cause),
        _ => Ok(()),
    }
}

/// Makes a VM run, from whatever state it is in.
pub fn power_on(domain: &Domain) -> VirtResult<()> {
    let outcome = match domain.info()?.state.known() {
        Some(DomainState::Shutoff) => boot(domain),
        Some(DomainState::Paused) => domain.resume(),
        Some(DomainState::PMSuspended) => domain.pm_wakeup(0),
        Some(DomainState::Crashed) => domain.destroy().and_then(|()| domain.create()),
        _ => Ok(()),
    };
    // libvirt finishes a start whose client was killed, so this one may have been second.
    if outcome.is_err() && domain.info()?.state.known() == Some(DomainState::Running) {
        return Ok(());
    }
    outcome
}

fn boot(domain: &Domain) -> VirtResult<()> {
    match domain.create() {
        // A saved guest names the network that it had. Without that it can only boot afresh.
        Err(cause) if cause.code().is(ErrorNumber::NoNetwork) && domain.has_managed_save(0)? => {
            domain.create_with_flags(sys::VIR_DOMAIN_START_FORCE_BOOT)
        }
        outcome => outcome,
    }
}
