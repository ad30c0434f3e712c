//! Follows one guest through a power-on: its VM, its console and its port, which is that of Talos or of SSH.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use milner_cli::relay::Event;
use milner_diagnose::Console;
use milner_diagnose::vm::Guest;
use milner_libvirt::Libvirt;
use milner_model::guest::{Card, GuestVm, Power};
use milner_model::{Code, Finding, Node, Readiness, Result, Role, Scope};

use milner_shell::Port;
use milner_talos_api::talos::PORT;

use super::signals::Signals;
use super::source::Source;

/// Firmware, boot menu and kernel take about 20 s with KVM.
const BOOT_LIMIT: Duration = Duration::from_secs(120);
const EMULATION_SLOWDOWN: u32 = 4;
/// How often a guest is looked at while its Talos port is open.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// How often its log is read then, which takes a pool. A fault closes the port, or silences the guest.
const LOG_INTERVAL: Duration = Duration::from_secs(4);

#[derive(Clone, Copy)]
pub struct Limits {
    /// How long a guest may stay off the network with no sign of progress, if the user has said.
    pub boot: Option<Duration>,
    /// The limit of the Talos wait beside this watch.
    pub wait: Duration,
}

pub struct Monitor<'a> {
    scope: Scope<'a>,
    pub node: &'a Node,
    limits: Limits,
    vm: GuestVm,
    console: Console,
    source: Option<Source>,
    /// It has a thread, since dialling a guest that is not there takes a while.
    probe: Option<JoinHandle<Port>>,
    /// What the last probe found.
    port: Port,
    /// The highest stage that it has reached in this power-on.
    reached: Option<Readiness>,
    last_warning: Option<Code>,
    last_look: Instant,
    last_read: Option<Instant>,
    /// When it last answered, or its firmware or kernel last wrote.
    last_progress: Instant,
}

impl<'a> Monitor<'a> {
    pub fn new(scope: Scope<'a>, node: &'a Node, limits: Limits) -> Self {
        Self {
            scope,
            node,
            limits,
            vm: GuestVm::default(),
            console: Console::default(),
            source: None,
            probe: None,
            port: Port::Unreachable,
            reached: None,
            last_warning: None,
            last_look: Instant::now(),
            last_read: None,
            last_progress: Instant::now(),
        }
    }

    pub fn has_booted(&self) -> bool {
        if self.is_a_vm() {
            self.port == Port::Open
        } else {
            self.console.has_booted && self.port != Port::Unreachable
        }
    }

    fn is_a_vm(&self) -> bool {
        self.node.role == Role::Vm
    }

    pub fn absence(&self, lasted: Duration) -> Finding {
        self.guest().absence(Some(lasted))
    }

    pub fn look(&mut self, libvirt: &Libvirt, signals: &Signals) -> Result<()> {
        if self.port == Port::Open && self.last_look.elapsed() < LOOK_INTERVAL {
            return Ok(());
        }
        let vm = libvirt.look_at_vm(self.scope, self.node)?;
        let is_new_power_on = vm.id.is_some() && vm.id != self.vm.id;
        if is_new_power_on {
            *self = Self::new(self.scope, self.node, self.limits);
            self.source = Some(Source::open(self.scope.host, self.node, &vm));
        }
        self.vm = vm;
        self.last_look = Instant::now();
        self.read_console(libvirt, signals);
        self.probe_port();
        Ok(())
    }

    fn read_console(&mut self, libvirt: &Libvirt, signals: &Signals) {
        let is_fresh = self
            .last_read
            .is_some_and(|at| at.elapsed() <= LOG_INTERVAL);
        if self.port == Port::Open && is_fresh {
            return;
        }
        let Some(source) = &mut self.source else {
            return;
        };
        let steps = self.console.steps;
        signals.defer_during(|| {
            source.read_into(&mut self.console, libvirt, self.scope.host, self.node)
        });
        self.last_read = Some(Instant::now());
        if self.console.steps > steps {
            self.last_progress = Instant::now();
        }
    }

    /// Takes the outcome of the last probe, and begins the next.
    fn probe_port(&mut self) {
        if let Some(probe) = self.probe.take_if(|probe| probe.is_finished()) {
            self.port = probe.join().unwrap_or(Port::Unreachable);
            // Talos's own wait goes on from a closed port. Nothing but this waits for a VM's.
            if self.port == Port::Open || (self.port == Port::Closed && !self.is_a_vm()) {
                self.last_progress = Instant::now();
            }
        }
        // Unless the guest is on its bridge, the address may be a stranger's.
        if self.vm.power != Power::Running || self.vm.card != Card::Plugged {
            self.port = Port::Unreachable;
        } else if self.probe.is_none() && !(self.is_a_vm() && self.has_booted()) {
            // sshd may shut out a source that keeps connecting and never logs in.
            let is_a_vm = self.is_a_vm();
            let (host, ip) = (self.scope.host.clone(), self.node.ip);
            self.probe = Some(thread::spawn(move || {
                if is_a_vm {
                    Port::probe_ssh(&host, ip)
                } else {
                    Port::probe(&host, ip, PORT)
                }
            }));
        }
    }

    fn guest(&self) -> Guest<'_> {
        Guest {
            scope: self.scope,
            node: self.node,
            vm: &self.vm,
            console: &self.console,
        }
    }

    /// How far it has come, and any stall that is new.
    pub fn events(&mut self) -> Vec<Event> {
        let readiness = self.guest().readiness(self.port.is_open());
        let is_known = readiness > Readiness::VmRunning || !self.vm.has_lease;
        if self.vm.power == Power::Running && is_known {
            self.reached = self.reached.max(Some(readiness));
        }
        let mut events = Vec::new();
        if let Some(readiness) = self.reached {
            let node = self.node.name.clone();
            events.push(Event::Reached { node, readiness });
        }
        if self.port == Port::Closed
            && !self.is_a_vm()
            && let Some(stall) = self.guest().stall()
            && self.last_warning != Some(stall.code)
        {
            self.last_warning = Some(stall.code);
            events.push(Event::Warning(stall));
        }
        events
    }

    /// What ends the wait.
    pub fn fault(&self) -> Option<Finding> {
        if let Some(fault) = self.guest().fault() {
            return Some(fault);
        }
        let silence = self.last_progress.elapsed();
        let is_absent = if self.is_a_vm() {
            !self.has_booted()
        } else {
            self.port == Port::Unreachable
        };
        if is_absent && silence > self.boot_limit() {
            return Some(self.absence(silence));
        }
        None
    }

    fn boot_limit(&self) -> Duration {
        let slowdown = if self.vm.kvm { 1 } else { EMULATION_SLOWDOWN };
        let limit = self.limits.boot.unwrap_or(BOOT_LIMIT * slowdown);
        if self.vm.has_lease {
            return limit;
        }
        // Just ahead of the Talos wait beside it, whose message would say less.
        limit.min(self.limits.wait * 9 / 10)
    }
}
