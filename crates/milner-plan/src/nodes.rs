//! What a running node lacks: in its machine config, in Kubernetes, or on its way to being ready.

use milner_core::labels::{self, Labels};
use milner_core::{Action, Change, ConfigDifference, Document, Error, Impact, Node, Resource, Restarts, Result, Role};

use crate::cluster::{Cluster, Facts, RUNNING, Talos};
use crate::op::shown;
use crate::rebuild::vm_of;

/// How a node's machine config differs from the wanted one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigState {
    /// Of the config in use.
    pub differences: Vec<ConfigDifference>,
    /// Another config is saved for the next boot, and it is not the wanted one.
    pub stale_staged: bool,
}

impl ConfigState {
    pub fn needs_reboot(&self) -> bool {
        self.differences.iter().any(|difference| difference.reboot)
    }

    pub fn restarts(&self, what: Restarts) -> bool {
        self.differences.iter().any(|difference| difference.restarts == Some(what))
    }

    pub fn changes(&self, node: &str) -> Vec<Change> {
        let update = || Change::new(Action::Update, Resource::MachineConfig, node);
        let change = |it: &ConfigDifference| {
            let impact = if it.reboot { Impact::Restart } else { Impact::Safe };
            let change = update().field(&it.path, shown(it.from.as_ref()), shown(it.to.as_ref()));
            Change { impact, note: it.note.clone(), ..change }
        };
        let staged = self.stale_staged && self.differences.is_empty();
        let staged = staged.then(|| update().note("drop the config that was saved for the next boot"));
        self.differences.iter().map(change).chain(staged).collect()
    }
}

/// Writing the talosconfig or the kubeconfig.
pub fn credentials(doc: &Document, resource: Resource) -> Change {
    Change::new(Action::Write, resource, doc.cluster.secrets_dir.join(resource.to_string()).display())
}

pub fn install(node: &Node) -> Change {
    Change::new(Action::Create, Resource::MachineConfig, &node.name).note("and set Talos up")
}

/// A kubelet registers its Node only when it starts.
pub fn register(node: &Node) -> Change {
    Change::new(Action::Register, Resource::Node, &node.name).note("restart its kubelet")
}

pub fn uncordon(node: &Node) -> Change {
    Change::new(Action::Uncordon, Resource::Node, &node.name)
}

/// The differences in the labels that go through the Kubernetes API.
pub fn label_changes(cluster: &Cluster, node: &Node) -> Vec<Change> {
    let Some(live) = cluster.kube_node(&node.name) else {
        return Vec::new();
    };
    let wanted: Labels = labels::restricted(&node.labels);
    let keys = wanted.keys().chain(live.our_labels.iter().filter(|key| !wanted.contains_key(*key)));
    keys.filter(|key| {
        live.labels.get(*key) != wanted.get(*key) || live.our_labels.contains(*key) != wanted.contains_key(*key)
    })
    .map(|key| {
        let (from, to) = (shown(live.labels.get(key)), shown(wanted.get(key)));
        Change::new(Action::Update, Resource::Node, &node.name).field(format!("label {key}"), from, to)
    })
    .collect()
}

/// What `milner-talos wait` would set right in Kubernetes.
pub fn kubernetes_changes(cluster: &Cluster, node: &Node) -> Vec<Change> {
    let mut changes = label_changes(cluster, node);
    match cluster.kube_node(&node.name) {
        Some(live) if live.cordoned_by_us => changes.push(uncordon(node)),
        None if is_unregistered(cluster, node) => changes.push(register(node)),
        _ => {}
    }
    changes
}

pub fn is_unregistered(cluster: &Cluster, node: &Node) -> bool {
    cluster.kubernetes.is_ok()
        && cluster.kube_node(&node.name).is_none()
        && cluster.facts(&node.name).is_some_and(|facts| facts.kubelet_running && facts.has_joined == Some(true))
}

fn is_outside_etcd(cluster: &Cluster, node: &Node) -> bool {
    !cluster.is_healthy_member(&node.name)
        && cluster.members().is_some_and(|members| members.iter().all(|member| !member.is(&node.name, Some(node.ip))))
}

/// It left etcd, and joins again when it boots.
pub fn has_left_etcd(cluster: &Cluster, node: &Node) -> bool {
    is_outside_etcd(cluster, node)
        && cluster.etcd(&node.name).is_some_and(|etcd| etcd.ended && etcd.has_data == Some(false))
}

/// It was removed from etcd while it was away, and its old data keeps it out.
pub fn is_evicted(cluster: &Cluster, node: &Node) -> bool {
    is_outside_etcd(cluster, node) && cluster.etcd(&node.name).is_some_and(|etcd| etcd.has_data == Some(true))
}

/// Why a node is not well although no wait would mend it. None of these holds up the steps that may.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caveat<'a> {
    /// With what the Node says.
    NoCni { trouble: &'a str },
    /// It waits for its own configuration, and keeps the boot from ending.
    Extension { service: &'a str, message: &'a str },
    /// With Talos's error, if it has one.
    Unmounted { volume: &'a str, error: Option<&'a str> },
}

/// Whether a Node's reason for not being Ready is the want of a network plugin, and nothing else.
pub fn is_about_cni(trouble: &str) -> bool {
    // The kubelet lists several reasons in brackets.
    trouble.contains("NetworkPluginNotReady") && !trouble.starts_with('[')
}

/// What `up` leaves to the user.
pub fn caveats<'a>(cluster: &'a Cluster, node: &Node) -> Vec<Caveat<'a>> {
    let Some(facts) = cluster.facts(&node.name) else {
        return Vec::new();
    };
    // Only a control plane's config says what the cluster installs. A Ready Node shows that the user has brought one.
    let mut control_planes = cluster.nodes.keys().filter_map(|name| cluster.facts(name)).filter(|it| it.etcd.is_some());
    let none_comes = control_planes.next().is_some_and(|it| it.lacks_cni && !it.has_manifests)
        && cluster.kubernetes.iter().flat_map(|it| it.nodes.values()).all(|it| it.trouble.is_some());
    let trouble = cluster.kube_node(&node.name).and_then(|it| it.trouble.as_deref());
    let cni = trouble.filter(|trouble| none_comes && is_about_cni(trouble)).map(|trouble| Caveat::NoCni { trouble });
    let extensions = (facts.waiting.iter())
        .filter(|(service, message)| service.starts_with("ext-") && message.contains("extension service config"))
        .map(|(service, message)| Caveat::Extension { service, message });
    let volumes = facts.unmounted.iter().map(|(volume, error)| Caveat::Unmounted { volume, error: error.as_deref() });
    cni.into_iter().chain(extensions).chain(volumes).collect()
}

/// The lowest layer at which a node is not ready yet, [`caveats`] aside: what `up` waits for.
pub fn obstacle(cluster: &Cluster, node: &Node) -> Option<String> {
    obstacle_up_to_the_node(cluster, node).or_else(|| {
        // A Node is Ready before the scheduler is. An upgrade of Kubernetes must be able to replace one that fails.
        let is_awaited = lacks_a_component(cluster.facts(&node.name)?) && !cluster.is_upgrading_kubernetes();
        is_awaited.then(|| with_causes("the control plane's pods are not ready", cluster, &node.name))
    })
}

/// The same, without the scheduler and the controller manager, which no step of a plan needs.
pub(crate) fn obstacle_up_to_the_node(cluster: &Cluster, node: &Node) -> Option<String> {
    lowest_layer(cluster, node, &caveats(cluster, node))
}

/// The lowest layer at which a node is not healthy, for whatever reason.
pub fn ailment(cluster: &Cluster, node: &Node) -> Option<String> {
    lowest_layer(cluster, node, &[])
}

fn lowest_layer(cluster: &Cluster, node: &Node, excuses: &[Caveat]) -> Option<String> {
    let facts = match cluster.nodes.get(&node.name) {
        Some(Talos::Ours(facts)) => facts,
        Some(Talos::Silent(reason)) => return Some(format!("Talos does not answer: {reason}")),
        Some(Talos::Maintenance(_)) => return Some("Talos has no config".into()),
        Some(Talos::Foreign) | None => return Some("Talos does not answer to our secrets".into()),
    };
    if ![RUNNING, "booting"].contains(&facts.stage.as_str()) {
        return Some(format!("Talos is {}", facts.stage));
    }
    if node.role == Role::ControlPlane {
        if !cluster.is_healthy_member(&node.name) {
            return Some(with_causes("etcd is not healthy", cluster, &node.name));
        }
        if let Some(trouble) = &facts.api_trouble {
            return Some(format!("the API server is not ready: {trouble}"));
        }
    }
    let kubernetes = match &cluster.kubernetes {
        Ok(kubernetes) => kubernetes,
        Err(reason) => return Some(format!("Kubernetes does not answer: {reason}")),
    };
    let Some(live) = kubernetes.nodes.get(&node.name) else {
        return Some(with_causes("its kubelet has not registered the Node", cluster, &node.name));
    };
    if facts.boot_id.is_none() || live.boot_id != facts.boot_id {
        return Some(with_causes("its kubelet has not reported since the boot", cluster, &node.name));
    }
    if live.cordoned_by_talos {
        return Some("Talos has not uncordoned it yet".into());
    }
    if let Some(trouble) = live.trouble.as_deref().filter(|trouble| !excuses.contains(&Caveat::NoCni { trouble })) {
        return Some(format!("the Node is not Ready: {trouble}"));
    }
    let mut labels =
        facts.labels.iter().filter(|(key, _)| !node.labels.contains_key(*key) || labels::kubelet_may_set(key));
    if let Some((key, _)) = labels.find(|(key, value)| live.labels.get(*key) != Some(value)) {
        return Some(format!("its kubelet has not set the label {key}"));
    }
    // A boot that does not end makes Talos reboot after 70 minutes, however well Kubernetes is.
    let cannot_end = excuses.iter().any(|excuse| matches!(excuse, Caveat::Extension { .. }))
        && facts.waiting.keys().all(|service| service.starts_with("ext-"));
    (facts.stage != RUNNING && !cannot_end).then(|| with_causes("Talos has not finished booting", cluster, &node.name))
}

/// Whether one of Kubernetes' own static pods is not ready. Those of `machine.pods` are the user's to judge.
pub fn lacks_a_component(facts: &Facts) -> bool {
    let Some(pods) = facts.unmet.iter().find(|condition| condition.starts_with("staticPods:")) else {
        return false;
    };
    ["apiserver", "controller-manager", "scheduler"]
        .iter()
        .any(|name| pods.contains(&format!("kube-system/kube-{name}-")))
}

/// A symptom, with what the node's Talos says it is waiting for.
pub fn with_causes(symptom: &str, cluster: &Cluster, node: &str) -> String {
    let Some(facts) = cluster.facts(node) else {
        return symptom.to_owned();
    };
    let services = facts.waiting.iter().map(|(service, message)| format!("{service}: {message}"));
    let causes: Vec<String> = services.chain(facts.unmet.iter().cloned()).collect();
    if causes.is_empty() { symptom.to_owned() } else { format!("{symptom} ({})", causes.join("; ")) }
}

/// Nodes that have other secrets, or may have, are never given new ones or wiped.
pub fn check_trust(doc: &Document, cluster: &Cluster) -> Result<()> {
    let is_foreign = |name: &&str| cluster.nodes.get(*name) == Some(&Talos::Foreign);
    let may_be_configured = |name: &&str| {
        vm_of(doc, name).is_some_and(|vm| vm.has_disk == Some(true))
            && !matches!(cluster.nodes.get(*name), Some(Talos::Maintenance(_)))
    };
    let names = doc.known().map(|(name, _)| name);
    let strangers: Vec<&str> =
        names.filter(|name| is_foreign(name) || (!cluster.has_secrets && may_be_configured(name))).collect();
    if strangers.is_empty() { Ok(()) } else { Err(untrusted(doc, cluster.has_secrets, &strangers)) }
}

pub fn untrusted(doc: &Document, has_secrets: bool, nodes: &[&str]) -> Error {
    let (file, nodes) = (doc.cluster.secrets_dir.join("secrets.yaml"), nodes.join(", "));
    let hint = "put the cluster's own secrets.yaml there, or set cluster.secrets_dir to its folder; \
                a backup holds it (`tar -xzf ARCHIVE secrets.yaml`, or `just restore ARCHIVE`); \
                if it is lost, `just down --no-backup` removes the nodes and keeps the persistent volumes";
    if has_secrets {
        Error::failed(
            "wrong-secrets",
            format!("{} is not the secrets of {nodes}: they have another CA", file.display()),
            hint,
        )
    } else {
        Error::failed(
            "no-secrets",
            format!("{} is missing, and {nodes} may have been set up with it", file.display()),
            hint,
        )
    }
}
