//! Static pods that do nothing, so that the real kubelet shows the control plane's mirror pods.

use serde_json::json;

use super::settings_folder;
use crate::kube::mirrors::{self, Mirror};
use crate::node::{Node, State};

pub async fn run(node: &Node) {
    let write = async |wanted: Vec<Mirror>| {
        let folder = settings_folder(node, "manifests")?;
        for mirror in wanted {
            let mut pod = mirror.pod(mirror.component);
            pod["apiVersion"] = json!("v1");
            pod["kind"] = json!("Pod");
            // The kubelet passes over a name that starts with a dot.
            let draft = folder.join(".draft");
            std::fs::write(&draft, pod.to_string())?;
            std::fs::rename(draft, folder.join(mirror.component))?;
        }
        Ok(())
    };
    let spec = |state: &State| Some(mirrors::wanted(node, state));
    node.keep("static pods", spec, write).await;
}
