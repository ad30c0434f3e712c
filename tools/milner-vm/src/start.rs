//! `milner-vm start`: starts what exists as it is defined, whatever the config has come to say.

use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Error, Resource, Result, Role, VmState, progress};
use milner_host::Explain;
use milner_plan::pools;

use crate::session::Session;

#[derive(clap::Args)]
pub struct Options {}

pub fn run(input: &Input, _options: &Options) -> Result<Output> {
    Session::run(input.read()?, input, Session::start_as_defined)
}

impl Session<'_> {
    fn start_as_defined(&mut self) -> Result<()> {
        self.host.record.pools.keys().try_for_each(|folder| pools::check_drive(&self.host, folder))?;
        self.leave_out_the_absent()?;
        Error::gather(self.open_recorded_pools())?;
        let stopped: Vec<String> =
            self.host.own_networks().filter(|it| it.live.is_none()).map(|it| it.name.clone()).collect();
        for name in stopped {
            self.libvirt.network(&name)?.map(|it| it.create()).transpose().to(format!("start the network {name}"))?;
            self.doc.did(Change::new(Action::Start, Resource::Network, name));
        }

        // A control plane that the config no longer names is a member of etcd until `just up` takes it out.
        let doc = &self.doc;
        let is_meant = |(name, role): &(&str, Role)| {
            doc.is_selected(name) || (!doc.filtered && *role == Role::ControlPlane && doc.node(name).is_none())
        };
        let is_off = |name: &&str| self.host.own_domain(name).is_some_and(|it| it.state != VmState::Running);
        let names: Vec<&str> = doc.known().filter(is_meant).map(|(name, _)| name).filter(is_off).collect();
        let started =
            |(name, outcome): (&&str, Result<()>)| outcome.map(|()| Change::new(Action::Start, Resource::Domain, name));
        let outcomes: Vec<_> = names.iter().zip(self.start(&names)).map(started).collect();
        let mut errors = Vec::new();
        for outcome in outcomes {
            errors.extend(outcome.map(|change| self.doc.did(change)).err());
        }
        Error::gather(errors)
    }

    /// Later stages then wait only for the nodes that exist.
    fn leave_out_the_absent(&mut self) -> Result<()> {
        let (present, absent): (Vec<String>, Vec<String>) =
            self.doc.select.iter().cloned().partition(|name| self.host.own_domain(name).is_some());
        if !absent.is_empty() {
            let message = format!("there is no VM for {}", absent.join(", "));
            if present.is_empty() {
                return Err(Error::failed("no-vm", message, "`just up` builds the cluster"));
            }
            progress::warn(format!("{message}; `just up` makes what is missing"));
        }
        self.doc.select = present;
        Ok(())
    }
}
