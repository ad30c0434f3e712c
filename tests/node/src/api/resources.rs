//! The COSI resources that the stand-in has.

use milner_wire::cosi::*;
use prost::Message;
use prost_types::value::Kind;
use serde_json::{Value, json};

use super::Role;
use super::status::machine_status;
use crate::config::kubernetes::StaticPod;
use crate::kube::manifests;
use crate::node::{Node, volumes};

pub const MACHINE_STATUS: (&str, &str) = ("runtime", "MachineStatuses.runtime.talos.dev");

pub struct Item {
    pub id: String,
    pub version: String,
    pub spec: Vec<u8>,
}

type Reader = fn(&Node) -> Vec<Item>;

/// Each type with its namespace and the role that it takes.
pub const TYPES: &[(&str, &str, Role, Reader)] = &[
    (MACHINE_STATUS.1, MACHINE_STATUS.0, Role::Reader, |node| {
        vec![item("machine", &machine_status(node))]
    }),
    (
        "MachineConfigs.config.talos.dev",
        "config",
        Role::Admin,
        machine_configs,
    ),
    (
        "ExtensionStatuses.runtime.talos.dev",
        "runtime",
        Role::Reader,
        extensions,
    ),
    (
        "HostnameStatuses.net.talos.dev",
        "network",
        Role::Reader,
        hostname,
    ),
    (
        "TimeStatuses.v1alpha1.talos.dev",
        "runtime",
        Role::Reader,
        time,
    ),
    (
        "Services.v1alpha1.talos.dev",
        "runtime",
        Role::Reader,
        services,
    ),
    (
        "Nodenames.kubernetes.talos.dev",
        "k8s",
        Role::Reader,
        nodename,
    ),
    (
        "KubeletSpecs.kubernetes.talos.dev",
        "k8s",
        Role::Admin,
        kubelet,
    ),
    (
        "StaticPods.kubernetes.talos.dev",
        "k8s",
        Role::Reader,
        static_pods,
    ),
    (
        "VolumeStatuses.block.talos.dev",
        "runtime",
        Role::Reader,
        user_volumes,
    ),
    (
        "Manifests.kubernetes.talos.dev",
        "controlplane",
        Role::Reader,
        bootstrap_manifests,
    ),
    (
        "APIServerConfigs.kubernetes.talos.dev",
        "controlplane",
        Role::Admin,
        |node| settings(node, StaticPod::ApiServer),
    ),
    (
        "SchedulerConfigs.kubernetes.talos.dev",
        "controlplane",
        Role::Reader,
        |node| settings(node, StaticPod::Scheduler),
    ),
    (
        "ControllerManagerConfigs.kubernetes.talos.dev",
        "controlplane",
        Role::Reader,
        |node| settings(node, StaticPod::ControllerManager),
    ),
];

fn item(id: &str, spec: &impl Message) -> Item {
    Item {
        id: id.to_owned(),
        version: "1".to_owned(),
        spec: spec.encode_to_vec(),
    }
}

fn machine_configs(node: &Node) -> Vec<Item> {
    let state = node.state();
    let texts = [
        ("persistent", state.saved_config.as_ref()),
        ("v1alpha1", state.config.as_ref().map(|it| &it.text)),
    ];
    let config = |(id, text): (_, Option<&String>)| {
        Some(item(
            id,
            &MachineConfigSpec {
                yaml_marshalled: text?.clone().into(),
            },
        ))
    };
    texts.into_iter().filter_map(config).collect()
}

/// Those of the running system, whatever an upgrade has put on the disk since.
fn extensions(node: &Node) -> Vec<Item> {
    let Some(installer) = node.system.as_ref().map(|system| &system.installer) else {
        return Vec::new();
    };
    let named = installer
        .extensions
        .iter()
        .map(|name| (name.as_str(), "v1.0.0", "Sidero Labs"));
    let schematic = installer
        .schematic
        .iter()
        .map(|id| ("schematic", id.as_str(), "Image Factory"));
    let status = |(number, (name, version, author)): (usize, (&str, &str, &str))| {
        let metadata = Some(ExtensionMetadata {
            name: name.into(),
            version: version.into(),
            author: author.into(),
        });
        item(
            &number.to_string(),
            &ExtensionStatusSpec {
                image: format!("{number}.sqsh"),
                metadata,
            },
        )
    };
    named.chain(schematic).enumerate().map(status).collect()
}

fn hostname(node: &Node) -> Vec<Item> {
    let status = |full: String| {
        let (hostname, domainname) = full.split_once('.').unwrap_or((&full, ""));
        item(
            "hostname",
            &HostnameStatusSpec {
                hostname: hostname.into(),
                domainname: domainname.into(),
            },
        )
    };
    Vec::from_iter(node.full_hostname(&node.state()).map(status))
}

fn time(node: &Node) -> Vec<Item> {
    vec![item(
        "node",
        &TimeStatusSpec {
            synced: node.time_is_in_sync(),
            epoch: 0,
            sync_disabled: node.time_sync_is_off(),
        },
    )]
}

fn services(node: &Node) -> Vec<Item> {
    let state = node.state();
    let spec = |healthy: Option<bool>| ServiceSpec {
        running: true,
        healthy: healthy == Some(true),
        unknown: healthy.is_none(),
    };
    state
        .services
        .iter()
        .filter(|(id, _)| state.is_running(id))
        .map(|(id, it)| item(id, &spec(it.healthy)))
        .collect()
}

fn nodename(node: &Node) -> Vec<Item> {
    let host = node.config().and_then(|_| node.host(&node.state()));
    Vec::from_iter(host.map(|host| {
        item(
            "nodename",
            &NodenameSpec {
                nodename: host.name,
            },
        )
    }))
}

fn kubelet(node: &Node) -> Vec<Item> {
    let image = node
        .config()
        .map(|config| config.kubelet_image(&node.release));
    Vec::from_iter(image.map(|image| item("kubelet", &KubeletSpecSpec { image })))
}

fn settings(node: &Node, pod: StaticPod) -> Vec<Item> {
    let Some(config) = node.config().filter(|config| config.is_control_plane()) else {
        return Vec::new();
    };
    let image = config.image_of(pod, &node.release);
    let item = match pod {
        StaticPod::ApiServer => item(pod.name(), &ApiServerConfigSpec { image }),
        _ => item(
            pod.name(),
            &ComponentConfigSpec {
                enabled: true,
                image,
            },
        ),
    };
    vec![Item {
        version: node.state().config_version(pod),
        ..item
    }]
}

fn static_pods(node: &Node) -> Vec<Item> {
    let state = node.state();
    let pod = |pod: StaticPod| {
        let annotations = json!({"talos.dev/config-version": state.config_version(pod)});
        let object =
            json!({"kind": "Pod", "metadata": {"name": pod.name(), "annotations": annotations}});
        item(
            pod.name(),
            &StaticPodSpec {
                pod: Some(to_struct(object)),
            },
        )
    };
    StaticPod::ALL
        .into_iter()
        .filter(|_| state.is_running("etcd"))
        .map(pod)
        .collect()
}

fn user_volumes(node: &Node) -> Vec<Item> {
    let status =
        |(name, error_message)| item(&format!("u-{name}"), &VolumeStatusSpec { error_message });
    volumes::statuses(&node.state())
        .into_iter()
        .map(status)
        .collect()
}

fn to_struct(object: Value) -> prost_types::Struct {
    let Value::Object(fields) = object else {
        return prost_types::Struct::default();
    };
    prost_types::Struct {
        fields: fields
            .into_iter()
            .map(|(key, value)| (key, to_value(value)))
            .collect(),
    }
}

fn to_value(value: Value) -> prost_types::Value {
    let kind = match value {
        Value::Null => Kind::NullValue(0),
        Value::Bool(flag) => Kind::BoolValue(flag),
        Value::Number(number) => Kind::NumberValue(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::StringValue(text),
        Value::Array(items) => Kind::ListValue(prost_types::ListValue {
            values: items.into_iter().map(to_value).collect(),
        }),
        object @ Value::Object(_) => Kind::StructValue(to_struct(object)),
    };
    prost_types::Value { kind: Some(kind) }
}

fn bootstrap_manifests(node: &Node) -> Vec<Item> {
    let Some(config) = node.config().filter(|config| config.is_control_plane()) else {
        return Vec::new();
    };
    let single = |object| SingleManifest {
        object: Some(to_struct(object)),
    };
    (manifests::all(&config, &node.release).into_iter())
        .filter_map(|(id, objects)| {
            Some(item(
                &id,
                &ManifestSpec {
                    items: objects.ok()?.into_iter().map(single).collect(),
                },
            ))
        })
        .collect()
}
