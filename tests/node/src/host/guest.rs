//! One QEMU process's guest: boots a node process, reboots it, freezes it and ends it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use super::firmware::{self, Medium};
use super::link::Link;
use crate::disk::{Contents, SystemDisk};
use crate::domain::{Domain, Running};
use crate::faults::Fault;
use crate::node::boot::Stop;
use crate::node::discovery;
use crate::report::{self, Report, Stage};
use crate::{sys, vm};

/// A node process. It leads a process group that also holds its etcd and kube-apiserver.
struct Process {
    child: Child,
    link: Option<Link>,
    frozen: bool,
}

pub struct Guest {
    pub qemu: i32,
    /// It boots a cloud image, not Talos.
    is_vm: bool,
    disk: Option<SystemDisk>,
    process: Option<Process>,
    powered_on: bool,
}

impl Guest {
    pub fn new(running: &Running) -> Self {
        Self {
            qemu: running.pid,
            is_vm: running.domain.seed().is_some(),
            disk: None,
            process: None,
            powered_on: false,
        }
    }

    /// Brings the node into line with its domain.
    pub fn follow(&mut self, running: &Running) -> Result<()> {
        let domain = &running.domain;
        if !std::mem::replace(&mut self.powered_on, true) {
            self.boot(domain, false)?;
        }
        let Some(process) = &mut self.process else {
            return Ok(());
        };
        if let Some(status) = process.child.try_wait()? {
            self.end_process(&domain.name)?;
            return match status.code() {
                Some(code) if code == Stop::Kexec as i32 => self.boot(domain, true),
                Some(code) if code == Stop::Powercycle as i32 => self.boot(domain, false),
                // QEMU takes this as an orderly shutdown, and tells libvirt so.
                Some(code) if code == Stop::PowerOff as i32 => {
                    self.publish(&domain.name, Stage::Off, None)?;
                    Ok(kill_process(
                        Pid::from_raw(self.qemu).context("QEMU has no pid")?,
                        Signal::TERM,
                    )?)
                }
                _ => self.publish(
                    &domain.name,
                    Stage::Stuck,
                    Some(format!("the node process ended: {status}")),
                ),
            };
        }
        let frozen = running.paused || Fault::Hang.is_set(&domain.name);
        if std::mem::replace(&mut process.frozen, frozen) != frozen {
            kill_process_group(
                Pid::from_child(&process.child),
                if frozen { Signal::STOP } else { Signal::CONT },
            )?;
        }
        process.link.as_ref().map_or(Ok(()), |link| {
            link.follow(domain.nic.as_ref().filter(|_| !frozen))
        })
    }

    pub fn press_power_button(&self, running: &Running) -> Result<()> {
        match &self.process {
            Some(process)
                if !process.frozen && !Fault::IgnorePowerButton.is_set(&running.domain.name) =>
            {
                let signal = if running.rebooting {
                    Signal::HUP
                } else {
                    Signal::TERM
                };
                Ok(kill_process(Pid::from_child(&process.child), signal)?)
            }
            _ => Ok(()),
        }
    }

    /// QEMU is gone.
    pub fn cut_power(&mut self, name: &str) -> Result<()> {
        self.end_process(name)?;
        self.publish(name, Stage::Off, None)
    }

    fn boot(&mut self, domain: &Domain, kexec: bool) -> Result<()> {
        self.start_process(domain, kexec)
            .or_else(|error| self.publish(&domain.name, Stage::Stuck, Some(format!("{error:#}"))))
    }

    fn choose_talos(&mut self, domain: &Domain, kexec: bool) -> Result<Medium> {
        let disk = SystemDisk::of(&domain.name)
            .or_else(|error| firmware::choose(domain, &Contents::default()).and(Err(error)))?;
        let contents = self.disk.insert(disk).load()?;
        // kexec bypasses the firmware, and so hides a wrong boot order until the first cold start.
        match contents.installed {
            Some(_) if kexec => Ok(Medium::Disk),
            _ => firmware::choose(domain, &contents),
        }
    }

    fn start_process(&mut self, domain: &Domain, kexec: bool) -> Result<()> {
        let mut command = Command::new("unshare");
        command
            .arg("--net")
            .arg(std::env::current_exe()?)
            .args(["boot", &domain.name]);
        if self.is_vm {
            command.arg("--vm");
        } else if let Medium::Iso(release) = self.choose_talos(domain, kexec)? {
            command.arg(format!("--iso={release}"));
        }
        let log = sys::log_file(&domain.name, if self.is_vm { "vm" } else { "talos" })?;
        let child = command
            .process_group(0)
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        let process = self.process.insert(Process {
            child,
            link: None,
            frozen: false,
        });
        process.link = domain
            .nic
            .as_ref()
            .map(|nic| Link::create(process.child.id(), nic))
            .transpose()?;
        Ok(())
    }

    fn end_process(&mut self, name: &str) -> Result<()> {
        let Some(mut process) = self.process.take() else {
            return Ok(());
        };
        // Unplugged first: a machine that loses power says goodbye to no one.
        // Either step may find nothing left to do, if the node has ended by itself.
        let _ = process.link.as_ref().map(|link| link.follow(None));
        let _ = kill_process_group(Pid::from_child(&process.child), Signal::KILL);
        process.child.wait()?;
        sys::remove(&discovery::entry_path(name))?;
        let Some(disk) = &self.disk else {
            return Ok(());
        };
        let mut contents = disk.load()?;
        contents.note_stop(false);
        disk.save(&contents)
    }

    fn publish(&self, name: &str, stage: Stage, reason: Option<String>) -> Result<()> {
        sys::log(format_args!(
            "{name}: {stage:?} {}",
            reason.as_deref().unwrap_or_default()
        ));
        if self.is_vm {
            return report::publish(name, &vm::Report::new(name, stage, reason)?);
        }
        let report = match &self.disk {
            Some(disk) => Report::of_disk(&disk.id, &disk.load()?),
            None => Report::default(),
        };
        report::publish(
            name,
            &Report {
                stage,
                reason,
                ..report
            },
        )
    }
}
