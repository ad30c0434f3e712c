//! What a running node lacks: in its machine config, in Kubernetes, or on its way to being ready.

use milner_model::cluster::{Cluster, Talos};
use milner_model::{
    Action, Change, Code, Error, Impact, Node, Resource, Result, Role, Scope, Size, Spec, labels,
    shown,
};

use crate::taints;

/// The memory, vCPUs and disk that Talos asks for.
pub fn minimum(role: Role) -> (Size, u32, Size) {
    match role {
        Role::ControlPlane => (Size::gib(2), 2, Size::gib(10)),
        Role::Worker | Role::Vm => (Size::gib(1), 1, Size::gib(10)),
    }
}

/// The path of the secrets, as a plan shows it.
pub(crate) fn secrets_file(spec: &Spec) -> String {
    spec.cluster
        .secrets_dir
        .join("secrets.yaml")
        .display()
        .to_string()
}

/// Writing the talosconfig or the kubeconfig.
pub fn credentials(scope: Scope, resource: Resource) -> Change {
    let file = scope.spec.cluster.secrets_dir.join(resource.to_string());
    Change::new(Action::Write, resource, file.display())
}

pub fn install(node: &Node) -> Change {
    Change::new(Action::Create, Resource::MachineConfig, &node.name).note("and set Talos up")
}

/// Brings a worker that has outlived its cluster into the new one.
pub fn register(node: &Node) -> Change {
    Change::new(Action::Register, Resource::Node, &node.name)
        .impact(Impact::Restart)
        .note("it reboots, and leaves the old cluster's pods behind")
}

pub fn uncordon(node: &Node) -> Change {
    Change::new(Action::Uncordon, Resource::Node, &node.name)
}

/// The differences in the labels that go through the Kubernetes API.
pub fn label_changes(cluster: &Cluster, node: &Node) -> Vec<Change> {
    let Some(live) = cluster.kube_node(&node.name) else {
        return Vec::new();
    };
    let wanted = labels::restricted(&node.labels);
    let unwanted = live
        .our_labels
        .iter()
        .filter(|key| !wanted.contains_key(*key));
    let mut changes = Vec::new();
    for key in wanted.keys().chain(unwanted) {
        let (from, to) = (live.labels.get(key), wanted.get(key));
        if from != to || live.our_labels.contains(key) != to.is_some() {
            let update = Change::new(Action::Update, Resource::Node, &node.name);
            changes.push(update.field(format!("label {key}"), shown(from), shown(to)));
        }
    }
    changes
}

/// What `milner-talos wait` would set right in Kubernetes.
pub(crate) fn kubernetes_changes(cluster: &Cluster, node: &Node) -> Vec<Change> {
    let mut changes = label_changes(cluster, node);
    changes.extend(taints::changes(cluster, node));
    if cluster
        .kube_node(&node.name)
        .is_some_and(|live| live.cordoned_by_us)
    {
        changes.push(uncordon(node));
    }
    changes
}

/// Whether its Node is gone. A kubelet registers only when it starts, and a restart of that alone is not
/// enough: the new Node gets another pod subnet, and the node's bridge and pods would keep the old one.
pub fn is_unregistered(cluster: &Cluster, node: &Node) -> bool {
    cluster.kubernetes.is_ok()
        && cluster.kube_node(&node.name).is_none()
        && cluster
            .facts(&node.name)
            .is_some_and(|facts| facts.kubelet_running && facts.has_joined == Some(true))
}

/// Nodes that have other secrets, or may have, are never given new ones or wiped.
pub(crate) fn check_trust(scope: Scope, cluster: &Cluster) -> Result<()> {
    let mut strangers = Vec::new();
    for (name, _) in scope.known() {
        let is_foreign = cluster.nodes.get(name) == Some(&Talos::Foreign);
        let may_be_configured =
            scope.status.disk(name).is_present() && !cluster.is_in_maintenance(name);
        if is_foreign || (may_be_configured && !cluster.has_secrets) {
            strangers.push(name);
        }
    }
    if strangers.is_empty() {
        return Ok(());
    }
    Err(untrusted(scope, cluster.has_secrets, &strangers))
}

pub fn untrusted(scope: Scope, has_secrets: bool, nodes: &[&str]) -> Error {
    let file = secrets_file(scope.spec);
    let nodes = nodes.join(", ");
    let hint = "put the cluster's own secrets.yaml there, or set cluster.secrets_dir to its folder; \
                a backup holds it (`tar -xzf ARCHIVE secrets.yaml`, or `just restore ARCHIVE`); \
                if it is lost, `just down --no-backup` removes the nodes and keeps the persistent volumes";
    if has_secrets {
        let message = format!("{file} is not the secrets of {nodes}: they have another CA");
        Error::failed(Code::WrongSecrets, message, hint)
    } else {
        let message = format!("{file} is missing, and {nodes} may have been set up with it");
        Error::failed(Code::NoSecrets, message, hint)
    }
}

pub fn no_control_plane(scope: Scope) -> Error {
    let mut states = Vec::new();
    for Node { name, .. } in scope.spec.control_planes() {
        let state = scope.status.not_running(name);
        states.push(format!(
            "{name} is {}",
            state.as_deref().unwrap_or("not serving")
        ));
    }
    Error::failed(
        Code::NoControlPlane,
        format!(
            "workers need a control plane to join, and {}",
            states.join(", ")
        ),
        "run `just control-plane` first, or `just up` for everything",
    )
}
