//! The patches that make milner's config for each node the one that the node has.

use std::path::{Path, PathBuf};

use milner_core::{Document, Node, Patch, Result, Role};
use milner_machine::adopt::{Edit, edits, patches};
use milner_machine::{MachineConfig, Secrets};
use milner_plan::adopt::refusal;

use super::survey::{Survey, plain_schematic};

/// Whose `patches` a file is listed in.
#[derive(Clone, PartialEq)]
pub enum Scope {
    Role(Role),
    Node(String),
}

pub struct PatchFile {
    pub scope: Scope,
    pub path: PathBuf,
    pub text: String,
}

#[derive(Default)]
pub struct Derived {
    pub files: Vec<PatchFile>,
    /// The nodes that lack milner's marks, each with its own config and those marks.
    pub marked: Vec<(String, MachineConfig)>,
}

impl Derived {
    /// What all nodes of a role share becomes the role's patch, so that nodes which are added later get it too.
    pub fn find(doc: &Document, survey: &Survey, secrets: &Secrets, folder: &Path) -> Result<Self> {
        let doc = without_wishes(doc, folder);
        let installer = milner_schematic::installer(&doc)?;
        let render = |node: &Node| milner_machine::render(&doc, node, &survey.settings, secrets, &installer);
        let differences = |from: &_, to: &_| milner_machine::diff(from, to, &doc.cluster.talos_version);
        let plain = plain_schematic(&doc.image)?;
        let mut derived = Self::default();
        for role in [Role::ControlPlane, Role::Worker] {
            let mut found = Vec::new();
            for (node, live) in
                doc.nodes.iter().filter(|it| it.role == role).filter_map(|it| Some((it, survey.configs.get(&it.name)?)))
            {
                let ours = render(node)?;
                let marked = live.marked_like(&ours, &survey.adoptee(node, &plain));
                if !differences(live, &marked).is_empty() {
                    derived.marked.push((node.name.clone(), marked.clone()));
                }
                found.push((node, edits(&ours, &marked), marked));
            }
            let is_shared = |edit: &&Edit| found.iter().all(|(node, all, _)| all.contains(edit) && !names(edit, node));
            let shared =
                found.first().map(|(_, all, _)| files(Scope::Role(role), all.iter().filter(is_shared), folder));
            let shared = shared.unwrap_or_default();
            let mut own = Vec::new();
            for (node, all, marked) in &found {
                let its = files(Scope::Node(node.name.clone()), all.iter().filter(|it| !is_shared(it)), folder);
                let mut patched = (*node).clone();
                patched.patches.extend(shared.iter().chain(&its).map(|file| Patch::Text { text: file.text.clone() }));
                let unmatched = |why: String| {
                    refusal(
                        format!("no patch gives the config of {}: {why}", node.name),
                        "change that on the node with `talosctl edit machineconfig`, then adopt again",
                    )
                };
                let result = render(&patched).map_err(|error| unmatched(error.message))?;
                if let Some(difference) = differences(marked, &result).first() {
                    return Err(unmatched(format!("{} would differ", difference.path)));
                }
                own.extend(its);
            }
            derived.files.extend(shared.into_iter().chain(own));
        }
        Ok(derived)
    }
}

/// Leaves out what an interrupted adoption wrote, and the volumes and manifests, which no patch should take away.
fn without_wishes(doc: &Document, folder: &Path) -> Document {
    let mut doc = doc.clone();
    doc.cluster.manifests.clear();
    for node in &mut doc.nodes {
        node.volumes.clear();
        node.patches.retain(|patch| !matches!(patch, Patch::File { file } if file.starts_with(folder)));
    }
    doc
}

fn names(edit: &Edit, node: &Node) -> bool {
    [node.ip.to_string(), node.mac.to_string(), node.hostname().to_owned()].iter().any(|it| edit.mentions(it))
}

fn files<'a>(scope: Scope, edits: impl Iterator<Item = &'a Edit>, folder: &Path) -> Vec<PatchFile> {
    let stem = match &scope {
        Scope::Role(role) => role.to_string(),
        Scope::Node(name) => name.clone(),
    };
    let file =
        |(word, text)| PatchFile { scope: scope.clone(), path: folder.join(format!("{stem}-{word}.yaml")), text };
    patches(edits).into_iter().map(file).collect()
}
