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
use crate::talos::Answer;

const POLL: Duration = Duration::from_millis(50);
/// A guest that was still booting has missed the first press.
const PRESS_AGAIN: Duration = Duration::from_secs(3);
/// How long Talos gets to stop its pods.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(300);
/// A guest that has neither answered nor written for this long is dead.
const DEAD_AFTER: Duration = Duration::from_secs(15);

/// When a guest that does not shut down has its power cut. Otherwise that is an error, and it stays on.
#[derive(Clone, Copy, PartialEq)]
pub enum Cut {
    Never,
    /// Also where Talos has no config, and so no disk in use.
    IfDead,
    Always,
}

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
            self.start(&[name]).into_iter().chain(self.shut_down(&[name], Cut::IfDead)).collect::<Result<()>>()?;
        }
        Ok(())
    }

    /// Presses the power button, asks Talos where that has no effect, and waits.
    pub fn shut_down(&self, names: &[&str], cut: Cut) -> Vec<Result<()>> {
        each(names, |name| {
            let action = format!("shut down {name}");
            let Some(domain) = self.libvirt.domain(name)? else {
                return Ok(());
            };
            let (why, may_cut) = match self.await_power_off(name, &domain, cut).to(&action)? {
                Outcome::Off => return Ok(()),
                Outcome::Dead => (format!("{name} neither answers nor writes to its disks"), cut != Cut::Never),
                Outcome::Alive(waited) => (
                    format!("{name} has not shut down in {}s, and may still be writing", waited.as_secs()),
                    cut == Cut::Always || (cut == Cut::IfDead && self.answer_of(name) == Answer::Maintenance),
                ),
            };
            if !may_cut {
                let hint = format!(
                    "`just console {name} --log` shows what holds it; the same command waits for it again, and \
                     `just stop --force --node {name}` cuts its power"
                );
                return Err(Error::failed("will-not-stop", why, hint));
            }
            progress::warn(format!("{why}, so its power is cut"));
            power_off(&domain).to(&action)
        })
    }

    fn await_power_off(&self, name: &str, domain: &Domain, cut: Cut) -> Virt<Outcome> {
        if !is_on(domain)? {
            return Ok(Outcome::Off);
        }
        progress::say(format!("{name}: shutting down"));
        // A paused guest cannot hear the button. One that cannot run either shows as dead.
        let _ = run(domain);

        let limit = self.input.timeout.min(SHUTDOWN_LIMIT);
        // Off the bridge, a guest that is well cannot answer either.
        let is_plugged_in = self.host.own_domain(name).is_some_and(|domain| domain.plugged_into.is_some());
        let address = self.host.address_of(name).filter(|_| is_plugged_in);
        // No disk's name stands for all of them.
        let writes = || domain.block_stats("").ok().map(|stats| stats.wr_req);
        let began = Instant::now();
        let (mut written, mut last_sign_of_life) = (writes(), began);
        loop {
            // It fails if the guest has just gone off, which is seen next.
            let _ = domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN);
            if goes_off_within(domain, PRESS_AGAIN.min(limit / 2))? {
                return Ok(Outcome::Off);
            }
            let answers = address.is_some_and(is_on_the_network);
            let is_alive = std::mem::replace(&mut written, writes()) != written || answers;
            if is_alive {
                last_sign_of_life = Instant::now();
            }
            let is_overdue = began.elapsed() > limit;
            if last_sign_of_life.elapsed() > DEAD_AFTER && (is_plugged_in || is_overdue) {
                return Ok(Outcome::Dead);
            }
            if is_overdue && (is_alive || cut != Cut::IfDead) && is_on(domain)? {
                return Ok(Outcome::Alive(limit));
            }
            if answers {
                self.ask_to_shut_down(name);
            }
        }
    }
}

enum Outcome {
    Off,
    Dead,
    /// After this long.
    Alive(Duration),
}

fn goes_off_within(domain: &Domain, time: Duration) -> Virt<bool> {
    let began = Instant::now();
    while is_on(domain)? {
        if began.elapsed() > time {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}
