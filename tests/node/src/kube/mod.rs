//! Kubernetes on a node: a real kube-apiserver, and stand-ins for the kubelet and for the two
//! controllers that a Node's life depends on.

mod apiserver;
pub mod client;
mod controllers;
mod kubelet;
mod metadata;
mod pods;

use crate::node::Node;

pub async fn run(node: &Node) {
    tokio::join!(apiserver::run(node), controllers::run(node), kubelet::run(node));
}
