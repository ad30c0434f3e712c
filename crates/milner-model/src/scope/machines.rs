//! From what the hosts show to each node's machine: where it is, and in which state.

use std::collections::{BTreeMap, BTreeSet};

use super::Scope;
use crate::roster::Roster;
use crate::spec::Host;
use crate::{HostStatus, Machine, Observed, Retired, Role, Status, Unseen, Vm, names};

impl Scope<'_> {
    /// The status after a look at these hosts. The others are as they were last seen.
    pub fn status_with(
        self,
        hosts: impl IntoIterator<Item = (String, Observed<HostStatus>)>,
    ) -> Status {
        let mut status = self.status.clone();
        status.hosts.extend(hosts);
        status
            .hosts
            .retain(|name, _| self.spec.host_named(name).is_some());
        let seen = Scope {
            status: &status,
            ..self
        };
        let roster = status.roster();

        let (mut machines, mut retired) = (BTreeMap::new(), Vec::new());
        for name in seen.all_names(&roster) {
            let home = seen.find_home(&name, &roster);
            machines.insert(name.clone(), seen.machine(&name, home));
            if self.spec.node(&name).is_none() {
                let ip = match status.host(&home.name) {
                    Some(host) => host.address_of(&name),
                    None => roster
                        .member(home.number)
                        .and_then(|it| *it.nodes.get(&name)?),
                };
                let is_a_vm =
                    self.is_a_vm(&name) || status.answering_hosts().any(|it| it.is_seeded(&name));
                let role = if is_a_vm {
                    Role::Vm
                } else {
                    names::role_of(&self.spec.cluster.name, &name)
                };
                retired.push(Retired { name, role, ip });
            }
        }
        Status {
            machines,
            retired,
            ..status
        }
    }

    fn all_names(self, roster: &Roster) -> BTreeSet<String> {
        let mut names = BTreeSet::from_iter(self.spec.nodes_and_vms().map(|it| it.name.clone()));
        for host in self.spec.hosts() {
            match (self.status.host(&host.name), roster.member(host.number)) {
                (Some(seen), _) => names.extend(seen.node_names()),
                (None, Some(member)) => names.extend(member.nodes.keys().cloned()),
                (None, None) => {}
            }
        }
        // A selected one stays listed when nothing of it is left, so that later stages can finish with it.
        let earlier = self.status.retired.iter().map(|node| node.name.clone());
        names.extend(earlier.filter(|name| self.is_selected(name)));
        names
    }

    /// Where a node has its disk, or else anything at all, or else may have.
    fn find_home(&self, name: &str, roster: &Roster) -> &Host {
        let wanted = self
            .spec
            .node(name)
            .map_or(&self.spec.host, |node| self.spec.host_of(node));
        let hosts = || std::iter::once(wanted).chain(self.spec.hosts());
        let seen = |host: &Host| self.status.host(&host.name);
        let has_disk = |host: &&Host| seen(host).is_some_and(|it| it.has_disk(name));
        let is_listed = |host: &&Host| {
            let member = roster.member(host.number);
            member.is_some_and(|it| it.nodes.contains_key(name))
        };
        let may_be_on = |host: &&Host| {
            seen(host).is_none() && (is_listed(host) || self.status.may_be_elsewhere())
        };
        // Of two disks, the roster tells which is the old one.
        hosts()
            .filter(has_disk)
            .min_by_key(|host| !is_listed(host))
            .or_else(|| hosts().find(may_be_on))
            .or_else(|| {
                let mut others = hosts().filter(|host| host.name != wanted.name);
                others.find(|host| seen(host).is_some_and(|it| it.node_names().contains(name)))
            })
            .unwrap_or(wanted)
    }

    fn machine(self, name: &str, home: &Host) -> Machine {
        let host = self.spec.has_several_hosts().then(|| home.name.clone());
        let seen = match self.status.hosts.get(&home.name) {
            Some(Observed::Present(seen)) => seen,
            other => {
                let reason = match other {
                    Some(Observed::Unknown(reason)) => reason.clone(),
                    _ => Unseen::NotAsked,
                };
                let disk = Observed::Unknown(reason.clone());
                return Machine {
                    vm: Observed::Unknown(reason),
                    disk,
                    host,
                };
            }
        };
        let mut vm = seen.own_domain(name).map(|domain| Vm::new(domain.state));
        if let (Some(vm), Some(node)) = (&mut vm, self.spec.node(name)) {
            let is_on = seen.running(name).is_some();
            vm.address = seen.address_of(name).filter(|ip| is_on && *ip != node.ip);
            vm.devices = self.status.devices(name);
        }
        Machine {
            vm: Observed::seen(vm),
            disk: Observed::seen(seen.has_disk(name).then_some(())),
            host,
        }
    }
}
