//! The document: all that one tool hands to the next.
//!
//! Only [`json`] knows how it is laid out in the pipe.

pub mod json;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::host::HostStatus;
use crate::vms::{FetchedImage, Guest};
use crate::{
    Change, Code, Error, Node, Observed, Plan, ResolvedImage, Result, Role, Run, Scope, Spec,
    Status, TalosVersion, Unseen,
};

pub const API_VERSION: &str = "milner/v1";

/// The spec, the status and the plan cannot be edited: a stage that knows better makes a new one.
#[derive(Clone, Debug, PartialEq)]
pub struct Document {
    pub spec: Arc<Spec>,
    pub status: Arc<Status>,
    pub plan: Arc<Plan>,
    pub run: Run,
    pub unknown: json::UnknownFields,
    /// Within a tool, the host that this copy is for. See [`Document::for_host`].
    pub host: Option<String>,
}

/// Nothing is seen or planned yet, and every node is selected.
impl From<Spec> for Document {
    fn from(spec: Spec) -> Self {
        let select = spec.nodes_and_vms().map(|node| node.name.clone()).collect();
        Self {
            spec: spec.into(),
            status: Arc::default(),
            plan: Arc::default(),
            run: Run {
                select,
                ..Run::default()
            },
            unknown: json::UnknownFields::default(),
            host: None,
        }
    }
}

impl Document {
    pub fn scope(&self) -> Scope<'_> {
        let host = self
            .host
            .as_ref()
            .and_then(|name| self.spec.host_named(name));
        Scope {
            spec: &self.spec,
            status: &self.status,
            host: host.unwrap_or(&self.spec.host),
            select: &self.run.select,
            filtered: self.run.filtered,
            is_restore: self.run.restore.is_some(),
        }
    }

    pub fn validate(&self) -> Result<()> {
        self.spec.validate()?;
        self.status.validate(&self.spec)
    }

    /// A copy for the work on one host, whose scope is that host's.
    pub fn for_host(&self, name: &str) -> Self {
        let mut part = self.clone();
        part.host = Some(name.into());
        part.run.done.clear();
        part
    }

    /// Takes in what such a copy has seen of its host, and what it has done.
    pub fn absorb(&mut self, part: Self) {
        let name = &part.scope().host.name;
        let seen = part.status.hosts.get_key_value(name);
        self.see_hosts(seen.map(|(name, seen)| (name.clone(), seen.clone())));
        self.run.done.extend(part.run.done);
    }

    /// Takes a look at the scope's host into the status, and hands it back.
    pub fn see(&mut self, seen: HostStatus) -> HostStatus {
        self.see_hosts([(
            self.scope().host.name.clone(),
            Observed::Present(seen.clone()),
        )]);
        seen
    }

    pub fn see_hosts(&mut self, hosts: impl IntoIterator<Item = (String, Observed<HostStatus>)>) {
        self.status = self.scope().status_with(hosts).into();
    }

    /// Notes that a host does not answer. What is known of the nodes stays as it is until the next look.
    pub fn see_silence(&mut self, host: &str, reason: String) {
        let mut status = Status::clone(&self.status);
        status
            .hosts
            .insert(host.into(), Observed::Unknown(Unseen::Failed(reason)));
        self.status = status.into();
    }

    pub fn see_images(&mut self, images: Vec<ResolvedImage>) {
        self.status = Arc::new(Status {
            images,
            ..Status::clone(&self.status)
        });
    }

    pub fn see_cloud_images(&mut self, images: Vec<FetchedImage>) {
        Arc::make_mut(&mut self.status).cloud_images = images;
    }

    pub fn see_guests(&mut self, guests: BTreeMap<String, Guest>) {
        Arc::make_mut(&mut self.status).guests = guests;
    }

    /// For a plan that has no steps, and that several tools put together.
    pub fn add_changes(&mut self, more: Vec<Change>) {
        let changes = [self.plan.changes.clone(), more].concat();
        self.plan = Plan::of(changes, self.plan.notes.clone()).into();
    }

    /// Goes by another Talos than the config's default. An image that was fetched for that is of no use.
    pub fn use_talos(&mut self, version: TalosVersion) {
        let mut spec = Spec::clone(&self.spec);
        spec.cluster.talos_version = version;
        self.spec = spec.into();
        self.see_images(Vec::new());
    }

    /// A teardown may have no config, so it goes by the secrets folder that this machine's record names.
    pub fn use_recorded_secrets_dir(&mut self) {
        let own = self.spec.hosts().find(|host| host.remote().is_none());
        let own = own.and_then(|host| self.status.host(&host.name));
        if let Some(folder) = own.and_then(|seen| seen.record.secrets_dir.clone())
            && self.spec.teardown
        {
            Arc::make_mut(&mut self.spec).cluster.secrets_dir = folder;
        }
    }

    pub fn is_selected(&self, name: &str) -> bool {
        self.scope().is_selected(name)
    }

    /// The selected nodes that the config names.
    pub fn selected(&self) -> impl Iterator<Item = &Node> {
        self.scope().selected()
    }

    /// The name and role of every wanted and retired node.
    pub fn known(&self) -> impl Iterator<Item = (&str, Role)> {
        self.scope().known()
    }

    /// The full name of a node given with or without the cluster prefix, or by its name in Kubernetes.
    pub fn full_name(&self, name: &str) -> Result<String> {
        let cluster = &self.spec.cluster.name;
        let all: Vec<&str> = self
            .scope()
            .known_with_vms()
            .map(|(name, _)| name)
            .collect();
        if all.contains(&name) {
            return Ok(name.to_owned());
        }
        let prefixed = format!("{cluster}-{name}");
        let by_short_name = all.contains(&prefixed.as_str()).then_some(&prefixed);
        let mut nodes = self.spec.nodes_and_vms();
        let by_hostname = nodes
            .find(|node| node.hostname() == name || node.full_hostname() == name)
            .map(|node| &node.name);
        match (by_short_name, by_hostname) {
            (Some(one), Some(other)) if one != other => Err(Error::input(
                Code::Usage,
                format!("{name} is short for {one}, and is also the hostname of {other}"),
                format!("write {one} or {other}"),
            )),
            (Some(node), _) | (None, Some(node)) => Ok(node.clone()),
            (None, None) => Err(Error::input(
                Code::UnknownNode,
                format!("cluster {cluster} has no node {name:?}"),
                format!("its nodes are {}", all.join(", ")),
            )),
        }
    }

    /// Applies `--node`, which replaces the selection, and then `--role`, which narrows it.
    pub fn narrow(&mut self, role: Option<Role>, nodes: &[String]) -> Result<()> {
        let given = if nodes.is_empty() {
            &self.run.select
        } else {
            nodes
        };
        let given = given
            .iter()
            .map(|name| self.full_name(name))
            .collect::<Result<Vec<_>>>()?;
        self.run.filtered |= role.is_some() || !nodes.is_empty();
        self.run.select = self
            .scope()
            .known_with_vms()
            .filter(|(name, its)| {
                given.iter().any(|n| n == name) && role.is_none_or(|role| role == *its)
            })
            .map(|(name, _)| name.to_owned())
            .collect();
        Ok(())
    }

    pub fn select_the_configs_nodes(&mut self) {
        let names = self.spec.nodes.iter().map(|node| node.name.clone());
        self.run.select = names.collect();
    }

    /// The one node that a verb such as `console` acts on.
    pub fn only_selected(&self) -> Result<&Node> {
        match self.scope().selected_nodes_and_vms().collect::<Vec<_>>()[..] {
            [node] => Ok(node),
            _ => Err(Error::input(
                Code::Usage,
                "this needs exactly one node",
                "name one, such as cp-1",
            )),
        }
    }
}
