//! The mirror pods through which the control plane's static pods show in the API.

use anyhow::Result;
use serde_json::{Value, json};

use super::client::{Client, NODES, NodeObject};
use super::pod_status::{self, Progress};
use super::pods::{MIRROR, Pod};
use crate::config::kubernetes::StaticPod;
use crate::node::{Host, Node, State};

/// The old pod is still there, and Ready, for a while after the config has changed.
pub const LAG_MILLIS: u64 = 200;
const CONFIG_VERSION: &str = "talos.dev/config-version";

#[derive(Clone, PartialEq)]
pub struct Mirror {
    pub component: &'static str,
    image: String,
    config_version: String,
    ready: bool,
}

/// Talos writes its static pods once etcd is up.
pub fn wanted(node: &Node, state: &State) -> Vec<Mirror> {
    let Some(config) = state.config.as_ref().filter(|_| state.is_running("etcd")) else {
        return Vec::new();
    };
    let mirror = |pod: StaticPod| Mirror {
        component: pod.name(),
        image: config.image_of(pod, &node.release),
        config_version: state.config_version(pod),
        ready: state.apiserver_ready || pod != StaticPod::ApiServer,
    };
    StaticPod::ALL.map(mirror).into()
}

impl Mirror {
    fn matches(&self, pod: &Pod) -> bool {
        pod.metadata.annotations.get(CONFIG_VERSION) == Some(&self.config_version)
            && pod
                .spec
                .containers
                .iter()
                .all(|container| container.image == self.image)
    }

    /// The static pod itself.
    pub fn pod(&self, name: &str) -> Value {
        let Self {
            component,
            image,
            config_version,
            ..
        } = self;
        json!({
            "metadata": {
                "name": name,
                "namespace": "kube-system",
                "labels": {"tier": "control-plane", "k8s-app": component, "component": component},
                "annotations": {CONFIG_VERSION: config_version},
            },
            "spec": {"hostNetwork": true, "containers": [{"name": component, "image": image}]},
        })
    }

    async fn create(&self, api: &Client, name: &str, host: &Host) -> Result<()> {
        let Some(owner) = api
            .get::<NodeObject>(&format!("{NODES}/{}", host.name))
            .await?
        else {
            return Ok(());
        };
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": host.name, "uid": owner.metadata.uid, "controller": true});
        let mut pod = self.pod(name);
        pod["metadata"]["annotations"][MIRROR] = json!(self.config_version);
        pod["metadata"]["annotations"]["kubernetes.io/config.source"] = json!("http");
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["spec"]["nodeName"] = json!(host.name);
        api.create("/api/v1/namespaces/kube-system/pods", &pod)
            .await
    }
}

/// Takes each mirror pod one step further. The change that this makes calls for the next.
pub async fn sync(api: &Client, host: &Host, pods: &[Pod], wanted: &[Mirror]) -> Result<()> {
    for mirror in wanted {
        let name = format!("{}-{}", mirror.component, host.name);
        match pods
            .iter()
            .find(|pod| pod.is_mirror() && pod.metadata.name == name)
        {
            None => mirror.create(api, &name, host).await?,
            Some(pod) if !mirror.matches(pod) => api.delete_now(&pod.path()).await?,
            Some(pod) if pod.is_ready() != mirror.ready => {
                let progress = Progress::Running {
                    ready: mirror.ready,
                };
                pod_status::report(api, host, pod, progress).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}
