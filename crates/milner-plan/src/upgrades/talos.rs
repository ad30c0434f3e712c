//! The nodes whose Talos is not the one that their config would install.

use milner_core::images::ImageRef;
use milner_core::{
    Action, Change, Document, Error, Finding, Impact, Minor, Node, Resource, Result, Role, Severity, TalosVersion,
};

use super::{Installed, path};
use crate::cluster::{Cluster, Facts};
use crate::record::ISO_PREFIX;
use crate::{Host, quorum};

/// The schematic without extensions, which is what an installer from ghcr.io amounts to.
const PLAIN: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

/// The first release of Talos with etcd 3.7. The earlier ones have 3.6.
const NEWER_ETCD: Minor = Minor(14);

#[derive(Clone, Debug, PartialEq)]
pub struct TalosUpgrade {
    pub node: String,
    pub role: Role,
    pub from: TalosVersion,
    pub to: TalosVersion,
    /// The present and the wanted schematic, where they differ.
    pub schematics: Option<(String, String)>,
    pub image: ImageRef,
}

impl TalosUpgrade {
    /// The one change whose approval lets the tool drain, upgrade and reboot the node.
    pub fn change(&self) -> Change {
        let (from, to) = match &self.schematics {
            Some((from, to)) => (format!("{} ({from:.8})", self.from), format!("{} ({to:.8})", self.to)),
            None => (self.from.to_string(), self.to.to_string()),
        };
        Change::new(Action::Upgrade, Resource::Node, &self.node).field("talos", from, to).impact(Impact::Restart)
    }

    /// Talos before 1.13 has one call that does it all.
    pub fn is_legacy(&self) -> bool {
        self.from.minor() < Minor(13)
    }

    /// Whether a node runs what this upgrade installs.
    pub fn has_reached(&self, facts: &Facts) -> bool {
        facts.version == self.to && self.schematics.as_ref().is_none_or(|(_, to)| schematic(facts) == to)
    }

    fn check(&self, doc: &Document) -> Result<()> {
        let Self { node, from, to, .. } = self;
        if to.0.minor > from.0.minor + 1 {
            return Err(Error::input(
                "skips-a-release",
                format!("{node} runs Talos {from} and cannot go straight to {to}: an upgrade moves one minor release"),
                format!(
                    "set talos_version to {}, then {to}, and run `just up` after each; `milner-image versions` lists them",
                    path(from.0.minor, to.0.minor)
                ),
            ));
        }
        if self.is_legacy() && self.role == Role::ControlPlane && doc.control_planes().count() == 2 {
            return Err(Error::failed(
                "quorum",
                format!("Talos {from} refuses to upgrade {node}, which is one of only two members of etcd"),
                "bring the third control plane back, or go down to one",
            ));
        }
        Ok(())
    }
}

fn schematic(facts: &Facts) -> &str {
    facts.schematic.as_deref().unwrap_or(PLAIN)
}

/// The upgrades of all the nodes. Only those of the selected ones are checked, or have notes.
pub(super) fn find(
    doc: &Document,
    cluster: &Cluster,
    installed: &[Installed],
    notes: &mut Vec<String>,
    unmet: &mut Vec<Finding>,
) -> Result<Vec<TalosUpgrade>> {
    let mut upgrades = Vec::new();
    for it in installed {
        let (name, Some(image)) = (&it.node.name, &it.wanted.installer) else { continue };
        let verdict = judge(doc, it, image);
        if doc.is_selected(name) {
            match &verdict {
                Ok(Some(upgrade)) => upgrade.check(doc)?,
                Ok(None) => {}
                Err(Kept { why, fix }) => {
                    let keeps = format!("{name} keeps Talos {}: {why}", it.facts.version);
                    if doc.cluster.talos_version_is_default || doc.cluster.talos_version == it.facts.version {
                        notes.push(keeps);
                    } else {
                        unmet.push(Finding::new(Severity::Error, "version-unreachable", keeps, fix).on(name));
                    }
                }
            }
            let waiting = cluster.kube_node(name).and_then(|node| node.installed.as_ref());
            if let Some(waiting) = waiting.filter(|_| !matches!(verdict, Ok(Some(_)))) {
                notes.push(format!(
                    "an interrupted upgrade has installed {waiting} on {name}, which its next boot starts"
                ));
            }
        }
        upgrades.extend(verdict.ok().flatten());
    }
    Ok(upgrades)
}

/// etcd turns away a member whose minor release is older than that of all the others.
pub(super) fn check_can_join(
    node: &Node,
    installs: &TalosVersion,
    cluster: &Cluster,
    installed: &[Installed],
) -> Result<()> {
    let members = installed.iter().filter(|it| cluster.is_healthy_member(&it.node.name));
    match members.map(|it| &it.facts.version).min() {
        Some(oldest) if installs.minor() < NEWER_ETCD && oldest.minor() >= NEWER_ETCD => Err(Error::input(
            "unsupported-versions",
            format!(
                "{} would get Talos {installs}, whose etcd is too old to join control planes that run {oldest}",
                node.name
            ),
            format!("set talos_version = \"{oldest}\", and give that tag to any patch that pins the installer"),
        )),
        _ => Ok(()),
    }
}

/// Why a node stays as it is, although the config names something else.
struct Kept {
    why: String,
    fix: String,
}

fn judge(
    doc: &Document,
    Installed { node, facts, .. }: &Installed,
    image: &ImageRef,
) -> Result<Option<TalosUpgrade>, Kept> {
    let (from, asked, is_default) = (&facts.version, &doc.cluster.talos_version, doc.cluster.talos_version_is_default);
    let pinned = || Kept {
        why: format!("a patch pins its installer to {image}, so talos_version does not reach it"),
        fix: format!(
            "take the installer out of the patch or give it the tag {asked}, or set talos_version = \"{from}\""
        ),
    };
    let to = image.talos_version().ok_or_else(pinned)?;
    let is_pinned = to != *asked;
    if !is_pinned && is_default && to != *from {
        let why = format!("the config sets no talos_version, and new nodes get {to}");
        return Err(Kept { why, fix: "set talos_version".into() });
    }
    if to < *from {
        let other_way = match node.role {
            Role::Worker => format!(", or `just rebuild {}` installs {to}", node.name),
            Role::ControlPlane => String::new(),
        };
        let downgrade = Kept {
            why: format!("milner never downgrades a node, and talos_version is {to}"),
            fix: format!("set talos_version = \"{from}\"{other_way}"),
        };
        return Err(if is_pinned { pinned() } else { downgrade });
    }
    // A Factory of one's own may have another ID for the plain schematic.
    let asks_for_plain =
        doc.image.extensions.is_empty() && doc.image.kernel_args.is_empty() && doc.image.schematic.is_none();
    let schematics = (image.schematic())
        .filter(|wanted| *wanted != schematic(facts) && (facts.schematic.is_some() || !asks_for_plain))
        .map(|wanted| (schematic(facts).to_owned(), wanted.to_owned()));
    if to == *from && schematics.is_none() {
        return if is_pinned && !is_default { Err(pinned()) } else { Ok(None) };
    }
    let (node, role) = (node.name.clone(), node.role);
    Ok(Some(TalosUpgrade { node, role, from: from.clone(), to, schematics, image: image.clone() }))
}

/// Where the config names no Talos, puts the cluster's own in place of the default. Says whether that changed it.
///
/// While no node answers, the ISO that the cluster was last given tells.
pub fn follow_cluster(doc: &mut Document, cluster: &Cluster, host: Option<&Host>) -> bool {
    let running = |name: &str| Some(cluster.facts(name)?.version.clone());
    let of_iso = || {
        let host = host.filter(|_| quorum::control_planes(doc).any(|name| !quorum::is_blank(doc, cluster, name)))?;
        let images = |bases: bool| host.record.ready_files().filter(move |file| file.is_base() == bases);
        let versions = |bases| images(bases).filter_map(|file| iso_version(&file.name));
        // Older bases stay under the nodes that were upgraded from them.
        versions(true).max().max(versions(false).min())
    };
    let own = (quorum::control_planes(doc).filter_map(running).min())
        .or_else(|| doc.known().filter_map(|(name, _)| running(name)).min())
        .or_else(of_iso)
        .filter(|own| Minor::SUPPORTED.contains(&own.minor()) && *own != doc.cluster.talos_version);
    let Some(own) = own.filter(|_| doc.cluster.talos_version_is_default) else {
        return false;
    };
    (doc.cluster.talos_version, doc.image.resolved) = (own, None);
    true
}

fn iso_version(name: &str) -> Option<TalosVersion> {
    let rest = name.strip_prefix(ISO_PREFIX)?;
    rest.split_once("-amd64").or_else(|| rest.split_once("-arm64"))?.0.parse().ok()
}
