//! Kubernetes on a node: a real kube-apiserver, and the kubelet and the controllers, which are
//! stand-ins or real as the lab's [`Level`] says.

mod apiserver;
pub mod client;
mod components;
mod controllers;
mod drain;
mod kubelet;
mod level;
mod local_path;
pub mod manifests;
mod metadata;
mod mirrors;
mod pod_status;
mod pods;
pub mod runtime;
mod workloads;

use level::Level;

use crate::node::Node;

async fn run_controllers(node: &Node) {
    if Level::of_lab() == Level::Api {
        controllers::run(node).await;
    } else {
        tokio::join!(components::run(node), local_path::run(node));
    }
}

pub async fn run(node: &Node) {
    tokio::join!(
        apiserver::run(node),
        manifests::run(node),
        run_controllers(node),
        kubelet::run(node)
    );
}
