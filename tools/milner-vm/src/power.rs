//! Starts and stops virtual machines.

use std::thread;
use std::time::{Duration, Instant};

use milner_core::{Error, Result, progress};
use milner_host::{Explain, optional};
use virt::domain::{Domain, DomainState};
use virt::error::ErrorNumber;
use virt::sys;

use crate::presence::is_on_the_network;
use crate::session::Session;

const POLL: Duration = Duration::from_millis(50);
/// A guest that was still booting has missed the first press.
const PRESS_AGAIN: Duration = Duration::from_secs(3);
/// How long Talos gets to stop its pods.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(300);
/// How long a guest gets whose kernel does not even answer.
const DEAD_GUEST_LIMIT: Duration = Duration::from_secs(15);

type Virt<T> = Result<T, virt::error::Error>;

/// A transient VM no longer exists once it is off.
fn is_on(domain: &Domain) -> Virt<bool> {
    Ok(optional(domain.is_active())?.unwrap_or(false))
}

pub fn power_off(domain: &Domain) -> Virt<()> {
    match domain.destroy() {
        Err(cause) if is_on(domain)? => Err(cause),
        _ => Ok(()),
    }
}

fn run(domain: &Domain) -> Virt<()> {
    let state = || Virt::Ok(domain.info()?.state.known());
    let outcome = match state()? {
        Some(DomainState::Shutoff) => domain.create().or_else(|cause| {
            // A saved guest names the network that it had. Without that it can only boot afresh.
            let is_stale = cause.code().is(ErrorNumber::NoNetwork) && domain.has_managed_save(0)?;
            if is_stale { domain.create_with_flags(sys::VIR_DOMAIN_START_FORCE_BOOT) } else { Err(cause) }
        }),
        Some(DomainState::Paused) => domain.resume(),
        Some(DomainState::PMSuspended) => domain.pm_wakeup(0),
        Some(DomainState::Crashed) => domain.destroy().and_then(|()| domain.create()),
        _ => Ok(()),
    };
    // libvirt finishes a start whose client was killed, so this one may have been second.
    outcome.or_else(|cause| if state()? == Some(DomainState::Running) { Ok(()) } else { Err(cause) })
}

/// Runs `work` for all nodes at once and returns each one's outcome, in order.
fn each(names: &[&str], work: impl Fn(&str) -> Result<()> + Sync) -> Vec<Result<()>> {
    thread::scope(|scope| {
        let threads: Vec<_> = names.iter().map(|name| scope.spawn(|| work(name))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}

impl Session<'_> {
    pub fn is_on(&self, name: &str) -> Result<bool> {
        self.libvirt.domain(name)?.map_or(Ok(false), |domain| is_on(&domain).to(format!("read the VM {name}")))
    }

    pub fn start(&self, names: &[&str]) -> Vec<Result<()>> {
        each(names, |name| {
            self.libvirt
                .connection
                .lookup_domain_by_name(name)
                .and_then(|domain| run(&domain))
                .to(format!("start {name}"))
        })
    }

    /// A saved guest would wake up to disks that had changed under it, so it is shut down properly first.
    pub fn drop_saved_state(&self, name: &str) -> Result<()> {
        let saved = self.libvirt.domain(name)?.map(|domain| domain.has_managed_save(0)).transpose();
        if saved.to(format!("read the VM {name}"))? == Some(true) {
            self.start(&[name]).into_iter().chain(self.shut_down(&[name])).collect::<Result<()>>()?;
        }
        Ok(())
    }

    /// Presses the power button and waits. Only a guest that ignores it has its power cut.
    pub fn shut_down(&self, names: &[&str]) -> Vec<Result<()>> {
        self.shut_down_or_fail(names, true)
    }

    /// The same, but without `force` a guest that ignores the button is an error, and stays on.
    pub fn shut_down_or_fail(&self, names: &[&str], force: bool) -> Vec<Result<()>> {
        each(names, |name| {
            let Some(domain) = self.libvirt.domain(name)? else {
                return Ok(());
            };
            let action = format!("shut down {name}");
            if !is_on(&domain).to(&action)? {
                return Ok(());
            }
            progress::say(format!("{name}: shutting down"));
            // A paused guest cannot hear the button. If it cannot run either, the limit below ends it.
            let _ = run(&domain);

            let plugged_in = self.host.own_domain(name).is_some_and(|domain| domain.plugged_into.is_some());
            let is_dead = plugged_in && !self.host.address_of(name).is_some_and(is_on_the_network);
            let limit = self.input.timeout.min(if is_dead { DEAD_GUEST_LIMIT } else { SHUTDOWN_LIMIT });
            let (began, mut next_press) = (Instant::now(), Duration::ZERO);
            while is_on(&domain).to(&action)? {
                if began.elapsed() > limit {
                    let ignored = format!("{name} ignored the power button for {}s", limit.as_secs());
                    if !force {
                        let hint = "`just stop` waits for it again, and `just stop --force` cuts its power";
                        return Err(Error::failed("will-not-stop", ignored, hint));
                    }
                    progress::warn(format!("{ignored}, so its power is cut"));
                    return power_off(&domain).to(&action);
                }
                if began.elapsed() >= next_press {
                    // It fails if the guest has just gone off, which the loop then sees.
                    let _ = domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN);
                    next_press += PRESS_AGAIN;
                }
                thread::sleep(POLL);
            }
            Ok(())
        })
    }
}
