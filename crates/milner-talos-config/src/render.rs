//! A node's whole config: generated, patched, settled with what milner needs, and given its manifests.

use milner_config::patches;
use milner_model::{Code, Error, Node, Patch, Result, Role, Settings, Spec};

use crate::conflicts::{self, Conflict};
use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, Generator};
use crate::patch::Failure;
use crate::{MachineConfig, Secrets, manifests, patch};

/// The same arguments and files always give the same config.
pub fn render(
    spec: &Spec,
    node: &Node,
    settings: &Settings,
    secrets: &Secrets,
    installer_image: &str,
) -> Result<MachineConfig> {
    let ours = Generator {
        spec,
        node,
        settings,
        secrets,
        installer_image,
    };
    let mut patches = Vec::new();
    for source in &node.patches {
        patches.push((source, patches::read(source)?));
    }
    let mut config = ours.config();
    for (source, text) in &patches {
        if let Err(Failure { why, line }) = patch::apply(&mut config.documents, text) {
            let hint = "correct the patch; docs/machine-config.md has the rules";
            return Err(refusal(node, source, line, &why, hint));
        }
    }
    // A later patch may put right what an earlier one broke, so only the result is judged.
    if let Some(conflict) = conflicts::settle(&mut config, &ours).first() {
        return Err(blame(&ours, &patches, conflict));
    }
    // Dropped only now, so that a patch that deletes it still applies once the last worker is gone.
    if !spec.has_workers()
        && !asks_for_exclusion(node, &patches)
        && let Some(main) = config.main_mut()
    {
        main.put(
            &["machine", "nodeLabels", EXCLUDE_FROM_LOAD_BALANCERS],
            None,
        );
    }
    if node.role == Role::ControlPlane {
        manifests::add(&mut config, &spec.cluster.manifests)?;
    }
    Ok(config)
}

/// Whether the user names the label that keeps load balancers away from a node.
fn asks_for_exclusion(node: &Node, patches: &[(&Patch, String)]) -> bool {
    node.labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS)
        || patches
            .iter()
            .any(|(_, text)| patch::names_key(text, EXCLUDE_FROM_LOAD_BALANCERS))
}

/// Applies the patches again, to find the one since which the config has had this conflict.
fn blame(ours: &Generator, patches: &[(&Patch, String)], conflict: &Conflict) -> Error {
    let mut config = ours.config();
    let mut culprit = None;
    for (source, text) in patches {
        let has_conflict = patch::apply(&mut config.documents, text).is_ok()
            && conflicts::settle(&mut config.clone(), ours).contains(conflict);
        culprit = if has_conflict {
            culprit.or(Some((source, text)))
        } else {
            None
        };
    }
    let Conflict { why, hint, field } = conflict;
    let Some((source, text)) = culprit else {
        let message = format!("cannot configure {}: {why}", ours.node.name);
        return Error::input(Code::BadPatch, message, hint);
    };
    refusal(
        ours.node,
        source,
        patch::line_that_sets(text, field),
        why,
        hint,
    )
}

fn refusal(node: &Node, source: &Patch, line: Option<usize>, why: &str, hint: &str) -> Error {
    let place = match (source, line) {
        (Patch::Text { .. }, Some(line)) => {
            format!("{}, line {line}", patches::place(source, None))
        }
        _ => patches::place(source, line),
    };
    Error::input(
        Code::BadPatch,
        format!("{place}: cannot apply this patch to {}: {why}", node.name),
        hint,
    )
}
