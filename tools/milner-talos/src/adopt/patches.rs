//! The patches that make milner's config for each node the one that the node has.

use std::path::{Path, PathBuf};

use milner_model::{Error, Node, Patch, Result, Role, Settings, Spec};
use milner_plan::adopt::refusal;
use milner_talos_config::adopt::{Edit, edits, patches};
use milner_talos_config::{MachineConfig, Secrets, diff};

use super::survey::{Survey, plain_schematic};

/// Whose `patches` a file is listed in.
#[derive(Clone, PartialEq)]
pub enum Owner {
    Role(Role),
    Node(String),
}

pub struct PatchFile {
    pub owner: Owner,
    pub path: PathBuf,
    pub text: String,
}

#[derive(Default)]
pub struct Derived {
    pub files: Vec<PatchFile>,
    /// The nodes that lack milner's marks, each with its own config and those marks.
    pub marked: Vec<(String, MachineConfig)>,
    /// The cluster has no VIP, and its network config has no place for the one that three control planes would get.
    pub rules_out_vip: bool,
}

/// A node, and how its config differs from the one that milner renders without patches.
struct Comparison<'a> {
    node: &'a Node,
    /// Its own config, with milner's marks.
    marked: MachineConfig,
    edits: Vec<Edit>,
}

impl Derived {
    pub fn find(mut spec: Spec, survey: &Survey, secrets: &Secrets, folder: &Path) -> Result<Self> {
        leave_out_additions(&mut spec, folder);
        let installer = milner_factory::installer(&spec, None)?;
        let render_with = |node: &Node, settings: &Settings| {
            milner_talos_config::render(&spec, node, settings, secrets, &installer)
        };
        let render = |node: &Node| render_with(node, &survey.settings);
        let version = &spec.cluster.talos_version;
        let plain = plain_schematic(&spec.image)?;
        let mut derived = Self::default();
        for role in [Role::ControlPlane, Role::Worker] {
            let mut compared = Vec::new();
            for node in &spec.nodes {
                if node.role == role
                    && let Some(live) = survey.configs.get(&node.name)
                {
                    let ours = render(node)?;
                    let marked = live.marked_like(&ours, &survey.adoptee(node, &plain));
                    if !diff(live, &marked, version).is_empty() {
                        derived.marked.push((node.name.clone(), marked.clone()));
                    }
                    let edits = edits(&ours, &marked);
                    compared.push(Comparison {
                        node,
                        marked,
                        edits,
                    });
                }
            }
            derived.add_files(role, &compared, folder);
            if !spec.has_workers() {
                derived.add_files_for_later_workers(&compared, folder);
            }
            for Comparison { node, marked, .. } in compared {
                let result = render(&derived.patched(node))
                    .map_err(|error| unmatched(node, error.message))?;
                if let Some(difference) = diff(&marked, &result, version).first() {
                    return Err(unmatched(node, format!("{} would differ", difference.path)));
                }
            }
        }
        if survey.settings.vip.is_none() {
            let with_vip = Settings {
                vip: spec.network.cidr.hosts().next_back(),
                ..survey.settings.clone()
            };
            derived.rules_out_vip = spec.control_planes().any(|node| {
                survey.adoptee(node, &plain).only_card.is_none()
                    || render_with(&derived.patched(node), &with_vip).is_err()
            });
        }
        Ok(derived)
    }

    /// What all nodes of a role share becomes the role's patch, so that nodes which are added later get it too.
    fn add_files(&mut self, role: Role, nodes: &[Comparison], folder: &Path) {
        let is_shared = |edit: &&Edit| {
            nodes
                .iter()
                .all(|other| other.edits.contains(edit) && !mentions(edit, other.node))
        };
        if let Some(first) = nodes.first() {
            self.add(
                Owner::Role(role),
                first.edits.iter().filter(is_shared),
                folder,
            );
        }
        for Comparison { node, edits, .. } in nodes {
            let own = edits.iter().filter(|edit| !is_shared(edit));
            self.add(Owner::Node(node.name.clone()), own, folder);
        }
    }

    /// With no worker to go by, the first ones get from a control plane what all nodes have to agree on.
    fn add_files_for_later_workers(&mut self, control_planes: &[Comparison], folder: &Path) {
        if let Some(first) = control_planes.first() {
            let edits = first.edits.iter().filter(|edit| edit.is_cluster_wide());
            self.add(Owner::Role(Role::Worker), edits, folder);
        }
    }

    fn add<'a>(&mut self, owner: Owner, edits: impl Iterator<Item = &'a Edit>, folder: &Path) {
        let stem = match &owner {
            Owner::Role(role) => role.to_string(),
            Owner::Node(name) => name.clone(),
        };
        for (word, text) in patches(edits) {
            let path = folder.join(format!("{stem}-{word}.yaml"));
            self.files.push(PatchFile {
                owner: owner.clone(),
                path,
                text,
            });
        }
    }

    /// The node as the config will have it, with its role's patches and then its own.
    fn patched(&self, node: &Node) -> Node {
        let owners = [Owner::Role(node.role), Owner::Node(node.name.clone())];
        let mut patched = node.clone();
        for file in &self.files {
            if owners.contains(&file.owner) {
                let text = file.text.clone();
                patched.patches.push(Patch::Text { text });
            }
        }
        patched
    }
}

/// Leaves out what an interrupted adoption wrote, and the volumes, which no patch should take away.
fn leave_out_additions(spec: &mut Spec, folder: &Path) {
    for node in &mut spec.nodes {
        node.volumes.clear();
        node.raw_volumes.clear();
        node.patches
            .retain(|patch| !matches!(patch, Patch::File { file } if file.starts_with(folder)));
    }
}

fn mentions(edit: &Edit, node: &Node) -> bool {
    edit.mentions(&node.ip.to_string())
        || edit.mentions(&node.mac.to_string())
        || edit.mentions(node.hostname())
}

fn unmatched(node: &Node, why: String) -> Error {
    let message = format!("no patch gives the config of {}: {why}", node.name);
    let hint = "change that on the node with `talosctl edit machineconfig`, then adopt again";
    refusal(message, hint)
}
