//! The pod that makes or removes a volume's folder on its node.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::NAMESPACE;
use super::settings::{CONFIG_MAP, Settings};
use crate::kube::client::Client;
use crate::kube::pods::Pod;
use crate::node::Node;
use crate::sys;

const ACCOUNT: &str = "local-path-provisioner-service-account";
const TIMEOUT: std::time::Duration = std::time::Duration::from_secs(120);
/// What a template may set. The provisioner itself allows a few more.
const POD_FIELDS: &[&str] = &["containers", "priorityClassName", "tolerations"];
const CONTAINER_FIELDS: &[&str] = &["name", "image", "imagePullPolicy", "resources"];

#[derive(Clone, Copy)]
pub enum Action {
    Create,
    Delete,
}

pub struct Helper<'a> {
    pub action: Action,
    pub volume: &'a str,
    pub node: &'a str,
    pub path: &'a str,
}

fn check_fields(object: &Value, allowed: &[&str]) -> Result<()> {
    for (field, _) in object.as_object().context("helperPod.yaml is no pod")? {
        ensure!(
            allowed.contains(&field.as_str()),
            "the stand-in takes no {field} in helperPod.yaml"
        );
    }
    Ok(())
}

async fn completion(api: &Client, path: &str) -> Result<()> {
    loop {
        let pod: Pod = api.get(path).await?.context("the helper pod is gone")?;
        match pod.status.phase.as_str() {
            "Succeeded" => return Ok(()),
            "Failed" => bail!("the helper pod failed"),
            _ => sys::pause(100).await,
        }
    }
}

impl Helper<'_> {
    /// The pod's name and the pod.
    fn pod(&self, template: &Value) -> Result<(String, Value)> {
        let (action, script) = match self.action {
            Action::Create => ("create", "/script/setup"),
            Action::Delete => ("delete", "/script/teardown"),
        };
        let parent = Path::new(self.path).parent();
        let mut spec = template["spec"].clone();
        check_fields(&spec, POD_FIELDS)?;
        let Some([container]) = spec["containers"].as_array_mut().map(Vec::as_mut_slice) else {
            bail!("helperPod.yaml must have one container");
        };
        check_fields(container, CONTAINER_FIELDS)?;
        container["command"] = json!(["/bin/sh", script]);
        container["args"] = json!(["-p", self.path, "-a", action]);
        container["env"] = json!([{"name": "VOL_DIR", "value": self.path}, {"name": "VOL_MODE", "value": "Filesystem"}]);
        container["volumeMounts"] = json!([{"name": "data", "mountPath": parent}, {"name": "script", "mountPath": "/script"}]);
        spec["volumes"] = json!([
            {"name": "data", "hostPath": {"path": parent, "type": "DirectoryOrCreate"}},
            {"name": "script", "configMap": {"name": CONFIG_MAP}},
        ]);
        spec["nodeName"] = self.node.into();
        spec["restartPolicy"] = "Never".into();
        spec["serviceAccountName"] = ACCOUNT.into();
        let prefix = template["metadata"]["name"].as_str().unwrap_or_default();
        let name = format!("{prefix}-{action}-{}", self.volume);
        let pod = json!({"metadata": {"name": name}, "spec": spec});
        Ok((name, pod))
    }

    pub async fn run(&self, api: &Client, settings: &Settings) -> Result<()> {
        let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
        let (name, pod) = self.pod(&settings.helper_pod)?;
        api.create(&pods, &pod).await?;
        let path = format!("{pods}/{name}");
        let outcome = tokio::time::timeout(TIMEOUT, completion(api, &path)).await;
        api.delete_now(&path).await?;
        outcome.context("the helper pod did not end")?
    }
}

/// Does what the usual scripts would, if `pod` is a helper pod and no container runs.
pub fn imitate(node: &Node, pod: &Pod) -> Result<()> {
    let arguments = pod.spec.containers.iter().flat_map(|it| &it.args);
    let arguments = Vec::from_iter(arguments.map(String::as_str));
    let (NAMESPACE, ["-p", path, "-a", action]) = (pod.metadata.namespace.as_str(), &arguments[..])
    else {
        return Ok(());
    };
    let on_a_volume = path
        .strip_prefix("/var/mnt/")
        .and_then(|it| it.split_once('/'));
    let (name, rest) = on_a_volume.with_context(|| format!("{path} is on no user volume"))?;
    let volume = node.state().volumes.get(name).cloned();
    let volume = volume.with_context(|| format!("mkdir /var/mnt/{name}: read-only file system"))?;
    let folder = volume.folder.join(rest.trim_start_matches('/'));
    match *action {
        "create" => fs::create_dir_all(folder)?,
        _ if folder.exists() => fs::remove_dir_all(folder)?,
        _ => {}
    }
    Ok(())
}
