//! Kubernetes on a node: a real kube-apiserver, and stand-ins for the kubelet and for the
//! controllers that Nodes and rollouts depend on.

mod apiserver;
pub mod client;
mod controllers;
mod drain;
mod kubelet;
pub mod manifests;
mod metadata;
mod mirrors;
mod pods;
mod workloads;

use crate::node::Node;

pub async fn run(node: &Node) {
    tokio::join!(
        apiserver::run(node),
        manifests::run(node),
        controllers::run(node),
        kubelet::run(node)
    );
}
