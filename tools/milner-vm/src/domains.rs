//! Defines, starts, reconnects, stops and undefines virtual machines.

use std::thread;
use std::time::{Duration, Instant};

use milner_core::{Error, Node, Result, Size, names, progress};
use milner_host::xml::domain::{self as xml, Link};
use milner_host::{Explain, optional};
use milner_plan::domains;
use milner_plan::host::Hardware;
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

const UNDEFINE: u32 = sys::VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | sys::VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | sys::VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA;

type Virt<T> = Result<T, virt::error::Error>;

/// A transient VM no longer exists once it is off.
fn is_on(domain: &Domain) -> Virt<bool> {
    Ok(optional(domain.is_active())?.unwrap_or(false))
}

fn power_off(domain: &Domain) -> Virt<()> {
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

    /// Presses the power button and waits. Only a guest that ignores it has its power cut.
    pub fn shut_down(&self, names: &[&str]) -> Vec<Result<()>> {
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
                    progress::warn(format!(
                        "{name} ignored the power button for {}s, so its power is cut",
                        limit.as_secs()
                    ));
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
