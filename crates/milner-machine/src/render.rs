//! A node's whole config: generated, patched, settled with what milner needs, and given its manifests.

use milner_core::{Document, Error, Node, Patch, Result, Role, Settings};

use crate::conflicts::{self, Conflict};
use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, Generator};
use crate::{MachineConfig, Secrets, manifests, patch};

/// The same arguments and files always give the same config.
pub fn render(
    doc: &Document,
    node: &Node,
    settings: &Settings,
    secrets: &Secrets,
    installer_image: &str,
) -> Result<MachineConfig> {
    let ours = Generator { doc, node, settings, secrets, installer_image };
    let patches = node.patches.iter().map(|source| Ok((source, source.read()?))).collect::<Result<Vec<_>>>()?;
    let mut config = MachineConfig { documents: ours.documents() };
    for (source, text) in &patches {
        patch::apply(&mut config.documents, text).map_err(|failure| {
            refusal(node, source, failure.line, &failure.why, "correct the patch; docs/machine-config.md has the rules")
        })?;
    }
    // A later patch may put right what an earlier one broke, so only the result is judged.
    conflicts::settle(&mut config, &ours).map_err(|conflict| blame(&ours, &patches, &conflict))?;

    // Dropped only now, so that a patch that deletes it still applies once the last worker is gone.
    let is_asked_for = node.labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS)
        || patches.iter().any(|(_, text)| patch::names_label(text, EXCLUDE_FROM_LOAD_BALANCERS));
    if let Some(labels) = config.main_mut().and_then(|main| main.at_mut("machine.nodeLabels"))
        && !doc.has_workers()
        && !is_asked_for
    {
        labels.remove(EXCLUDE_FROM_LOAD_BALANCERS);
    }
    if node.role == Role::ControlPlane {
        manifests::add(&mut config, &doc.cluster.manifests)?;
    }
    Ok(config)
}

/// Applies the patches again, to find the one since which the config has had this conflict.
fn blame(ours: &Generator, patches: &[(&Patch, String)], conflict: &Conflict) -> Error {
    let mut config = MachineConfig { documents: ours.documents() };
    let mut culprit = None;
    for patch in patches {
        let has_it = patch::apply(&mut config.documents, &patch.1).is_ok()
            && conflicts::find_all(&mut config.clone(), ours).contains(conflict);
        culprit = has_it.then(|| culprit.unwrap_or(patch));
    }
    let Conflict { why, hint, fields } = conflict;
    match culprit {
        Some((source, text)) => refusal(ours.node, source, patch::line_that_sets(text, fields), why, hint),
        None => Error::input("bad-patch", format!("cannot configure {}: {why}", ours.node.name), hint),
    }
}

fn refusal(node: &Node, source: &Patch, line: Option<usize>, why: &str, hint: &str) -> Error {
    let place = match (source, line) {
        (Patch::Text { .. }, Some(line)) => format!("{}, line {line}", source.place(None)),
        _ => source.place(line),
    };
    Error::input("bad-patch", format!("{place}: cannot apply this patch to {}: {why}", node.name), hint)
}
