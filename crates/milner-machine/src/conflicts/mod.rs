//! Where a patch sets what milner sets too: the patch wins if the node still works, and is refused if not.

mod hostname;
mod install;
mod network;

use milner_core::labels::kubelet_may_set;
use milner_core::{KubernetesVersion, Role, names};

use crate::generate::{Generator, machine_type};
use crate::{MachineConfig, check_kubernetes};

#[derive(PartialEq)]
pub(crate) struct Conflict {
    /// Names both sides.
    pub why: String,
    pub hint: String,
    /// Where a patch may have caused it.
    pub fields: Vec<Vec<String>>,
}

impl Conflict {
    /// `fields` holds dotted paths, with spaces between them.
    fn new(fields: &str, why: impl Into<String>, hint: impl Into<String>) -> Self {
        let fields = fields.split(' ').map(|field| field.split('.').map(str::to_owned).collect()).collect();
        Self { why: why.into(), hint: hint.into(), fields }
    }
}

type Verdict = Result<(), Conflict>;

/// Takes milner's side out of the config wherever a patch has won.
pub(crate) fn settle(config: &mut MachineConfig, ours: &Generator) -> Verdict {
    find_all(config, ours).into_iter().next().map_or(Ok(()), Err)
}

pub(crate) fn find_all(config: &mut MachineConfig, ours: &Generator) -> Vec<Conflict> {
    let verdicts = [
        identity(config, ours),
        hostname::settle(config, ours),
        install::check(config, ours),
        network::settle(config, ours),
        network::check_vip(config, ours),
        labels(config, ours),
        images(config, ours),
    ];
    verdicts.into_iter().filter_map(Result::err).collect()
}

/// The node's own table in milner.toml.
fn table(ours: &Generator) -> String {
    let name = &ours.node.name;
    format!("[nodes.{}]", names::short(&ours.doc.cluster.name, name).unwrap_or(name))
}

fn identity(config: &MachineConfig, ours: &Generator) -> Verdict {
    let wanted = machine_type(ours.node.role);
    if config.text("machine.type") != Some(wanted) {
        return Err(Conflict::new(
            "machine.type",
            format!("it changes machine.type, which milner sets to {wanted}"),
            "remove that from the patch: a node's name decides its role",
        ));
    }
    if config.text("machine.ca.crt") != Some(ours.secrets.os.certificate.encoded()) {
        return Err(Conflict::new(
            "machine.ca",
            "it changes machine.ca from the one in secrets.yaml, which would lock milner out of the node",
            "remove that from the patch; `milner-talos secrets import FILE` takes secrets of your own",
        ));
    }
    Ok(())
}

/// A worker sets its labels as its kubelet, and one that Kubernetes forbids it stops all the others.
fn labels(config: &MachineConfig, ours: &Generator) -> Verdict {
    let is_forbidden = |(key, value): &(String, String)| {
        ours.node.role == Role::Worker && !kubelet_may_set(key) && ours.node.labels.get(key) != Some(value)
    };
    let Some((key, value)) = config.node_labels().into_iter().find(is_forbidden) else { return Ok(()) };
    let why = match ours.node.labels.get(&key) {
        Some(own) => format!("it sets the label {key} to {value:?}, but `labels` in the config sets it to {own:?}"),
        None => {
            format!("it has the worker set its label {key}, which Kubernetes forbids: it would get no label at all")
        }
    };
    let hint =
        format!("put `labels = {{ {key:?} = {value:?} }}` under [workers] or {}, and milner sets it", table(ours));
    let fields = [["machine", "nodeLabels"], ["KubeNodeConfig", "labels"]];
    let fields = fields.map(|[root, map]| vec![root.to_owned(), map.to_owned(), key.clone()]).to_vec();
    Err(Conflict { why, hint, fields })
}

/// The node checks the same four tags, but only once it has been built.
fn images(config: &MachineConfig, ours: &Generator) -> Verdict {
    let components = [
        ("machine.kubelet.image", "KubeletConfig"),
        ("cluster.apiServer.image", "KubeAPIServerConfig"),
        ("cluster.controllerManager.image", "KubeControllerManagerConfig"),
        ("cluster.scheduler.image", "KubeSchedulerConfig"),
    ];
    let count = if ours.node.role == Role::Worker { 1 } else { components.len() };
    for (field, kind) in components.into_iter().take(count) {
        let Some(image) = config.text(field).or(config.text_in(kind, "image")) else { continue };
        let tag = image.split('@').next().and_then(|name| name.rsplit_once(":v"));
        let why = match tag.and_then(|(_, tag)| tag.parse().ok()).map(KubernetesVersion) {
            // The cluster's own version is for the plan to judge, which knows whether an upgrade is under way.
            Some(version) if version == ours.settings.kubernetes_version => continue,
            Some(version) => match check_kubernetes(&ours.doc.cluster.talos_version, &version) {
                Ok(()) => continue,
                Err(error) => format!("it sets {field}, but {}", error.message),
            },
            None => {
                format!("its {field} has no tag such as :{}, which Talos demands", ours.settings.kubernetes_version)
            }
        };
        let hint = "correct the tag, or remove the image from the patch and set `kubernetes_version` under [cluster]";
        return Err(Conflict::new(&format!("{field} {kind}.image"), why, hint));
    }
    Ok(())
}
