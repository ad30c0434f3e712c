//! `milner-vm watch`: shows how far each guest has come, and notices a stuck one long before a wait on its API would time out.

mod monitor;
mod signals;
mod source;

use std::thread;
use std::time::{Duration, Instant};

use milner_cli::relay::{self, Event};
use milner_cli::{Input, Output, board, reader_leaves_within};
use milner_cloud_init::login;
use milner_libvirt::{Hosts, Libvirt};
use milner_model::spec::Host;
use milner_model::{Code, Document, Error, Node, Result};
use monitor::{Limits, Monitor};
use signals::Signals;

/// How long a look may go on once nothing reads the relay.
const LAST_LOOK_LIMIT: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Options {
    /// Go on until killed, instead of ending once every node has booted
    #[arg(long)]
    follow: bool,
    /// Pass the document on at once, and report to the stages after this one for as long as they run
    #[arg(long, conflicts_with = "follow")]
    relay: bool,
    #[command(flatten)]
    limit: BootLimit,
}

#[derive(Clone, Copy, clap::Args)]
pub struct BootLimit {
    /// How long a guest may stay off the network with no sign of progress [default: 2m, or 8m when emulated]
    #[arg(long, env = "MILNER_BOOT_TIMEOUT", value_name = "TIME", value_parser = parse_time)]
    boot_timeout: Option<Duration>,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a time such as 90s or 15m")
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let doc = input.read()?;
    let scope = doc.scope();
    // A relay reports to the stages of Talos, which wait for no VM.
    let nodes = scope
        .selected()
        .chain(scope.selected_vms().filter(|_| !options.relay));
    let mut watch = Watch::new(&doc, &Vec::from_iter(nodes), input, options.limit)?;
    if options.relay {
        return watch.relay();
    }
    watch.show(options.follow, input.timeout)?;
    Output::json(&doc)
}

/// `milner-vm wait`.
pub fn wait(input: &Input, limit: BootLimit) -> Result<Output> {
    let mut doc = input.read()?;
    if doc.scope().selected_vms().next().is_none() {
        return Output::json(&doc);
    }
    Hosts::look(&mut doc)?;
    let vms = Vec::from_iter(doc.scope().selected_vms());
    for vm in &vms {
        login::known_hosts(doc.scope(), vm)?;
    }
    let mut watch = Watch::new(&doc, &vms, input, limit)?;
    watch.show(false, input.timeout)?;
    let late = watch.monitors().filter(|monitor| !monitor.has_booted());
    Error::gather(late.map(|monitor| monitor.absence(input.timeout).into()))?;
    Output::json(&doc)
}

struct Watch<'a> {
    doc: &'a Document,
    hosts: Vec<Guests<'a>>,
    signals: Signals,
}

/// Those of one host.
struct Guests<'a> {
    host: &'a Host,
    /// Guests outlive a restart of libvirt, so the watch does too.
    libvirt: Option<Libvirt>,
    monitors: Vec<Monitor<'a>>,
}

impl<'a> Watch<'a> {
    fn new(doc: &'a Document, nodes: &[&'a Node], input: &Input, limit: BootLimit) -> Result<Self> {
        let signals = Signals::catch();
        let limits = Limits {
            boot: limit.boot_timeout,
            wait: input.timeout,
        };
        let scope = doc.scope();
        let mut hosts = Vec::new();
        for host in scope.spec.hosts() {
            let here = nodes
                .iter()
                .filter(|node| scope.home_of(&node.name) == host);
            let monitors =
                Vec::from_iter(here.map(|node| Monitor::new(scope.on(host), node, limits)));
            if !monitors.is_empty() {
                let libvirt = Some(Libvirt::connect(host)?);
                hosts.push(Guests {
                    host,
                    libvirt,
                    monitors,
                });
            }
        }
        Ok(Self {
            doc,
            hosts,
            signals,
        })
    }

    fn monitors(&self) -> impl Iterator<Item = &Monitor<'a>> {
        self.hosts.iter().flat_map(|guests| &guests.monitors)
    }

    /// Ends well once every selected node has logged the end of its boot, or after `timeout`.
    fn show(&mut self, follow: bool, timeout: Duration) -> Result<()> {
        board::resume(self.doc);
        // This tool does not ask Talos.
        for monitor in self.monitors() {
            board::talos_reports(&monitor.node.name, None);
        }
        let began = Instant::now();
        loop {
            for event in self.look() {
                event.show()?;
            }
            let is_over = self.monitors().all(Monitor::has_booted) || began.elapsed() > timeout;
            if is_over && (!follow || self.hosts.is_empty()) {
                return Ok(());
            }
            thread::sleep(TICK);
        }
    }

    fn relay(&mut self) -> Result<Output> {
        relay::send(self.doc)?;
        // A look hangs while libvirt does, and must not hold up the pipe and its lock.
        thread::spawn(|| {
            while !reader_leaves_within(Duration::MAX) {}
            thread::sleep(LAST_LOOK_LIMIT);
            std::process::exit(0);
        });
        // Most waits for a node that is up already are over before the first look.
        while !reader_leaves_within(TICK) {
            for event in self.look() {
                relay::send(&event)?;
            }
        }
        Ok(Output::default())
    }

    fn look(&mut self) -> Vec<Event> {
        let (mut events, mut faults) = (Vec::new(), Vec::new());
        for guests in &mut self.hosts {
            match guests.look(&self.signals) {
                Ok(()) => {
                    events.extend(guests.monitors.iter_mut().flat_map(Monitor::events));
                    let stuck = guests.monitors.iter().filter_map(Monitor::fault);
                    faults.extend(stuck.map(Error::from));
                }
                Err(error) if error.code == Code::HostUnreachable => faults.push(error),
                Err(_) => {}
            }
        }
        events.extend(Error::gather(faults).err().map(Event::Fault));
        events
    }
}

impl Guests<'_> {
    fn look(&mut self, signals: &Signals) -> Result<()> {
        let libvirt = self
            .libvirt
            .take()
            .map_or_else(|| Libvirt::connect(self.host), Ok)?;
        for monitor in &mut self.monitors {
            monitor.look(&libvirt, signals)?;
        }
        self.libvirt = Some(libvirt);
        Ok(())
    }
}
