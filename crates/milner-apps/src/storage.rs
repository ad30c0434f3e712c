//! `[storage]`: the provisioner, and the volumes by which a claim finds its old data.
//!
//! The provisioner makes a new claim's folder on whichever node its pod was sent to. So a folder that holds
//! data gets a PersistentVolume first, which is tied to its node and reserved for the claim of its name.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use kube::api::ListParams;
use milner_model::spec::Storage;
use milner_model::{Action, Change, Cluster, Code, Error, Node, Result, Spec};
use milner_talos_api::kubernetes::marks::{MILNER, has_manager};
use milner_talos_api::{CallResult, Live};
use serde_json::{Value, json};

use crate::manifest;
use crate::object::{Id, Object};
use crate::server::Server;

pub const PLACE: &str = "[storage]";
const CLASS: &str = "local-path";
/// A claim binds only to a volume that is large enough. Nothing enforces the size of either.
const ANY_SIZE: &str = "1Pi";

fn nodes<'a>(spec: &'a Spec, storage: &'a Storage) -> impl Iterator<Item = &'a Node> {
    let nodes = spec.nodes.iter();
    nodes.filter(|node| node.mounted_volumes().any(|own| *own == storage.volume))
}

/// Its label `kubernetes.io/hostname`.
fn hostname<'a>(cluster: &'a Cluster, node: &'a Node) -> &'a str {
    match cluster.kube_node(&node.name) {
        Some(registered) => &registered.name,
        None => node.hostname().split('.').next().unwrap_or_default(),
    }
}

fn folder(storage: &Storage) -> String {
    format!("/var/mnt/{}/claims", storage.volume)
}

fn object(body: Value) -> Result<Object> {
    manifest::object(body, "default", PLACE.into()).map_err(unusable)
}

fn unusable(why: String) -> Error {
    let message = format!("cannot make the objects of {PLACE}: {why}");
    Error::input(Code::BadConfig, message, "correct `volume` under [storage]")
}

/// The StorageClass and its provisioner.
pub fn objects(spec: &Spec, cluster: &Cluster) -> Result<Vec<Object>> {
    let Some(storage) = &spec.storage else {
        return Ok(Vec::new());
    };
    let hostnames = Vec::from_iter(nodes(spec, storage).map(|node| hostname(cluster, node)));
    let text = include_str!("storage.yaml")
        .replace("values: NODES", &format!("values: {}", json!(hostnames)))
        .replace("FOLDER", &json!(folder(storage)).to_string());
    let documents = manifest::documents(&text).map_err(|flaw| unusable(flaw.why))?;
    documents
        .into_iter()
        .map(|(_, body)| object(body))
        .collect()
}

/// What must be done before any claim is made.
#[derive(Default)]
pub struct Reservations {
    /// For data that has no PersistentVolume.
    pub new: Vec<(Object, Change)>,
    /// Volumes whose claim is gone. Kubernetes would never bind them again.
    pub released: Vec<(Id, Change)>,
    /// No claim may be made while there is one.
    pub refusals: Vec<Error>,
}

impl Reservations {
    pub async fn find(spec: &Spec, server: &Server, live: &Live) -> Result<Self> {
        let mut found = Self::default();
        let Some(storage) = &spec.storage else {
            return Ok(found);
        };
        found.refusals.extend(foreign_class(server).await?);
        let root = folder(storage);
        let served = found.look_at_volumes(server, &root).await?;

        let mut holders = BTreeMap::<_, Vec<&Node>>::new();
        for node in nodes(spec, storage) {
            let facts = live.cluster.facts(&node.name);
            let has_mounted = facts
                .is_some_and(|it| it.stage.is_up() && !it.unmounted.contains_key(&storage.volume));
            let Some(talos) = live.client(&node.name).filter(|_| has_mounted) else {
                found.refusals.push(unseen(node, storage));
                continue;
            };
            for namespace in talos.folders_in(&root).await? {
                for name in talos.folders_in(&format!("{root}/{namespace}")).await? {
                    let claim = Claim {
                        namespace: namespace.clone(),
                        name,
                    };
                    let path = claim.path(&root);
                    if claim.has_valid_name()
                        && !served.contains(&path)
                        && !talos.names_in(&path).await?.is_empty()
                    {
                        holders.entry(claim).or_default().push(node);
                    }
                }
            }
        }

        for (claim, nodes) in holders {
            let [node] = nodes[..] else {
                found.refusals.push(ambiguous(&claim.path(&root), &nodes));
                continue;
            };
            let volume = object(claim.volume(&root, hostname(&live.cluster, node)))?;
            let note = format!("for the data of the claim {claim} on {}", node.name);
            let change = volume.id.change(Action::Create).note(note);
            found.new.push((volume, change));
        }
        Ok(found)
    }

    /// Notes the released volumes, and returns the folders that have a volume.
    async fn look_at_volumes(&mut self, server: &Server, root: &str) -> Result<BTreeSet<String>> {
        let (api, all) = (&server.api, ListParams::default());
        let volumes = kube::Api::<PersistentVolume>::all(api.client.clone());
        let claims = kube::Api::<PersistentVolumeClaim>::all(api.client.clone());
        // In this order, a volume's claim is listed unless it is gone.
        let volumes = api.call("list the volumes", volumes.list(&all)).await?;
        let claims = api
            .call("list the claims", claims.list_metadata(&all))
            .await?;

        let mut served = BTreeSet::new();
        for volume in volumes {
            let name = volume.name_any();
            let spec = volume.spec.unwrap_or_default();
            let path = spec
                .host_path
                .map(|it| it.path)
                .or(spec.local.map(|it| it.path));
            let Some(path) = path.filter(|path| path.starts_with(&format!("{root}/"))) else {
                continue;
            };
            served.insert(path.trim_end_matches('/').to_owned());
            if let Some(uid) = spec.claim_ref.and_then(|claim| claim.uid)
                && claims
                    .iter()
                    .all(|claim| claim.uid().as_ref() != Some(&uid))
                && spec.persistent_volume_reclaim_policy.as_deref() == Some("Retain")
            {
                let id = Id {
                    group: String::new(),
                    kind: "PersistentVolume".into(),
                    namespace: None,
                    name,
                };
                let note = format!("keeps {path} for the next claim of that name");
                self.released
                    .push((id.clone(), id.change(Action::Update).note(note)));
            }
        }
        Ok(served)
    }
}

/// Makes a released volume wait for a claim with the name of its last one.
pub async fn reserve_again(server: &Server, volume: &Id) -> CallResult<()> {
    let spec = json!({
        "capacity": { "storage": ANY_SIZE },
        "claimRef": { "uid": null, "resourceVersion": null },
    });
    server.merge(volume, json!({ "spec": spec })).await
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Claim {
    namespace: String,
    name: String,
}

impl Claim {
    fn path(&self, root: &str) -> String {
        format!("{root}/{self}")
    }

    /// A folder that someone has renamed, such as `data_old`, is no claim's.
    fn has_valid_name(&self) -> bool {
        let mut labels = self.name.split('.').chain([self.namespace.as_str()]);
        labels.all(|label| {
            let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
            !label.is_empty() && label.trim_matches('-') == label && label.chars().all(is_allowed)
        })
    }

    /// As the provisioner would have made it, so that it can delete the folder when it is told to.
    fn volume(&self, root: &str, node: &str) -> Value {
        let Self { namespace, name } = self;
        let on_node =
            json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [node] });
        json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {
                "name": format!("{namespace}.{name}"),
                "annotations": {
                    "pv.kubernetes.io/provisioned-by": "rancher.io/local-path",
                    "local.path.provisioner/selected-node": node,
                },
            },
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": { "storage": ANY_SIZE },
                "claimRef": { "namespace": namespace, "name": name },
                "hostPath": { "path": self.path(root), "type": "Directory" },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] } },
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": CLASS,
            },
        })
    }
}

impl std::fmt::Display for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Someone else's provisioner has other folders, which a new cluster's claims would not find.
async fn foreign_class(server: &Server) -> CallResult<Option<Error>> {
    let id = Id {
        group: "storage.k8s.io".into(),
        kind: "StorageClass".into(),
        namespace: None,
        name: CLASS.into(),
    };
    let class = server.get(&id, None).await?;
    Ok(class
        .filter(|it| !has_manager(&it.metadata, MILNER))
        .map(|_| {
            Error::input(
                Code::BadConfig,
                format!("the cluster has a StorageClass {CLASS} that {PLACE} has not made"),
                format!("remove {PLACE} from the config, or uninstall that provisioner first"),
            )
        }))
}

fn unseen(node: &Node, storage: &Storage) -> Error {
    let (name, volume) = (&node.name, &storage.volume);
    Error::failed(
        Code::VolumeNotMounted,
        format!(
            "no app is deployed until {name} has mounted its volume {volume}, which may hold a claim's data"
        ),
        "`just doctor` says what the node lacks",
    )
}

fn ambiguous(path: &str, nodes: &[&Node]) -> Error {
    let names = Vec::from_iter(nodes.iter().map(|node| node.name.as_str()));
    Error::failed(
        Code::AmbiguousClaim,
        format!("{} each hold data in {path}", names.join(" and ")),
        "`talosctl -n NODE ls -l` shows each; with kubectl, make a PersistentVolume for the one to use",
    )
}
