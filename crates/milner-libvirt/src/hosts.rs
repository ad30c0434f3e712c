//! Looks at all of a cluster's hosts at the same time, those that only its roster names too.

mod rosters;

use std::collections::BTreeMap;
use std::sync::Arc;

use milner_model::spec::Host;
use milner_model::{Code, Document, Error, HostStatus, Observed, Result, Spec, Unseen};
use milner_shell::{in_parallel, tunnel};

use crate::Libvirt;

/// With these, a host is unknown. Any other error is about what it holds, and ends the look.
const NO_ANSWER: [Code; 4] = [
    Code::HostUnreachable,
    Code::NoLibvirt,
    Code::LibvirtDenied,
    Code::LibvirtLost,
];

/// The connections to the hosts that answer.
#[derive(Default)]
pub struct Hosts {
    connections: BTreeMap<String, Arc<Libvirt>>,
    /// Why each of the others does not.
    pub failures: BTreeMap<String, Error>,
}

impl Hosts {
    /// Takes what is seen into the document. Fails if no host answers.
    pub fn look(doc: &mut Document) -> Result<Self> {
        let mut hosts = Self::default();
        hosts.look_again(doc)?;
        Ok(hosts)
    }

    /// Logs in to the other machines ahead of a look, which tries again where this has failed.
    pub fn log_in(spec: &Spec) -> Self {
        let remote = spec.hosts().filter(|host| host.remote().is_some());
        let connections = in_parallel(remote, |host| {
            Some((host.name.clone(), Arc::new(Libvirt::connect(host).ok()?)))
        });
        Self {
            connections: connections.into_iter().flatten().collect(),
            ..Self::default()
        }
    }

    /// A host that an earlier stage has asked in vain is left out, so that a run waits for it once.
    pub fn look_again(&mut self, doc: &mut Document) -> Result<()> {
        let mut asked = Vec::new();
        if doc.spec.has_several_hosts() {
            asked.extend(doc.status.silent_hosts().map(|(name, _)| name.to_owned()));
        }
        loop {
            let mut due = Vec::from_iter(doc.spec.hosts().cloned());
            due.retain(|host| !asked.contains(&host.name));
            if due.is_empty() {
                break;
            }
            asked.extend(due.iter().map(|host| host.name.clone()));
            self.observe(doc, due)?;
            doc.spec = doc.status.roster().settle(&doc.spec, &doc.status).into();
        }
        self.check_are_distinct(&doc.spec)?;
        keep_to_a_forgotten_host(doc)?;

        doc.see_hosts([]);
        tunnel::follow(doc.scope(), None);
        self.connections
            .retain(|name, _| doc.status.host(name).is_some());
        if self.connections.is_empty() {
            Error::gather(self.failures.values().cloned())?;
            doc.status.check_hosts_answer()?;
        }
        Ok(())
    }

    fn observe(&mut self, doc: &mut Document, hosts: Vec<Host>) -> Result<()> {
        let scope = doc.scope();
        let hosts = Vec::from_iter(
            hosts
                .into_iter()
                .map(|it| (self.connections.remove(&it.name), it)),
        );
        let looks = in_parallel(hosts, |(libvirt, mut host)| {
            let libvirt = libvirt.map_or_else(|| Libvirt::connect(&host).map(Arc::new), Ok);
            let look = libvirt.and_then(|libvirt| {
                if let Some(arch) = libvirt.system.arch.filter(|_| host.arch_is_a_guess) {
                    (host.arch, host.arch_is_a_guess) = (arch, false);
                }
                Ok((libvirt.observe(scope.on(&host))?, libvirt))
            });
            (host, look)
        });

        let mut spec = Spec::clone(&doc.spec);
        let mut seen = Vec::<(String, Observed<HostStatus>)>::new();
        for (host, look) in looks {
            let name = host.name.clone();
            match look {
                Ok((status, libvirt)) => {
                    self.failures.remove(&name);
                    self.connections.insert(name.clone(), libvirt);
                    seen.push((name, Observed::Present(status)));
                }
                Err(error) if NO_ANSWER.contains(&error.code) => {
                    let reason = match error.code {
                        Code::HostUnreachable => error.message.clone(),
                        _ => error.clone().on_host(&spec, &name).message,
                    };
                    self.failures.insert(name.clone(), error);
                    seen.push((name, Observed::Unknown(Unseen::Failed(reason))));
                }
                Err(error) => return Err(error.on_host(&spec, &name)),
            }
            if let Some(old) = spec.hosts_mut().find(|it| it.name == host.name) {
                *old = host;
            }
        }
        doc.spec = spec.into();
        doc.see_hosts(seen);
        Ok(())
    }

    /// As when a config for the first host is used on another. Each would take the other's nodes for old copies.
    fn check_are_distinct(&self, spec: &Spec) -> Result<()> {
        let mut names = BTreeMap::new();
        for host in spec.hosts() {
            if let Some(libvirt) = self.get(&host.name)
                && let Some(first) = names.insert(&libvirt.system.identity, &host.name)
            {
                return Err(Error::input(
                    Code::BadConfig,
                    format!("the hosts {first} and {} are one machine", host.name),
                    "keep one table for each machine; on any but the default host, set host.uri to that one",
                ));
            }
        }
        Ok(())
    }

    pub fn get(&self, host: &str) -> Option<&Libvirt> {
        self.connections.get(host).map(Arc::as_ref)
    }

    /// Works on all hosts that answer at the same time, each with a copy of the document that is for it.
    ///
    /// One host's failure stops no other. A host on which something was done is looked at again.
    pub fn on_each<T: Send>(
        &self,
        doc: &mut Document,
        work: impl Fn(&Arc<Libvirt>, &mut Document, HostStatus) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let hosts = doc.scope().each_host();
        let hosts = hosts.filter_map(|(here, seen)| {
            Some((self.connections.get_key_value(&here.host.name)?, seen))
        });
        let outcomes = in_parallel(hosts, |((name, libvirt), seen)| {
            let mut part = doc.for_host(name);
            let outcome = work(libvirt, &mut part, seen.clone()).and_then(|outcome| {
                if !part.run.done.is_empty() {
                    part.see(libvirt.observe(part.scope())?);
                }
                Ok(outcome)
            });
            (
                outcome.map_err(|error| error.on_host(&doc.spec, name)),
                part,
            )
        });
        let (mut all, mut errors) = (Vec::new(), Vec::new());
        for (outcome, part) in outcomes {
            doc.absorb(part);
            match outcome {
                Ok(outcome) => all.push(outcome),
                Err(error) => errors.push(error),
            }
        }
        Error::gather(errors).map(|()| all)
    }
}

/// A host that was given up still has the roster of that time. A run there must not follow it to the others.
fn keep_to_a_forgotten_host(doc: &mut Document) -> Result<()> {
    let (mut spec, newest) = (Spec::clone(&doc.spec), doc.status.roster());
    spec.other_hosts.retain(|host| !host.is_retired);
    // One that has no roster may be the cluster's only host.
    let verdicts = Vec::from_iter(spec.hosts().filter_map(|host| {
        let has_a_roster = !doc.status.host(&host.name)?.record.roster.is_empty();
        Some(has_a_roster && newest.member(host.number).is_none())
    }));
    if verdicts.is_empty() || verdicts.contains(&false) {
        return Ok(());
    }
    if !spec.teardown {
        let cluster = &spec.cluster.name;
        return Err(Error::failed(
            Code::HostGivenUp,
            format!("the cluster {cluster} has given this host up, and runs on others"),
            format!("`just down {cluster}` clears this host alone"),
        ));
    }
    doc.spec = spec.into();
    Ok(())
}
