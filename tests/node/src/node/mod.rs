//! One boot of one node: its shared state, and the loop in which each of its services runs.

pub mod address;
pub mod boot;
mod dhcp;
pub mod discovery;
pub mod files;
mod install;
pub mod relay;
pub mod trustd;
mod volumes;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::watch;

use crate::config::Config;
use crate::disk::{Contents, SystemDisk};
use crate::domain::Domain;
use crate::faults::Fault;
use crate::release::Release;
use crate::report::{Report, Stage, Volume};
use crate::sys;

/// A service's state, under the names that Talos uses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Waiting,
    Preparing,
    Running,
    Finished,
}

#[derive(Clone, PartialEq)]
pub struct Service {
    pub phase: Phase,
    /// Unknown until the service has run.
    pub healthy: Option<bool>,
    pub event: String,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub stage: Stage,
    /// Why the boot sequence failed.
    pub failure: Option<String>,
    pub disk: Contents,
    pub ip: Option<Ipv4Addr>,
    pub dhcp_hostname: Option<String>,
    pub vip: Option<Ipv4Addr>,
    /// The active config. It always has a v1alpha1 document.
    pub config: Option<Arc<Config>>,
    /// The last config applied in this boot, which the next one will use. Talos does not fill this
    /// in from the disk.
    pub saved_config: Option<String>,
    /// /var is mounted and the container runtime is up.
    pub started: bool,
    /// Files outside /var that this boot has replaced.
    pub overlay: BTreeMap<String, String>,
    pub volumes: BTreeMap<String, Volume>,
    pub services: BTreeMap<String, Service>,
    pub bootstrap_requested: bool,
    pub left_etcd: bool,
    pub kubelet_restarts: u32,
    pub apiserver_ready: bool,
    pub node_ready: bool,
}

impl State {
    pub fn is_stopping(&self) -> bool {
        matches!(self.stage, Stage::Rebooting | Stage::ShuttingDown)
    }

    pub fn is_healthy(&self, service: &str) -> bool {
        self.services.get(service).is_some_and(|service| service.healthy == Some(true))
    }

    pub fn is_running(&self, service: &str) -> bool {
        self.services.get(service).is_some_and(|service| service.phase == Phase::Running)
    }

    pub fn is_control_plane(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.is_control_plane())
    }
}

/// How others know the node.
#[derive(Clone, PartialEq)]
pub struct Host {
    pub ip: Ipv4Addr,
    pub name: String,
}

pub struct Node {
    /// The hardware at boot.
    pub domain: Domain,
    pub release: Release,
    pub on_iso: bool,
    pub boot_id: String,
    pub disk: SystemDisk,
    system_disk_size: Option<u64>,
    state: watch::Sender<State>,
    last_notes: Mutex<BTreeMap<&'static str, String>>,
}

impl Node {
    pub fn state(&self) -> watch::Ref<'_, State> {
        self.state.borrow()
    }

    pub fn config(&self) -> Option<Arc<Config>> {
        self.state().config.clone()
    }

    pub fn has_fault(&self, fault: Fault) -> bool {
        fault.is_set(&self.domain.name)
    }

    /// Changes the state. The disk and the report are written before anyone else sees the change.
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            let old = state.clone();
            change(state);
            if state.stage != old.stage {
                sys::log(format_args!("stage: {:?}", state.stage));
            }
            let changed = *state != old;
            if changed && let Err(error) = self.store(state, state.disk != old.disk) {
                sys::log(format_args!("cannot store the node's state: {error:#}"));
            }
            changed
        });
    }

    fn store(&self, state: &State, disk_changed: bool) -> Result<()> {
        if disk_changed {
            self.disk.save(&state.disk)?;
        }
        let report = Report {
            stage: state.stage,
            reason: state.failure.clone(),
            version: Some(self.release.to_string()),
            boot_id: Some(self.boot_id.clone()),
            hostname: self.host(state).map(|host| host.name),
            ip: state.ip,
            vip: state.vip,
            staged: state.saved_config.is_some()
                && state.saved_config.as_ref() != state.config.as_ref().map(|config| &config.text),
            system_disk_size: self.system_disk_size,
            volumes: state.volumes.clone(),
            ..Report::of_disk(&self.disk.id, &state.disk)
        };
        report.publish(&self.domain.name)
    }

    /// The hostname comes from the config, else from DHCP, else it is made up.
    pub fn host(&self, state: &State) -> Option<Host> {
        let (ip, config) = (state.ip?, state.config.as_ref());
        let name = config.and_then(|config| config.hostname()).or_else(|| state.dhcp_hostname.clone());
        let name = name.unwrap_or_else(|| match config {
            Some(config) if config.wants_stable_hostname() => {
                format!("talos-{:.3}-{:.3}", self.disk.id, self.disk.id.get(3..).unwrap_or_default())
            }
            _ => format!("talos-{ip}").replace('.', "-"),
        });
        Some(Host { ip, name: name.split('.').next()?.to_owned() })
    }

    pub fn set_service(&self, id: &str, phase: Phase, healthy: Option<bool>, event: &str) {
        let service = Service { phase, healthy, event: event.to_owned() };
        self.update(|state| {
            if state.services.insert(id.to_owned(), service.clone()) != Some(service) {
                sys::log(format_args!("service[{id}]({phase:?}): {event}"));
            }
        });
    }

    pub fn set_healthy(&self, id: &str) {
        self.set_service(id, Phase::Running, Some(true), "Health check successful");
    }

    /// Logs an error, unless it is the one that `source` gave last time.
    pub fn note(&self, source: &'static str, error: &anyhow::Error) {
        let text = format!("{error:#}");
        if self.last_notes.lock().is_ok_and(|mut last| last.insert(source, text.clone()).as_ref() != Some(&text)) {
            sys::log(format_args!("{source}: {text}"));
        }
    }

    /// Waits until `look` finds something in the state.
    pub async fn until<T>(&self, look: impl Fn(&State) -> Option<T>) -> T {
        let mut states = self.state.subscribe();
        loop {
            if let Some(found) = look(&states.borrow_and_update()) {
                return found;
            }
            // The sender is part of `self`, so this cannot fail.
            let _ = states.changed().await;
        }
    }

    pub async fn when(&self, holds: impl Fn(&State) -> bool) {
        self.until(|state| holds(state).then_some(())).await;
    }

    /// Runs `work` for as long as `spec` yields the same value, again if it fails, and afresh
    /// whenever the value changes. This is how a new config reaches a service. It never returns.
    pub async fn keep<S: Clone + PartialEq>(
        &self,
        name: &'static str,
        spec: impl Fn(&State) -> Option<S>,
        work: impl AsyncFn(S) -> Result<()>,
    ) {
        loop {
            let current = self.until(&spec).await;
            let attempts = async {
                while let Err(error) = work(current.clone()).await {
                    self.note(name, &error);
                    sys::pause(200).await;
                }
                std::future::pending().await
            };
            tokio::select! {
                biased;
                () = self.when(|state| spec(state).as_ref() != Some(&current)) => {}
                () = attempts => {}
            }
        }
    }

    pub fn time_is_in_sync(&self) -> bool {
        !self.has_fault(Fault::NoTimeSync) || self.config().is_some_and(|config| config.machine.time.disabled)
    }

    /// Holds `service` back until the clock is right.
    pub async fn await_time(&self, service: &str) {
        while !self.time_is_in_sync() {
            self.set_service(service, Phase::Waiting, None, "Waiting for time sync");
            sys::pause(50).await;
        }
    }
}
