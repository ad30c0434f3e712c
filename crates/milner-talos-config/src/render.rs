//! A node's whole config: generated, patched, and settled with what milner needs.

use milner_model::{Code, Error, Node, Result, Settings, Spec};

use crate::conflicts::{self, Conflict};
use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, Generator};
use crate::patch::Failure;
use crate::patches::{OfNode, Patches, SEE_THE_RULES, refusal};
use crate::{MachineConfig, Secrets};

/// One node's config, judged by itself. The same arguments and files always give the same config.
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
        is_plain_vm: false,
        control_planes_bring_flannel: false,
    };
    patched(&ours, &Patches::default())
}

pub(crate) fn patched(ours: &Generator, patches: &Patches) -> Result<MachineConfig> {
    let Generator { spec, node, .. } = *ours;
    let patches = patches.of(node)?;
    let mut config = ours.config();
    for (source, patch) in &patches {
        if let Err(Failure { why, line }) = patch.apply(&mut config.documents) {
            return Err(refusal(node, source, line, &why, SEE_THE_RULES));
        }
    }
    // A later patch may put right what an earlier one broke, so only the result is judged.
    if let Some(conflict) = conflicts::settle(&mut config, ours).first() {
        return Err(blame(ours, &patches, conflict));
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
    Ok(config)
}

/// Whether the user names the label that keeps load balancers away from a node.
fn asks_for_exclusion(node: &Node, patches: &OfNode) -> bool {
    node.labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS)
        || patches
            .iter()
            .any(|(_, patch)| patch.names_key(EXCLUDE_FROM_LOAD_BALANCERS))
}

/// Applies the patches again, to find the one since which the config has had this conflict.
fn blame(ours: &Generator, patches: &OfNode, conflict: &Conflict) -> Error {
    let Conflict { why, hint, field } = conflict;
    let has_conflict = |config: &MachineConfig| {
        let found = conflicts::settle(&mut config.clone(), ours);
        found.iter().any(|other| other.why == *why)
    };
    let mut config = ours.config();
    let mut had_it = has_conflict(&config);
    let mut culprit = None;
    for (source, patch) in patches {
        let has_it = patch.apply(&mut config.documents).is_ok() && has_conflict(&config);
        if has_it && !had_it {
            culprit = Some((source, patch));
        }
        had_it = has_it;
    }
    match culprit {
        Some((source, patch)) => refusal(ours.node, source, patch.line_that_sets(field), why, hint),
        None => {
            let message = format!("cannot configure {}: {why}", ours.node.name);
            Error::input(Code::BadConfig, message, hint)
        }
    }
}
