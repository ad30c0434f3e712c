//! Where a patch sets what milner sets too: the patch wins if the node still works, and is refused if not.

mod hostname;
mod install;
mod network;

use milner_model::images::Component;
use milner_model::labels::kubelet_may_set;
use milner_model::{KubernetesVersion, Role, names};

use crate::MachineConfig;
use crate::components::places;
use crate::generate::{Generator, machine_type};

#[derive(PartialEq)]
pub(crate) struct Conflict {
    /// Names both sides.
    pub why: String,
    pub hint: String,
    /// The dotted path at which a patch most often causes it.
    pub field: &'static str,
}

fn refuse(field: &'static str, why: impl Into<String>, hint: impl Into<String>) -> Verdict {
    Err(Conflict {
        why: why.into(),
        hint: hint.into(),
        field,
    })
}

type Verdict = Result<(), Conflict>;

/// Takes milner's side out of the config wherever a patch has won, and returns the conflicts that are left.
pub(crate) fn settle(config: &mut MachineConfig, ours: &Generator) -> Vec<Conflict> {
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
    format!(
        "[nodes.{}]",
        names::short(&ours.spec.cluster.name, name).unwrap_or(name)
    )
}

fn identity(config: &MachineConfig, ours: &Generator) -> Verdict {
    let wanted = machine_type(ours.node.role);
    if config.text("machine.type") != Some(wanted) {
        return refuse(
            "machine.type",
            format!("it changes machine.type, which milner sets to {wanted}"),
            "remove that from the patch: a node's name decides its role",
        );
    }
    if config.text("machine.ca.crt") != Some(ours.secrets.os.certificate.encoded()) {
        return refuse(
            "machine.ca",
            "it changes machine.ca from the one in secrets.yaml, which would lock milner out of the node",
            "remove that from the patch; `milner-talos secrets import FILE` takes secrets of your own",
        );
    }
    Ok(())
}

/// A worker sets its labels as its kubelet, and one that Kubernetes forbids it stops all the others.
fn labels(config: &MachineConfig, ours: &Generator) -> Verdict {
    if ours.node.role != Role::Worker {
        return Ok(());
    }
    for (key, value) in config.node_labels() {
        let why = match ours.node.labels.get(&key) {
            _ if kubelet_may_set(&key) => continue,
            Some(own) if *own == value => continue,
            Some(own) => format!(
                "it sets the label {key} to {value:?}, but `labels` in the config sets it to {own:?}"
            ),
            None => format!(
                "it has the worker set its label {key}, which Kubernetes forbids: it would get no label at all"
            ),
        };
        let hint = format!(
            "put `labels = {{ {key:?} = {value:?} }}` under [workers] or {}, and milner sets it",
            table(ours)
        );
        return refuse("machine.nodeLabels", why, hint);
    }
    Ok(())
}

/// The node checks the same four tags, but only once it has been built.
fn images(config: &MachineConfig, ours: &Generator) -> Verdict {
    check_image(config, ours, Component::Kubelet)?;
    if ours.node.role == Role::ControlPlane {
        for component in [
            Component::ApiServer,
            Component::ControllerManager,
            Component::Scheduler,
        ] {
            check_image(config, ours, component)?;
        }
    }
    Ok(())
}

fn check_image(config: &MachineConfig, ours: &Generator, component: Component) -> Verdict {
    let (field, kind) = places(component);
    let Some(image) = config.text(field).or(config.text_in(kind, "image")) else {
        return Ok(());
    };
    let wanted = &ours.settings.kubernetes_version;
    let why = match tagged_version(image) {
        // The cluster's own version is for the plan to judge, which knows whether an upgrade is under way.
        Some(version) if version == *wanted => return Ok(()),
        Some(version) => match ours.spec.cluster.talos_version.check_runs(&version) {
            Ok(()) => return Ok(()),
            Err(error) => format!("it sets {field}, but {}", error.message),
        },
        None => format!("its {field} has no tag such as :{wanted}, which Talos demands"),
    };
    let hint = "correct the tag, or remove the image from the patch and set `kubernetes_version` under [cluster]";
    refuse(field, why, hint)
}

/// Talos takes only a tag that starts with `v`.
fn tagged_version(image: &str) -> Option<KubernetesVersion> {
    let (_, tag) = image.split('@').next()?.rsplit_once(":v")?;
    tag.parse().ok().map(KubernetesVersion)
}
