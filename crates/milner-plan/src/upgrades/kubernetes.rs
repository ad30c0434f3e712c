//! The upgrade of Kubernetes. Each node's config says how far it has come, and a mark on the Nodes that it has not ended.

use milner_core::images::{Component, ImageRef};
use milner_core::{Action, Change, Document, Error, Impact, KubernetesVersion, Resource, Result};

use super::{Installed, path};
use crate::Cluster;

#[derive(Clone, Debug, PartialEq)]
pub struct KubernetesUpgrade {
    /// The oldest version that any component has, or the newest if none is older than `to`.
    pub from: KubernetesVersion,
    pub to: KubernetesVersion,
    /// In order, with those that an earlier run has made.
    pub replacements: Vec<Replacement>,
}

/// One component of one node.
#[derive(Clone, Debug, PartialEq)]
pub struct Replacement {
    pub node: String,
    pub component: Component,
    pub from: ImageRef,
    pub to: ImageRef,
}

impl KubernetesUpgrade {
    /// The one change whose approval lets the tool restart every component.
    pub fn change(&self, doc: &Document) -> Change {
        Change::new(Action::Upgrade, Resource::Cluster, &doc.cluster.name)
            .field("kubernetes", &self.from, &self.to)
            .impact(Impact::Restart)
    }
}

pub(super) fn find(
    doc: &Document,
    cluster: &Cluster,
    installed: &[Installed],
    running: &KubernetesVersion,
    notes: &mut Vec<String>,
) -> Result<Option<KubernetesUpgrade>> {
    let to = doc.cluster.kubernetes_version.as_ref().unwrap_or(running);
    let pairs = Component::ALL.into_iter().flat_map(|component| {
        installed.iter().filter_map(move |it| {
            let (from, to) = (it.facts.images.components.get(&component)?, it.wanted.components.get(&component)?);
            Some(Replacement { node: it.node.name.clone(), component, from: from.clone(), to: to.clone() })
        })
    });
    let (replacements, pinned): (Vec<_>, Vec<_>) =
        pairs.partition(|it| it.to.kubernetes_version().as_ref() == Some(to));
    let versions = || replacements.iter().filter_map(|it| it.from.kubernetes_version());
    let (oldest, newest) = (versions().fold(running.clone(), Ord::min), versions().fold(running.clone(), Ord::max));
    if oldest == *to && newest == *to && !cluster.is_upgrading_kubernetes() {
        return Ok(None);
    }
    if doc.cluster.kubernetes_version.is_none() {
        notes
            .push(format!("an upgrade of Kubernetes is half done; set kubernetes_version = \"{newest}\" to finish it"));
        return Ok(None);
    }
    // Only an API server stores what an older one cannot read. A kubelet that outlived a restore can go back.
    let servers = replacements.iter().filter(|it| it.component == Component::ApiServer);
    let newest_server = servers.filter_map(|it| it.from.kubernetes_version()).fold(running.clone(), Ord::max);
    check(&oldest, &newest_server, to, &pinned)?;
    notes.extend(
        pinned.iter().map(|it| format!("{} on {} stays {}, to which a patch pins it", it.component, it.node, it.to)),
    );
    let from = if oldest < *to { oldest } else { newest };
    Ok(Some(KubernetesUpgrade { from, to: to.clone(), replacements }))
}

fn check(
    oldest: &KubernetesVersion,
    newest: &KubernetesVersion,
    to: &KubernetesVersion,
    pinned: &[Replacement],
) -> Result<()> {
    if to < newest {
        return Err(Error::input(
            "kubernetes-version",
            format!(
                "cluster.kubernetes_version is {to}, but the cluster runs {newest}, and Kubernetes cannot be downgraded"
            ),
            format!("set it to \"{newest}\", or leave the key out; `just restore` goes back to an earlier backup"),
        ));
    }
    if to.0.minor > oldest.0.minor + 1 {
        return Err(Error::input(
            "kubernetes-version",
            format!(
                "the cluster runs Kubernetes {oldest} and cannot go straight to {to}: an upgrade moves one minor release"
            ),
            format!(
                "set kubernetes_version to {}, then {to}, and run `just up` after each",
                path(oldest.0.minor, to.0.minor)
            ),
        ));
    }
    // Nothing may be newer than the API server.
    match pinned.iter().find(|it| it.component == Component::ApiServer) {
        Some(it) => Err(Error::input(
            "kubernetes-version",
            format!("cluster.kubernetes_version is {to}, but a patch pins the API server of {} to {}", it.node, it.to),
            format!("remove the image from the patch, or give it the tag {to}"),
        )),
        None => Ok(()),
    }
}
