//! The watch over one guest.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use milner_core::{Document, Finding, Node, Result, progress};
use milner_host::Libvirt;
use milner_ladder::vm::{Card, Guest, Power};
use milner_ladder::{Board, Rung, Vm};

use super::feed::{Consoles, Feed};
use super::{Options, Signals};
use crate::presence::talos_port;

/// Firmware, boot menu and kernel take about 20 s with KVM.
const BOOT_LIMIT: Duration = Duration::from_secs(120);
const EMULATION_SLOWDOWN: u32 = 4;
/// How often a guest is looked at while its Talos port is open.
const AT_EASE: Duration = Duration::from_secs(1);
/// And how often its log is read then, which takes a pool. A fault closes the port, or silences the guest.
const LOG_AT_EASE: Duration = Duration::from_secs(4);

pub struct Sentry<'a> {
    doc: &'a Document,
    node: &'a Node,
    options: &'a Options,
    /// The limit of the Talos wait beside this watch.
    timeout: Duration,
    vm: Vm,
    consoles: Consoles,
    feed: Option<Feed>,
    /// Dialling a guest that is not there takes a while.
    knock: Option<JoinHandle<Option<bool>>>,
    /// What the last knock found: whether Talos's port is open, if anything answered.
    port: Option<bool>,
    /// The highest rung that it has been shown on in this power-on.
    shown: Option<Rung>,
    told: Option<String>,
    looked: Instant,
    poured: Option<Instant>,
    /// When it last answered, or its firmware or kernel last wrote.
    stirred: Instant,
}

impl<'a> Sentry<'a> {
    pub fn new(doc: &'a Document, node: &'a Node, options: &'a Options, timeout: Duration) -> Self {
        let (vm, consoles, now) = (Vm::default(), Consoles::default(), Instant::now());
        let (feed, knock, port, shown, told) = (None, None, None, None, None);
        Self {
            doc,
            node,
            options,
            timeout,
            vm,
            consoles,
            feed,
            knock,
            port,
            shown,
            told,
            looked: now,
            poured: None,
            stirred: now,
        }
    }

    pub fn has_booted(&self) -> bool {
        self.consoles.current.has_booted && self.port.is_some()
    }

    pub(super) fn look(&mut self, libvirt: &Libvirt, signals: &Signals) -> Result<()> {
        if self.port == Some(true) && self.looked.elapsed() < AT_EASE {
            return Ok(());
        }
        let vm = libvirt.look_at_vm(self.doc, self.node)?;
        if vm.id.is_some() && vm.id != self.vm.id {
            *self = Self::new(self.doc, self.node, self.options, self.timeout);
            self.feed = Some(Feed::of(self.doc, self.node, &vm));
        }
        (self.vm, self.looked) = (vm, Instant::now());

        let (steps, mut answered) = (self.consoles.current.steps, false);
        let is_due = self.port != Some(true) || self.poured.is_none_or(|at| at.elapsed() > LOG_AT_EASE);
        if let Some(feed) = self.feed.as_mut().filter(|_| is_due) {
            signals.hold(|| feed.pour(self.doc, self.node, libvirt, &mut self.consoles));
            self.poured = Some(Instant::now());
        }
        if let Some(knock) = self.knock.take_if(|knock| knock.is_finished()) {
            self.port = knock.join().ok().flatten();
            answered = self.port.is_some();
        }
        // Unless the guest is on its bridge, the address may be a stranger's.
        if self.vm.power != Power::Running || self.vm.card != Card::Plugged {
            self.port = None;
        } else if self.knock.is_none() {
            let ip = self.node.ip;
            self.knock = Some(thread::spawn(move || talos_port(ip)));
        }
        if answered || self.consoles.current.steps > steps {
            self.stirred = Instant::now();
        }
        Ok(())
    }

    /// Shows what is new, and returns what ends the wait.
    pub fn judge(&mut self, board: &mut Board) -> Option<Finding> {
        let guest = Guest { doc: self.doc, node: self.node, vm: &self.vm, console: &self.consoles.current };
        let rung = guest.rung(self.port);
        // From the Talos port up, the wait beside the watch shows the rungs, and may be well ahead.
        let is_ours = !self.options.follow || rung < Rung::TalosPort;
        let is_known = rung > Rung::VmRunning || !self.vm.has_lease;
        if self.vm.power == Power::Running && is_known && Some(rung) > self.shown {
            self.shown = Some(rung);
            board.news(&self.node.name, rung).filter(|_| is_ours).into_iter().for_each(progress::say);
        }
        let stall = guest.stall().filter(|stall| self.port == Some(false) && self.told.as_ref() != Some(&stall.code));
        if let Some(stall) = stall {
            progress::finding(&stall);
            self.told = Some(stall.code);
        }
        guest.fault().or_else(|| {
            let usual = BOOT_LIMIT * if self.vm.kvm { 1 } else { EMULATION_SLOWDOWN };
            let limit = self.options.boot_timeout.unwrap_or(usual);
            // Just ahead of the Talos wait beside it, whose message would say less.
            let limit = if self.vm.has_lease { limit } else { limit.min(self.timeout * 9 / 10) };
            let away = self.stirred.elapsed();
            (self.port.is_none() && away > limit).then(|| {
                // A new boot would have written something by now.
                let earlier = Guest { console: &self.consoles.doubtful, ..guest };
                earlier.fault().filter(|_| guest.console.rung.is_none()).unwrap_or_else(|| guest.absence(Some(away)))
            })
        })
    }
}
