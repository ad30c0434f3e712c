//! The nodes whose Talos is not the one that their config would install.

use milner_model::cluster::{Cluster, Facts};
use milner_model::images::{ImageRef, Images};
use milner_model::record::ISO_PREFIX;
use milner_model::{
    Action, Change, Code, Error, Finding, HostStatus, Image, Impact, Minor, Node, Resource, Result,
    Role, Scope, Severity, TalosVersion,
};

use super::installed::{Installed, releases_between};

/// The schematic without extensions, which is what an installer from ghcr.io amounts to.
const PLAIN: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

/// The first release of Talos with etcd 3.7. The earlier ones have 3.6, and any later one may have a newer etcd.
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
            Some((from, to)) => (
                format!("{} ({from:.8})", self.from),
                format!("{} ({to:.8})", self.to),
            ),
            None => (self.from.to_string(), self.to.to_string()),
        };
        Change::new(Action::Upgrade, Resource::Node, &self.node)
            .field("talos", from, to)
            .impact(Impact::Restart)
    }

    /// Talos before 1.13 has one call that does it all.
    pub fn is_legacy(&self) -> bool {
        self.from.minor() < Minor(13)
    }

    /// Whether a node runs what this upgrade installs.
    pub fn has_reached(&self, facts: &Facts) -> bool {
        facts.version == self.to
            && self
                .schematics
                .as_ref()
                .is_none_or(|(_, to)| schematic(facts) == to)
    }

    fn check(&self, scope: Scope) -> Result<()> {
        let Self { node, from, to, .. } = self;
        if to.0.minor > from.0.minor + 1 {
            return Err(Error::input(
                Code::SkipsARelease,
                format!(
                    "{node} runs Talos {from} and cannot go straight to {to}: an upgrade moves one minor release"
                ),
                format!(
                    "set talos_version to {}, then {to}, and run `just up` after each; `milner-image versions` lists them",
                    releases_between(from.0.minor, to.0.minor)
                ),
            ));
        }
        if self.is_legacy()
            && self.role == Role::ControlPlane
            && scope.spec.control_planes().count() == 2
        {
            return Err(Error::failed(
                Code::Quorum,
                format!(
                    "Talos {from} refuses to upgrade {node}, which is one of only two members of etcd"
                ),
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
    scope: Scope,
    cluster: &Cluster,
    installed: &[Installed],
    notes: &mut Vec<String>,
    unmet: &mut Vec<Finding>,
) -> Result<Vec<TalosUpgrade>> {
    let asked = &scope.spec.cluster;
    let mut upgrades = Vec::new();
    for Installed {
        node,
        facts,
        wanted,
    } in installed
    {
        let name = &node.name;
        let Some(image) = &wanted.installer else {
            continue;
        };
        let is_selected = scope.is_selected(name);
        match judge(scope, node, facts, image) {
            Verdict::Upgrade(upgrade) => {
                if is_selected {
                    upgrade.check(scope)?;
                }
                upgrades.push(upgrade);
                continue;
            }
            _ if !is_selected => continue,
            Verdict::Current => {}
            Verdict::Kept { why, fix } => {
                let keeps = format!("{name} keeps Talos {}: {why}", facts.version);
                if asked.talos_version_is_default || asked.talos_version == facts.version {
                    notes.push(keeps);
                } else {
                    unmet.push(
                        Finding::new(Severity::Error, Code::VersionUnreachable, keeps, fix)
                            .on(name),
                    );
                }
            }
        }
        if let Some(node) = cluster.kube_node(name)
            && let Some(waiting) = &node.installed
        {
            notes.push(format!(
                "an interrupted upgrade has installed {waiting} on {name}, which its next boot starts"
            ));
        }
    }
    Ok(upgrades)
}

/// etcd turns away a member whose minor release is older than that of all the others.
pub(super) fn check_can_join(
    scope: Scope,
    cluster: &Cluster,
    installed: &[Installed],
    node: &Node,
    wanted: Option<&Images>,
) -> Result<()> {
    let name = &node.name;
    if node.role != Role::ControlPlane || !scope.is_selected(name) {
        return Ok(());
    }
    let of_installer = wanted.and_then(|images| images.installer.as_ref()?.talos_version());
    let installs = of_installer.unwrap_or(scope.spec.cluster.talos_version.clone());
    let members = installed
        .iter()
        .filter(|other| cluster.is_healthy_member(&other.node.name));
    if let Some(oldest) = members.map(|member| &member.facts.version).min()
        && installs.minor() < oldest.minor()
        && oldest.minor() >= NEWER_ETCD
    {
        return Err(Error::input(
            Code::UnsupportedVersions,
            format!(
                "{name} would get Talos {installs}, whose etcd may be too old to join control planes that run {oldest}"
            ),
            format!(
                "set talos_version = \"{oldest}\", and give that tag to any patch that pins the installer"
            ),
        ));
    }
    Ok(())
}

enum Verdict {
    /// The node runs what the config names.
    Current,
    /// It stays as it is, although the config names something else.
    Kept {
        why: String,
        fix: String,
    },
    Upgrade(TalosUpgrade),
}

/// `image` is the installer in the node's wanted config.
fn judge(scope: Scope, node: &Node, facts: &Facts, image: &ImageRef) -> Verdict {
    let from = facts.version.clone();
    let asked = &scope.spec.cluster.talos_version;
    let is_default = scope.spec.cluster.talos_version_is_default;
    let pinned = Verdict::Kept {
        why: format!("a patch pins its installer to {image}, so talos_version does not reach it"),
        fix: format!(
            "take the installer out of the patch or give it the tag {asked}, or set talos_version = \"{from}\""
        ),
    };
    let Some(to) = image.talos_version() else {
        return pinned;
    };
    let is_pinned = to != *asked;
    let goes_back = scope.is_restore && node.role == Role::Worker && !is_pinned && to < from;
    if !is_pinned && is_default && to != from && !goes_back {
        return Verdict::Kept {
            why: format!("the config sets no talos_version, and new nodes get {to}"),
            fix: "set talos_version".into(),
        };
    }
    if to < from && !goes_back {
        return if is_pinned {
            pinned
        } else {
            no_downgrade(node, &from, &to)
        };
    }
    let schematics = other_schematic(&scope.spec.image, facts, image);
    if to == from && schematics.is_none() {
        return if is_pinned && !is_default {
            pinned
        } else {
            Verdict::Current
        };
    }
    Verdict::Upgrade(TalosUpgrade {
        node: node.name.clone(),
        role: node.role,
        from,
        to,
        schematics,
        image: image.clone(),
    })
}

fn no_downgrade(node: &Node, from: &TalosVersion, to: &TalosVersion) -> Verdict {
    let mut fix = format!("set talos_version = \"{from}\"");
    if node.role == Role::Worker {
        fix += &format!(", or `just rebuild {}` installs {to}", node.name);
    }
    let why = format!("milner never downgrades a node, and talos_version is {to}");
    Verdict::Kept { why, fix }
}

/// The present and the wanted schematic, where they differ.
fn other_schematic(asked: &Image, facts: &Facts, installer: &ImageRef) -> Option<(String, String)> {
    let wanted = installer.schematic()?;
    // A Factory of one's own may have another ID for the plain schematic.
    let asks_for_plain =
        asked.extensions.is_empty() && asked.kernel_args.is_empty() && asked.schematic.is_none();
    if wanted == schematic(facts) || (asks_for_plain && facts.schematic.is_none()) {
        return None;
    }
    Some((schematic(facts).to_owned(), wanted.to_owned()))
}

/// The cluster's own Talos, where the config names none and the default is another.
///
/// While no node answers, the ISO that the cluster was last given tells.
pub fn version_to_follow(
    scope: Scope,
    cluster: &Cluster,
    host: Option<&HostStatus>,
) -> Option<TalosVersion> {
    let running = |name| Some(cluster.facts(name)?.version.clone());
    let of_control_planes = scope.control_planes().filter_map(running).min();
    let of_any_node = scope.known().filter_map(|(name, _)| running(name)).min();
    let own = match of_control_planes.or(of_any_node) {
        Some(version) => version,
        None if scope
            .control_planes()
            .all(|name| scope.is_blank(cluster, name)) =>
        {
            return None;
        }
        None => last_uploaded(host?)?,
    };
    let asked = &scope.spec.cluster;
    let is_another = asked.talos_version_is_default && own != asked.talos_version;
    (is_another && own.minor() >= Minor::OLDEST).then_some(own)
}

/// Older bases stay under the nodes that were upgraded from them, so the newest of those counts.
fn last_uploaded(host: &HostStatus) -> Option<TalosVersion> {
    let mut bases = Vec::new();
    let mut isos = Vec::new();
    for file in host.record.ready_files() {
        let versions = if file.is_base() {
            &mut bases
        } else {
            &mut isos
        };
        versions.extend(iso_version(&file.name));
    }
    bases.into_iter().chain(isos.into_iter().min()).max()
}

fn iso_version(name: &str) -> Option<TalosVersion> {
    let rest = name.strip_prefix(ISO_PREFIX)?;
    let (version, _) = rest.split_once("-amd64").or(rest.split_once("-arm64"))?;
    version.parse().ok()
}
