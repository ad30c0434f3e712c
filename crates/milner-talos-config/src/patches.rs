//! A node's patches, each read once however many nodes share it, and the errors that point into them.

use std::cell::RefCell;
use std::rc::Rc;

use milner_model::{Code, Error, Node, Patch, Result};

use crate::config::LARGEST;
use crate::fields::Field;
use crate::patch::{Failure, Parsed};

pub(crate) const SEE_THE_RULES: &str =
    "correct the patch; docs/reference/machine-config.md has the rules";

#[derive(Default)]
pub(crate) struct Patches {
    read: RefCell<Vec<(Patch, Rc<Parsed>)>>,
}

/// In the order in which they apply.
pub(crate) type OfNode<'a> = Vec<(&'a Patch, Rc<Parsed>)>;

impl Patches {
    pub fn of<'a>(&self, node: &'a Node) -> Result<OfNode<'a>> {
        let mut patches = Vec::new();
        let mut total = 0;
        for source in &node.patches {
            let patch = self.get(node, source)?;
            total += patch.size();
            if total > LARGEST.0 {
                let why = format!("with it the node's patches pass their limit of {LARGEST}");
                let hint = "keep what the node needs to boot, and apply the rest with kubectl";
                return Err(refusal(node, source, None, &why, hint));
            }
            patches.push((source, patch));
        }
        Ok(patches)
    }

    fn get(&self, node: &Node, source: &Patch) -> Result<Rc<Parsed>> {
        let mut read = self.read.borrow_mut();
        if let Some((_, patch)) = read.iter().find(|(own, _)| own == source) {
            return Ok(patch.clone());
        }
        let patch = match Parsed::new(milner_config::patches::read(source)?) {
            Ok(patch) => Rc::new(patch),
            Err(Failure { why, line }) => {
                return Err(refusal(node, source, line, &why, SEE_THE_RULES));
            }
        };
        read.push((source.clone(), patch.clone()));
        Ok(patch)
    }

    /// Points to the last patch that sets a field, of the first of these nodes that has one.
    pub fn refuse_field(&self, nodes: &[&Node], field: &Field, why: &str, hint: &str) -> Error {
        for node in nodes {
            for (source, patch) in self.of(node).unwrap_or_default().iter().rev() {
                if let Some(line) = patch.line_that_sets(field) {
                    return refusal(node, source, Some(line), why, hint);
                }
            }
        }
        let name = nodes.first().map_or("a node", |node| &node.name);
        Error::input(
            Code::BadPatch,
            format!("cannot configure {name}: {why}"),
            hint,
        )
    }
}

pub(crate) fn refusal(
    node: &Node,
    source: &Patch,
    line: Option<usize>,
    why: &str,
    hint: &str,
) -> Error {
    let place = match (source, line) {
        (Patch::Text { .. }, Some(line)) => {
            format!(
                "{}, line {line}",
                milner_config::patches::place(source, None)
            )
        }
        _ => milner_config::patches::place(source, line),
    };
    Error::input(
        Code::BadPatch,
        format!("{place}: cannot apply this patch to {}: {why}", node.name),
        hint,
    )
}
