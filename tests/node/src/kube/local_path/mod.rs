//! A stand-in for the local-path provisioner 0.0.37. It works only while the provisioner's Deployment is ready, and
//! with the rights of its ServiceAccount. What it does not model, it refuses.

pub mod helper;
mod settings;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use helper::{Action, Helper};
use serde_json::{Value, json};
use settings::{Class, Settings};
use tokio::sync::Notify;

use super::Level;
use super::client::{Client, LOCAL, Metadata, NODES, NodeObject};
use crate::config::sections;
use crate::node::{Node, State};
use crate::pki::Authority;
use crate::sys;

const PROVISIONER: &str = "rancher.io/local-path";
const NAMESPACE: &str = "local-path-storage";
const DEPLOYMENT: &str = "local-path-provisioner";
const IMAGE_ARCHIVE: &str = "local-path-provisioner.tar";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/local-path-storage/deployments";
const CLAIMS: &str = "/api/v1/persistentvolumeclaims";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const HOSTNAME: &str = "kubernetes.io/hostname";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const VOLUME_NODE: &str = "local.path.provisioner/selected-node";
const RETRY_MILLIS: u64 = 1000;

sections! {
    struct Claim {
        metadata: Metadata,
        spec: ClaimSpec,
    }
    struct ClaimSpec {
        access_modes: Vec<String>,
        resources: Resources,
        selector: Option<Value>,
        storage_class_name: String,
        volume_mode: String,
        volume_name: String,
    }
    struct Resources {
        requests: BTreeMap<String, String>,
    }
    struct Volume {
        metadata: Metadata,
        spec: VolumeSpec,
        status: VolumeStatus,
    }
    struct VolumeSpec {
        host_path: Source,
        local: Option<Source>,
        persistent_volume_reclaim_policy: String,
    }
    struct Source {
        path: String,
    }
    struct VolumeStatus {
        phase: String,
    }
}

fn annotation<'a>(metadata: &'a Metadata, key: &str) -> Option<&'a str> {
    metadata.annotations.get(key).map(String::as_str)
}

impl Claim {
    /// The node that the scheduler has chosen, if the claim now waits for this provisioner.
    fn awaited_on(&self) -> Option<&str> {
        let asked = annotation(&self.metadata, "volume.kubernetes.io/storage-provisioner");
        let waits = asked == Some(PROVISIONER) && self.spec.volume_name.is_empty();
        annotation(&self.metadata, "volume.kubernetes.io/selected-node").filter(|_| waits)
    }

    fn reference(&self) -> Value {
        let Metadata {
            namespace,
            name,
            uid,
            ..
        } = &self.metadata;
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": namespace, "name": name, "uid": uid})
    }

    fn check(&self) -> Result<()> {
        let spec = &self.spec;
        ensure!(spec.selector.is_none(), "a claim may have no selector");
        ensure!(
            spec.volume_mode == "Filesystem",
            "a claim must be for a file system"
        );
        ensure!(
            spec.access_modes
                .iter()
                .all(|mode| mode.starts_with("ReadWriteOnce")),
            "a claim's access modes must be ReadWriteOnce or ReadWriteOncePod"
        );
        Ok(())
    }
}

async fn provision(api: &Client, claim: &Claim, node: &str) -> Result<()> {
    let name = format!("pvc-{}", claim.metadata.uid);
    if api
        .get::<Volume>(&format!("{VOLUMES}/{name}"))
        .await?
        .is_some()
    {
        return Ok(());
    }
    claim.check()?;
    let class_name = &claim.spec.storage_class_name;
    let class: Option<Class> = api.get(&format!("{CLASSES}/{class_name}")).await?;
    let class = class.context("the StorageClass is gone")?;
    let object: Option<NodeObject> = api.get(&format!("{NODES}/{node}")).await?;
    let labels = object.context("the Node is gone")?.metadata.labels;
    let settings = Settings::read(api).await?;
    let path = settings.path(&class, &claim.metadata, &name, node)?;
    let helper = Helper {
        action: Action::Create,
        volume: &name,
        node,
        path: &path,
    };
    helper.run(api, &settings).await?;

    let hostname = labels.get(HOSTNAME).map_or(node, String::as_str);
    let on_node = json!({"key": HOSTNAME, "operator": "In", "values": [hostname]});
    let mut spec = json!({
        "accessModes": claim.spec.access_modes,
        "capacity": {"storage": claim.spec.resources.requests.get("storage")},
        "claimRef": claim.reference(),
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        "persistentVolumeReclaimPolicy": class.reclaim_policy,
        "storageClassName": class_name,
    });
    let volume_type = annotation(&claim.metadata, "volumeType")
        .or(annotation(&class.metadata, "defaultVolumeType"))
        .unwrap_or("hostPath");
    match volume_type.to_lowercase().as_str() {
        "hostpath" => spec["hostPath"] = json!({"path": path, "type": "DirectoryOrCreate"}),
        "local" => spec["local"] = json!({"path": path}),
        other => anyhow::bail!("there is no volume type {other:?}"),
    }
    let metadata =
        json!({"name": name, "annotations": {PROVISIONED_BY: PROVISIONER, VOLUME_NODE: node}});
    api.create(VOLUMES, &json!({"metadata": metadata, "spec": spec}))
        .await
}

async fn warn(api: &Client, claim: &Claim, error: &anyhow::Error) -> Result<()> {
    let Metadata { namespace, uid, .. } = &claim.metadata;
    let class = &claim.spec.storage_class_name;
    let name = format!("provisioning.{uid}");
    let event = json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": name},
        "involvedObject": claim.reference(),
        "type": "Warning",
        "reason": "ProvisioningFailed",
        "message": format!("failed to provision volume with StorageClass {class:?}: {error:#}"),
        "firstTimestamp": sys::timestamp(),
        "lastTimestamp": sys::timestamp(),
    });
    let path = format!("/api/v1/namespaces/{namespace}/events/{name}");
    api.apply(&path, DEPLOYMENT, &event).await
}

async fn reclaim(api: &Client, volume: &Volume) -> Result<()> {
    let (metadata, spec) = (&volume.metadata, &volume.spec);
    if annotation(metadata, PROVISIONED_BY) != Some(PROVISIONER)
        || volume.status.phase != "Released"
        || spec.persistent_volume_reclaim_policy != "Delete"
    {
        return Ok(());
    }
    let helper = Helper {
        action: Action::Delete,
        volume: &metadata.name,
        node: annotation(metadata, VOLUME_NODE).context("the volume names no node")?,
        path: &spec.local.as_ref().unwrap_or(&spec.host_path).path,
    };
    helper.run(api, &Settings::read(api).await?).await?;
    api.delete_now(&format!("{VOLUMES}/{}", metadata.name))
        .await
}

/// Goes on past a claim that fails, and returns the last failure.
async fn tend(api: &Client) -> Result<()> {
    let mut outcome = Ok(());
    for claim in api.list::<Claim>(CLAIMS).await? {
        if let Some(node) = claim.awaited_on()
            && let Err(error) = provision(api, &claim, node).await
        {
            warn(api, &claim, &error).await?;
            outcome = Err(error);
        }
    }
    for volume in api.list::<Volume>(VOLUMES).await? {
        reclaim(api, &volume).await?;
    }
    outcome
}

/// Ends only with an error. Like the real one, it does nothing unless it may list and watch these three.
async fn work(node: &Node, api: &Client) -> Result<()> {
    let changed = Notify::new();
    let tend_all = async || -> Result<()> {
        api.list::<Class>(CLASSES).await?;
        loop {
            changed.notified().await;
            if let Err(error) = tend(api).await {
                node.note(DEPLOYMENT, &error);
                sys::pause(RETRY_MILLIS).await;
                changed.notify_one();
            }
        }
    };
    tokio::try_join!(
        api.watch(CLAIMS, "", &changed),
        api.watch(VOLUMES, "", &changed),
        api.watch(CLASSES, "", &changed),
        tend_all()
    )
    .map(drop)
}

/// The ServiceAccount of the provisioner's Deployment, if that is ready.
async fn ready_account(admin: &Client) -> Result<Option<String>> {
    let path = format!("{DEPLOYMENTS}/{DEPLOYMENT}");
    let deployment: Value = admin.get(&path).await?.unwrap_or_default();
    let account = deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str();
    let is_ready = deployment["status"]["readyReplicas"].as_u64() > Some(0);
    Ok(is_ready.then(|| account.unwrap_or("default").to_owned()))
}

/// Starts the work again whenever the Deployment changes. Ends only with an error.
async fn serve(node: &Node, ca: Authority) -> Result<()> {
    let (admin, changed) = (Client::admin(&ca, LOCAL)?, Notify::new());
    let follow = async || -> Result<()> {
        loop {
            let Some(account) = ready_account(&admin).await? else {
                changed.notified().await;
                continue;
            };
            let api = admin.as_account(&ca, NAMESPACE, &account).await?;
            tokio::select! {
                outcome = work(node, &api) => outcome?,
                () = changed.notified() => {}
            }
        }
    };
    tokio::try_join!(admin.watch(DEPLOYMENTS, "", &changed), follow()).map(drop)
}

fn lab_has_the_real_one() -> bool {
    let has_it = |folder| Path::new(&folder).join(IMAGE_ARCHIVE).exists();
    Level::of_lab() == Level::Containers
        && std::env::var_os("MILNER_LAB_IMAGES").is_some_and(has_it)
}

pub async fn run(node: &Node) {
    if lab_has_the_real_one() {
        return;
    }
    let spec = |state: &State| {
        let config = state.config.as_ref().filter(|_| state.apiserver_ready)?;
        Some(config.cluster.ca.clone())
    };
    node.keep(DEPLOYMENT, spec, async |ca| serve(node, ca).await)
        .await;
}
