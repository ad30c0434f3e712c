//! What Kubernetes and milner need of a node's kubelet and control plane.

use milner_model::images::Component;
use milner_model::labels::kubelet_may_set;
use milner_model::{Endpoint, KubernetesVersion, Role};

use super::{Verdict, refuse, table};
use crate::MachineConfig;
use crate::components::places;
use crate::generate::Generator;
use crate::yaml::{Yaml, boolean};

const ENDPOINT: &str = "cluster.controlPlane.endpoint";

/// milner waits for each node's Node, and finds it by the hostname.
pub(super) fn registration(config: &MachineConfig, ours: &Generator) -> Verdict {
    const SKIP: &str = "machine.kubelet.skipNodeRegistration";
    const OVERRIDE: &str = "machine.kubelet.extraArgs.hostname-override";
    if config
        .texts(SKIP)
        .into_iter()
        .any(|word| boolean(word) == Some(true))
    {
        let why = "it keeps the kubelet from registering its Node, which would never be Ready";
        return refuse(SKIP, why, "remove skipNodeRegistration from the patch");
    }
    let wanted = ours.node.hostname();
    if let Some(name) = config
        .texts(OVERRIDE)
        .into_iter()
        .find(|name| *name != wanted)
    {
        let why = format!("it registers the Node as {name}, but milner looks for {wanted}");
        let hint = format!(
            "remove that from the patch, and put `hostname = {name:?}` under {}",
            table(ours)
        );
        return refuse(OVERRIDE, why, hint);
    }
    Ok(())
}

/// milner and the other nodes reach each API server at its node's address, on the usual port.
pub(super) fn api_server(config: &MachineConfig, ours: &Generator) -> Verdict {
    const BIND: &str = "cluster.apiServer.extraArgs.bind-address";
    if ours.node.role != Role::ControlPlane {
        return Ok(());
    }
    for field in [
        "cluster.controlPlane.localAPIServerPort",
        "cluster.apiServer.extraArgs.secure-port",
    ] {
        for text in config.texts(field) {
            if let Ok(port @ 1..) = text.parse::<u16>()
                && port != Endpoint::PORT
            {
                let why = format!(
                    "it moves the API server to port {port}, but milner reaches it on {}",
                    Endpoint::PORT
                );
                return refuse(field, why, "remove the port from the patch");
            }
        }
    }
    let own = ours.node.ip.to_string();
    for address in config.texts(BIND) {
        if !["0.0.0.0", "::", &own].contains(&address) {
            let why = format!(
                "it has the API server listen only on {address}, but milner reaches it on {own}"
            );
            return refuse(BIND, why, "remove bind-address from the patch");
        }
    }
    Ok(())
}

/// An endpoint outside the subnet may be the user's load balancer. Inside it, milner knows who answers.
pub(super) fn endpoint(config: &MachineConfig, ours: &Generator) -> Verdict {
    let network = &ours.spec.network;
    for text in config.texts(ENDPOINT) {
        if let Ok(endpoint) = text.parse::<Endpoint>()
            && endpoint != ours.settings.endpoint
            && let Some(ip) = endpoint.ip()
            && network.cidr.contains(&ip)
            && ip != network.gateway()
            && Some(ip) != ours.settings.vip
            && ours.spec.control_planes().all(|node| node.ip != ip)
        {
            let why = format!("it sets the endpoint to {ip}, where no control plane would answer");
            let hint =
                format!("remove that from the patch, and put `vip = \"{ip}\"` under [network]");
            return refuse(ENDPOINT, why, hint);
        }
    }
    Ok(())
}

/// A worker sets its taints as its kubelet, which may not once the Node exists. Its labels then fail too.
pub(super) fn taints(config: &MachineConfig, ours: &Generator) -> Verdict {
    const TAINTS: &str = "machine.nodeTaints";
    let Some(taints) = config
        .setting(TAINTS)
        .filter(|_| ours.node.role == Role::Worker)
    else {
        return Ok(());
    };
    let registered = config.items("machine.kubelet.extraConfig.registerWithTaints");
    let mut written = Vec::new();
    for (key, text) in taints.entries() {
        let text = text.text().unwrap_or_default();
        let (value, effect) = text.split_once(':').unwrap_or(("", text));
        // A taint that the Node is born with needs no change.
        let is_the_same = |taint: &Yaml| {
            ["key", "value", "effect"].map(|part| taint.text_at(part).unwrap_or_default())
                == [key.as_str(), value, effect]
        };
        if registered.iter().any(is_the_same) {
            continue;
        }
        written.push(match value {
            "" => format!("{key}:{effect}"),
            _ => format!("{key}={value}:{effect}"),
        });
    }
    if written.is_empty() {
        return Ok(());
    }
    let why = "it has the worker taint its own Node, which Kubernetes forbids";
    let hint = format!(
        "put `taints = {written:?}` under [workers] or {}, and milner sets them",
        table(ours)
    );
    refuse(TAINTS, why, hint)
}

/// A worker sets its labels as its kubelet, and one that Kubernetes forbids it stops all the others.
pub(super) fn labels(config: &MachineConfig, ours: &Generator) -> Verdict {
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
pub(super) fn images(config: &MachineConfig, ours: &Generator) -> Verdict {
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
