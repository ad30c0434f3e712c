//! The upgrade of Kubernetes. Each node's config says how far it has come, and a mark on the Nodes that it has not ended.

use std::collections::BTreeSet;

use milner_model::cluster::DeprecatedApi;
use milner_model::images::{Component, ImageRef};
use milner_model::{
    Action, Change, Cluster, Code, Error, Impact, KubernetesVersion, Resource, Result, Scope,
};

use super::installed::{Installed, releases_between};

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

impl Replacement {
    /// Kubernetes does not support a kubelet taking over the pods of another minor release.
    pub fn needs_drain(&self) -> bool {
        let minor = |image: &ImageRef| image.kubernetes_version().map(|version| version.0.minor);
        self.component == Component::Kubelet && minor(&self.from) != minor(&self.to)
    }
}

impl KubernetesUpgrade {
    /// Refuses to begin while an API that the new release removes is in use. One that has begun goes on.
    pub fn check_apis(&self, cluster: &Cluster, requested: &BTreeSet<DeprecatedApi>) -> Result<()> {
        let Self { from, to, .. } = self;
        let mut removed = Vec::new();
        for api in requested {
            if from.0.minor < api.removed_in && api.removed_in <= to.0.minor {
                removed.push(api.name.as_str());
            }
        }
        if removed.is_empty() || cluster.is_upgrading_kubernetes() {
            return Ok(());
        }
        Err(Error::failed(
            Code::KubernetesVersion,
            format!(
                "Kubernetes {to} removes APIs that are in use: {}",
                removed.join(", ")
            ),
            format!(
                "move the charts, operators and manifests that use them to a newer API version\n\
                 an API server remembers a request until it restarts, so then run `just reboot --role control-plane` \
                 with kubernetes_version = \"{from}\", and upgrade after that"
            ),
        ))
    }

    /// The one change whose approval lets the tool restart every component.
    pub fn change(&self, scope: Scope) -> Change {
        Change::new(Action::Upgrade, Resource::Cluster, &scope.spec.cluster.name)
            .field("kubernetes", &self.from, &self.to)
            .impact(Impact::Restart)
    }
}

pub(super) fn find(
    scope: Scope,
    cluster: &Cluster,
    installed: &[Installed],
    running: &KubernetesVersion,
    notes: &mut Vec<String>,
) -> Result<Option<KubernetesUpgrade>> {
    let asked = scope.spec.cluster.kubernetes_version.as_ref();
    let to = asked.unwrap_or(running);
    let (replacements, pinned): (Vec<_>, Vec<_>) = all_images(installed)
        .into_iter()
        .partition(|image| image.to.kubernetes_version().as_ref() == Some(to));

    let mut oldest = running.clone();
    let mut newest = running.clone();
    // Only an API server stores what an older one cannot read. A kubelet that outlived a restore can go back.
    let mut newest_server = running.clone();
    for Replacement {
        component, from, ..
    } in &replacements
    {
        let Some(version) = from.kubernetes_version() else {
            continue;
        };
        oldest = oldest.min(version.clone());
        newest = newest.max(version.clone());
        if *component == Component::ApiServer {
            newest_server = newest_server.max(version);
        }
    }
    if oldest == *to && newest == *to && !cluster.is_upgrading_kubernetes() {
        return Ok(None);
    }
    if asked.is_none() {
        notes.push(format!(
            "an upgrade of Kubernetes is half done; set kubernetes_version = \"{newest}\" to finish it"
        ));
        return Ok(None);
    }

    check_versions(&oldest, &newest_server, to)?;
    for Replacement {
        node,
        component,
        to: image,
        ..
    } in pinned
    {
        // Nothing may be newer than the API server.
        if component == Component::ApiServer {
            return Err(Error::input(
                Code::KubernetesVersion,
                format!(
                    "cluster.kubernetes_version is {to}, but a patch pins the API server of {node} to {image}"
                ),
                format!("remove the image from the patch, or give it the tag {to}"),
            ));
        }
        notes.push(format!(
            "{component} on {node} stays {image}, to which a patch pins it"
        ));
    }
    Ok(Some(KubernetesUpgrade {
        from: if oldest < *to { oldest } else { newest },
        to: to.clone(),
        replacements,
    }))
}

/// The present and the wanted image of each component of each node, in the order of an upgrade.
fn all_images(installed: &[Installed]) -> Vec<Replacement> {
    let mut images = Vec::new();
    for component in Component::ALL {
        for Installed {
            node,
            facts,
            wanted,
        } in installed
        {
            if let Some(from) = facts.images.components.get(&component)
                && let Some(to) = wanted.components.get(&component)
            {
                images.push(Replacement {
                    node: node.name.clone(),
                    component,
                    from: from.clone(),
                    to: to.clone(),
                });
            }
        }
    }
    images
}

fn check_versions(
    oldest: &KubernetesVersion,
    newest: &KubernetesVersion,
    to: &KubernetesVersion,
) -> Result<()> {
    if to < newest {
        return Err(Error::input(
            Code::KubernetesVersion,
            format!(
                "cluster.kubernetes_version is {to}, but the cluster runs {newest}, and Kubernetes cannot be downgraded"
            ),
            format!(
                "set it to \"{newest}\", or leave the key out; `just restore` goes back to an earlier backup"
            ),
        ));
    }
    if to.0.minor > oldest.0.minor + 1 {
        return Err(Error::input(
            Code::KubernetesVersion,
            format!(
                "the cluster runs Kubernetes {oldest} and cannot go straight to {to}: an upgrade moves one minor release"
            ),
            format!(
                "set kubernetes_version to {}, then {to}, and run `just up` after each",
                releases_between(oldest.0.minor, to.0.minor)
            ),
        ));
    }
    Ok(())
}
