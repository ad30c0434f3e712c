//! `milner-vm start`: starts what exists as it is defined, whatever the config has come to say.

use milner_cli::{RecordChange, progress};
use milner_libvirt::Explain;
use milner_model::{Action, Change, Code, Error, Resource, Result, Role, VmState};

use milner_plan::placement;

use crate::fleet::Fleet;
use crate::session::Session;

impl Fleet {
    /// Where a host does not answer, it starts the others' nodes and then fails, so that nothing waits in vain.
    pub fn start(&mut self) -> Result<()> {
        self.on_each(|session| {
            let mut folders = session.host.record.pools.keys();
            folders.try_for_each(|folder| session.host.check_drive(folder))
        })?;
        self.leave_out_the_absent()?;
        self.on_each(Session::start)?;
        placement::check_selection_is_in_reach(self.doc.scope())
    }

    /// Later stages then wait only for the nodes that exist.
    fn leave_out_the_absent(&mut self) -> Result<()> {
        let selected = self.doc.run.select.iter().cloned();
        let (present, absent): (Vec<String>, Vec<String>) =
            selected.partition(|name| !self.doc.status.vm(name).is_absent());
        if !absent.is_empty() {
            let message = format!("there is no VM for {}", absent.join(", "));
            if present.is_empty() {
                return Err(Error::failed(
                    Code::NoVm,
                    message,
                    "`just up` builds the cluster",
                ));
            }
            progress::warn(format!("{message}; `just up` makes what is missing"));
        }
        self.doc.run.select = present;
        Ok(())
    }
}

impl Session {
    fn start(&mut self) -> Result<()> {
        Error::gather(self.open_recorded_pools())?;
        self.start_networks()?;

        let stopped = self.stopped_nodes();
        let names: Vec<&str> = stopped.iter().map(String::as_str).collect();
        let mut errors = Vec::new();
        for (name, outcome) in names.iter().zip(self.power_on_all(&names)) {
            match outcome {
                Ok(()) => self
                    .doc
                    .did(Change::new(Action::Start, Resource::Domain, name)),
                Err(error) => errors.push(error),
            }
        }
        Error::gather(errors)
    }

    fn start_networks(&mut self) -> Result<()> {
        for seen in self.host.own_networks() {
            if seen.live.is_some() {
                continue;
            }
            let name = &seen.name;
            if let Some(network) = self.libvirt.network(name)? {
                network.create().to(format!("start the network {name}"))?;
            }
            self.doc
                .did(Change::new(Action::Start, Resource::Network, name));
        }
        Ok(())
    }

    fn stopped_nodes(&self) -> Vec<String> {
        let scope = self.doc.scope();
        let mut stopped = Vec::new();
        for (name, role) in scope.known_with_vms() {
            // A control plane that the config no longer names is a member of etcd until `just up`
            // takes it out.
            let is_retired_member = role == Role::ControlPlane && scope.spec.node(name).is_none();
            if (scope.is_selected(name) || (is_retired_member && !scope.filtered))
                && let Some(domain) = self.host.own_domain(name)
                && domain.state != VmState::Running
                && !placement::is_a_stray(scope, name)
            {
                stopped.push(name.to_owned());
            }
        }
        stopped
    }
}
