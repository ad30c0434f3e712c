//! A model of Talos, etcd and Kubernetes. A node's state hangs on its system disk's content.

use std::collections::{BTreeMap, BTreeSet};

use milner_model::cluster::{Cluster, Etcd, Facts, KubeNode, Kubernetes, Member, Stage, Talos};
use milner_model::configs::{ConfigState, Configs};
use milner_model::images::Component;
use milner_model::labels::Labels;
use milner_model::{
    ConfigDifference, Document, KubernetesVersion, Minor, Node, Role, Settings, TalosVersion, names,
};

use crate::world::{Content, World};

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub settings: Settings,
    labels: Labels,
    /// Patches stand for what takes effect only at boot.
    patches: usize,
}

impl Config {
    pub fn new(node: &Node, settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            labels: node.labels.clone(),
            patches: node.patches.len(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Installed {
    pub config: Option<Config>,
    pub staged: Option<Config>,
    pub has_data: bool,
    pub has_left: bool,
    pub has_joined: bool,
    pub talos: TalosVersion,
    /// What an upgrade has installed for the next boot.
    pub next_talos: Option<TalosVersion>,
    pub components: BTreeMap<Component, KubernetesVersion>,
}

#[derive(Clone, Debug, Default)]
pub struct Guests {
    pub disks: BTreeMap<Content, Installed>,
    pub running: BTreeMap<String, Content>,
    pub members: BTreeMap<String, Content>,
    pub registered: BTreeSet<String>,
    /// Counts bootstraps.
    pub generation: u32,
    /// An upgrade of Kubernetes has begun and not ended.
    pub upgrading: bool,
    /// The plan that is being carried out has taken a backup, or has itself started the cluster.
    pub backed_up: bool,
}

impl Guests {
    pub fn boot(&mut self, name: &str, disk: Content) {
        self.running.insert(name.to_owned(), disk);
        let installed = self.disks.entry(disk).or_default();
        installed.config = installed.staged.take().or(installed.config.take());
        installed.has_left = false;
        if let Some(next) = installed.next_talos.take() {
            installed.talos = next;
        }
    }

    pub fn of(&mut self, name: &str) -> Option<&mut Installed> {
        self.disks.get_mut(self.running.get(name)?)
    }
}

impl World {
    pub fn reachable(&self, name: &str) -> Option<(Content, &Installed)> {
        self.host.own_domain(name)?.plugged_into.as_ref()?;
        let disk = *self.guests.running.get(name)?;
        Some((disk, &self.guests.disks[&disk]))
    }

    fn votes(&self, name: &str) -> bool {
        self.reachable(name)
            .is_some_and(|(disk, _)| self.guests.members.get(name) == Some(&disk))
    }

    pub fn has_quorum(&self) -> bool {
        self.guests
            .members
            .keys()
            .filter(|name| self.votes(name))
            .count()
            > self.guests.members.len() / 2
    }

    /// Whether some member's disk is still there, and has not been given up.
    pub fn has_etcd_data(&self) -> bool {
        let Some(record) = &self.host.stored_record else {
            return false;
        };
        let mut contents = record
            .ready_files()
            .filter_map(|file| self.files.get(&file.path()));
        contents.any(|(_, content)| self.guests.members.values().any(|member| member == content))
    }

    /// Configured control planes join etcd by themselves, in place of any member of their name.
    pub fn let_them_join(&mut self) {
        for name in self
            .guests
            .running
            .clone()
            .into_keys()
            .filter(|name| names::role_of("milner", name) == Role::ControlPlane)
        {
            if let Some((disk, it)) = self.reachable(&name)
                && it.config.is_some()
                && !(it.has_data || it.has_left)
                && self.has_quorum()
            {
                self.guests.members.insert(name.clone(), disk);
                self.guests.of(&name).unwrap().has_data = true;
            }
        }
    }

    pub fn cluster(&self, doc: &Document) -> Cluster {
        let members = self.guests.members.iter().map(|(name, id)| Member {
            id: *id,
            name: name.clone(),
            ip: None,
            learner: false,
        });
        let talos = |name: &str, role| match self.reachable(name) {
            None => Talos::Silent("off".into()),
            Some((_, Installed { config: None, .. })) => Talos::Maintenance(None),
            Some((_, it)) => Talos::Ours(Facts {
                version: it.talos.clone(),
                images: crate::upgrading::images(&it.talos, it.components.clone()),
                stage: Stage::Running,
                boot_id: Some(String::new()),
                kubelet_running: true,
                has_joined: Some(it.has_joined),
                etcd: (role == Role::ControlPlane).then(|| Etcd {
                    has_data: Some(it.has_data),
                    ended: it.has_left,
                    members: (self.votes(name) && self.has_quorum())
                        .then(|| members.clone().collect()),
                }),
                ..Facts::default()
            }),
        };
        let node = |name: &String| {
            let trouble = self.reachable(name).is_none().then(|| "unknown".to_owned());
            let takes_pods = names::role_of("milner", name) == Role::Worker;
            (
                name.clone(),
                KubeNode {
                    upgrading: self.guests.upgrading,
                    name: name.clone(),
                    trouble,
                    takes_pods,
                    boot_id: Some(String::new()),
                    ..KubeNode::default()
                },
            )
        };
        let kubernetes = Kubernetes {
            nodes: self.guests.registered.iter().map(node).collect(),
            ..Kubernetes::default()
        };
        let mut cluster = Cluster {
            has_secrets: true,
            nodes: doc
                .known()
                .map(|(name, role)| (name.to_owned(), talos(name, role)))
                .collect(),
            kubernetes: if self.has_quorum() {
                Ok(kubernetes)
            } else {
                Err("no quorum".into())
            },
            settings: None,
        };
        let all_blank = doc
            .scope()
            .control_planes()
            .all(|name| doc.scope().is_blank(&cluster, name));
        let sources = doc
            .known()
            .filter(|(_, role)| all_blank || *role == Role::ControlPlane);
        let sources: Vec<&Installed> = sources
            .filter_map(|(name, _)| Some(self.reachable(name)?.1))
            .collect();
        let oldest = sources
            .iter()
            .filter_map(|it| it.components.values().next())
            .min();
        cluster.settings = (sources.iter().find_map(|it| it.config.as_ref()).zip(oldest)).map(
            |(config, oldest)| Settings {
                kubernetes_version: oldest.clone(),
                // As if it had been upgraded from the oldest release, so that it takes nodes of any.
                contract: Minor(11),
                ..config.settings.clone()
            },
        );
        cluster
    }
}

impl World {
    /// With no secrets to keep a copy of, and no credentials to write.
    pub fn configs(&self, doc: &Document, settings: &Settings) -> Configs {
        let state = |node: &Node| Some((node.name.clone(), Ok(self.compare(node, settings)?)));
        Configs {
            states: doc.selected().filter_map(state).collect(),
            images: Ok(crate::upgrading::wanted_images(
                doc,
                &settings.kubernetes_version,
            )),
            refusal: None,
            stale_credentials: Vec::new(),
            secrets_digest: None,
        }
    }

    pub fn compare(&self, node: &Node, settings: &Settings) -> Option<ConfigState> {
        let Some((
            _,
            Installed {
                config: Some(live),
                staged,
                ..
            },
        )) = self.reachable(&node.name)
        else {
            return None;
        };
        let wanted = Config::new(node, settings);
        let differences = [
            ("labels", live.labels != wanted.labels, false),
            (
                "vip",
                node.role == Role::ControlPlane && live.settings.vip != settings.vip,
                false,
            ),
            (
                "endpoint",
                live.settings.endpoint != settings.endpoint,
                true,
            ),
            ("patches", live.patches != wanted.patches, true),
        ];
        let difference = |(path, differs, reboot): (&str, bool, bool)| {
            differs.then(|| ConfigDifference {
                path: path.into(),
                from: None,
                to: None,
                reboot,
                is_risky: false,
                restarts: None,
                note: None,
            })
        };
        Some(ConfigState {
            differences: differences.into_iter().filter_map(difference).collect(),
            stale_staged: staged.as_ref().is_some_and(|staged| *staged != wanted),
            refusal: None,
        })
    }
}
