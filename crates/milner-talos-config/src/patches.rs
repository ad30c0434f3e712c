//! A node's patches, each read once however many nodes share it, and the errors that point into them.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use milner_files::sops;
use milner_model::{Code, Error, Node, Patch, Result};

use crate::config::LARGEST;
use crate::fields::Field;
use crate::patch::{Decrypted, Failure, Parsed};
use crate::yaml;

pub(crate) const SEE_THE_RULES: &str =
    "correct the patch; docs/reference/machine-config.md has the rules";
const WRITE_THE_VALUE: &str = "write the value itself there, and encrypt the patch with sops if it is secret \
                               (docs/guides/secrets-in-git.md); milner expands no ${NAME}, and \"\\x24{NAME}\" keeps one as text";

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
        let patch = Rc::new(parse(node, source)?);
        read.push((source.clone(), patch.clone()));
        Ok(patch)
    }

    /// Points to the last patch that sets a field, of the first of these nodes that has one.
    pub fn refuse_field(&self, nodes: &[&Node], field: &Field, why: &str, hint: &str) -> Error {
        let why = decrypted_for(nodes).hide(why);
        for node in nodes {
            for (source, patch) in self.of(node).unwrap_or_default().iter().rev() {
                if let Some(line) = patch.line_that_sets(field) {
                    return refusal(node, source, Some(line), &why, hint);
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

fn parse(node: &Node, source: &Patch) -> Result<Parsed> {
    let refuse = |Failure { why, line }, hint| refusal(node, source, line, &why, hint);
    let stored = milner_config::patches::read(source)?;
    let text = decrypt(source, &stored)?;
    let mut patch = Parsed::new(text).map_err(|failure| refuse(failure, SEE_THE_RULES))?;
    patch
        .check_variables()
        .map_err(|failure| refuse(failure, WRITE_THE_VALUE))?;
    if sops::is_encrypted(&stored) {
        patch.mark_decrypted(&stored);
    }
    Ok(patch)
}

fn decrypt(source: &Patch, stored: &str) -> Result<String> {
    let place = milner_config::patches::place(source, None);
    sops::decrypt(stored.to_owned(), Path::new(&place))
}

/// The text of a patch that is encrypted.
fn ciphertext(source: &Patch) -> Option<String> {
    let stored = milner_config::patches::read(source).ok()?;
    sops::is_encrypted(&stored).then_some(stored)
}

/// What an error about these nodes must not quote. A patch that cannot be read has given them no value.
fn decrypted_for(nodes: &[&Node]) -> Decrypted {
    let mut decrypted = Decrypted::default();
    for source in nodes.iter().flat_map(|node| &node.patches) {
        if let Some(stored) = ciphertext(source)
            && let Ok(text) = decrypt(source, &stored)
            && let Ok(documents) = yaml::read(&text)
        {
            decrypted.add(&stored, &documents);
        }
    }
    decrypted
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
    let decrypted = decrypted_for(&[node]);
    let (why, mut hint) = (decrypted.hide(why), decrypted.hide(hint));
    if line.is_some() && ciphertext(source).is_some() {
        hint += "\nthe line is that of the decrypted text, as `sops edit` shows it";
    }
    Error::input(
        Code::BadPatch,
        format!("{place}: cannot apply this patch to {}: {why}", node.name),
        hint,
    )
}
