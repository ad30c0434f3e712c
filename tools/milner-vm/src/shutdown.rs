//! Shuts guests down: presses the power button, asks Talos where that has no effect, and waits.

use std::thread;
use std::time::{Duration, Instant};

use milner_cli::progress;
use milner_libvirt::Explain;
use milner_model::{Code, Error, Result};
use milner_shell::{Port, in_parallel};
use milner_talos_api::talos::PORT;
use virt::domain::Domain;
use virt::sys;

use crate::power::{VirtResult, is_on, power_off, power_on};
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
pub enum PowerCut {
    Never,
    /// Also where Talos has no config, and so no disk in use.
    IfDead,
    Always,
}

enum Outcome {
    Off,
    Dead,
    /// After this long.
    Alive(Duration),
}

impl Session {
    pub fn shut_down_all(&self, names: &[&str], cut: PowerCut) -> Vec<Result<()>> {
        in_parallel(names, |name| self.shut_down(name, cut))
    }

    /// A saved guest would wake up to disks that had changed under it, so it is shut down properly first.
    pub fn drop_saved_state(&self, name: &str) -> Result<()> {
        if let Some(domain) = self.libvirt.domain(name)?
            && domain
                .has_managed_save(0)
                .to(format!("read the VM {name}"))?
        {
            let started = self.power_on(name);
            let stopped = self.shut_down(name, PowerCut::IfDead);
            return started.and(stopped);
        }
        Ok(())
    }

    fn shut_down(&self, name: &str, cut: PowerCut) -> Result<()> {
        let action = format!("shut down {name}");
        let Some(domain) = self.libvirt.domain(name)? else {
            return Ok(());
        };
        let outcome = self.await_power_off(name, &domain, cut).to(&action)?;
        let why = match outcome {
            Outcome::Off => return Ok(()),
            Outcome::Dead => format!("{name} neither answers nor writes to its disks"),
            Outcome::Alive(waited) => format!(
                "{name} has not shut down in {}s, and may still be writing",
                waited.as_secs()
            ),
        };
        let may_cut = match (cut, outcome) {
            (PowerCut::Never, _) => false,
            (PowerCut::IfDead, Outcome::Alive(_)) => self.answer_of(name) == Answer::Maintenance,
            _ => true,
        };
        if !may_cut {
            let hint = format!(
                "`just console {name} --log` shows what holds it; the same command waits for it \
                 again, and `just stop --force {name}` cuts its power"
            );
            return Err(Error::failed(Code::WillNotStop, why, hint));
        }
        progress::warn(format!("{why}, so its power is cut"));
        power_off(&domain).to(&action)
    }

    fn await_power_off(&self, name: &str, domain: &Domain, cut: PowerCut) -> VirtResult<Outcome> {
        if !is_on(domain)? {
            return Ok(Outcome::Off);
        }
        progress::say(format!("{name}: shutting down"));
        // A paused guest cannot hear the button. One that cannot run either shows as dead.
        let _ = power_on(domain);

        let limit = self.input.timeout.min(SHUTDOWN_LIMIT);
        // Off the bridge, a guest that is well cannot answer either.
        let seen = self.host.own_domain(name);
        let is_plugged_in = seen.is_some_and(|domain| domain.plugged_into.is_some());
        let address = self.host.address_of(name).filter(|_| is_plugged_in);
        let began = Instant::now();
        let mut last_sign_of_life = began;
        let mut writes = count_writes(domain);
        loop {
            // It fails if the guest has just gone off, which is seen next.
            let _ = domain.shutdown_flags(sys::VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN);
            if goes_off_within(domain, PRESS_AGAIN.min(limit / 2))? {
                return Ok(Outcome::Off);
            }
            let answers = address.is_some_and(|ip| {
                Port::probe(self.doc.scope().host, ip, PORT) != Port::Unreachable
            });
            let earlier_writes = writes;
            writes = count_writes(domain);
            let is_alive = answers || writes != earlier_writes;
            if is_alive {
                last_sign_of_life = Instant::now();
            }
            let is_overdue = began.elapsed() > limit;
            if last_sign_of_life.elapsed() > DEAD_AFTER && (is_plugged_in || is_overdue) {
                return Ok(Outcome::Dead);
            }
            if is_overdue && (is_alive || cut != PowerCut::IfDead) && is_on(domain)? {
                return Ok(Outcome::Alive(limit));
            }
            if answers {
                self.ask_to_shut_down(name);
            }
        }
    }
}

fn count_writes(domain: &Domain) -> Option<i64> {
    // No disk's name stands for all of them.
    Some(domain.block_stats("").ok()?.wr_req)
}

fn goes_off_within(domain: &Domain, time: Duration) -> VirtResult<bool> {
    let began = Instant::now();
    while is_on(domain)? {
        if began.elapsed() > time {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}
