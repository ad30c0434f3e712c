//! One boot of one node: its shared state, and the loop in which each of its services runs.

pub mod address;
pub mod boot;
mod clock;
mod dhcp;
pub mod discovery;
mod extensions;
pub mod files;
pub mod images;
pub mod install;
pub mod journal;
pub mod relay;
pub mod reset;
pub mod sequence;
mod services;
mod state;
pub mod trustd;
pub mod volumes;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use anyhow::Result;
pub use services::{Phase, Service};
pub use state::{Bootstrap, Drain, Registration, State};
use tokio::sync::watch;

use crate::config::Config;
use crate::disk::{Installed, SystemDisk};
use crate::domain::Domain;
use crate::faults::Fault;
use crate::release::Release;
use crate::report::{self, Report};
use crate::sys;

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
    /// The installed system that is running.
    pub system: Option<Installed>,
    pub boot_id: String,
    booted_without_dns: bool,
    pub disk: SystemDisk,
    system_disk_size: Option<u64>,
    state: watch::Sender<State>,
    journal: watch::Sender<Vec<journal::Entry>>,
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

    /// The running system came by an upgrade, and has never been ready.
    pub fn is_on_trial(&self) -> bool {
        let disk = &self.state().disk;
        disk.on_trial && disk.installed == self.system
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
            api: state.api,
            vip: state.vip,
            stale_pod_network: state.node_uids.len() > 1,
            staged: state.saved_config.is_some()
                && state.saved_config.as_ref() != state.config.as_ref().map(|config| &config.text),
            system_disk_size: self.system_disk_size,
            volumes: state.volumes.clone(),
            ..Report::of_disk(&self.disk.id, &state.disk)
        };
        report::publish(&self.domain.name, &report)
    }

    /// The hostname comes from the config, else from DHCP, else it is made up.
    pub fn full_hostname(&self, state: &State) -> Option<String> {
        let (ip, config) = (state.ip?, state.config.as_ref());
        let name = config
            .and_then(|config| config.hostname())
            .or_else(|| state.dhcp_hostname.clone());
        Some(name.unwrap_or_else(|| match config {
            Some(config) if config.wants_stable_hostname() => {
                format!(
                    "talos-{:.3}-{:.3}",
                    self.disk.id,
                    self.disk.id.get(3..).unwrap_or_default()
                )
            }
            _ => format!("talos-{ip}").replace('.', "-"),
        }))
    }

    pub fn host(&self, state: &State) -> Option<Host> {
        Some(Host {
            ip: state.ip?,
            name: self.full_hostname(state)?.split('.').next()?.to_owned(),
        })
    }

    /// The same for a service that picks its address by the config's field `filter`.
    pub fn host_by(&self, state: &State, filter: &str) -> Option<Host> {
        let host = self.host(state)?;
        let ip = state.config.as_ref()?.address_for(filter, host.ip)?;
        Some(Host { ip, ..host })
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
}
