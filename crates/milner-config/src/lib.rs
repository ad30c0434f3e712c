//! Reads the config into a [`Spec`].
//!
//! The file, the local file beside it and each `--set` are layers, of which a later one wins.
//! `resolve` fills in the defaults, and an error is traced back to the line that caused it.

mod explain;
mod keys;
mod layer;
mod locate;
pub mod patches;
mod resolve;
mod stack;
mod teardown;

use std::path::Path;

pub use keys::Config;
use layer::Layer;
pub use locate::{DEFAULT_FILE, LOCAL_FILE, locate};
use milner_model::{Code, Error, Result, Spec};
use stack::Stack;
pub use teardown::load_teardown;
use toml::Table;

/// Reads the config that [`locate`] finds.
pub fn load(file: Option<&Path>, sets: &[String]) -> Result<Spec> {
    Stack::read(&locate(file)?, sets)?.spec()
}

/// As [`load`], without [`Spec::validate`]: for `doctor`, which reports some of its refusals as findings.
pub fn load_unvalidated(file: Option<&Path>, sets: &[String]) -> Result<Spec> {
    Stack::read(&locate(file)?, sets)?.unvalidated_spec()
}

/// What [`load`] would give if `file` held this text.
pub fn load_draft(text: &str, file: &Path) -> Result<Spec> {
    let draft = Layer::of_text(text.to_owned(), file.display().to_string())?;
    Stack::on_top_of(draft, file, &[])?.spec()
}

/// A spec from config text alone, with relative paths starting at `folder`.
pub fn from_text(text: &str, folder: &Path) -> Result<Spec> {
    let layer = Layer::of_text(text.to_owned(), "the config".into())?;
    Stack::of(layer, folder).spec()
}

/// The keys of all the layers that a spec was made from, as one table.
pub fn merged(spec: &Spec) -> Result<Table> {
    Ok(stack_of(spec)?.merged())
}

/// `FILE:LINE` of the entry `value` of a list such as `image.extensions`, if the spec's config still has it.
pub fn place_of_entry(spec: &Spec, list: &str, value: &str) -> Option<String> {
    let stack = stack_of(spec).ok()?;
    let mut layers = stack.layers.iter().rev();
    layers.find_map(|layer| layer.place_of_entry(list, value))
}

/// Where the value that wins is written for a key such as `cluster.name`: `FILE:LINE`, or `--set`.
pub fn place_of(spec: &Spec, key: &str) -> Option<String> {
    stack_of(spec).ok()?.place(&key.into())
}

fn stack_of(spec: &Spec) -> Result<Stack> {
    let Some(file) = spec.files.first() else {
        return Err(Error::input(
            Code::NoConfig,
            "the document names no config file",
            "start the pipe with `milner-state spec`",
        ));
    };
    Stack::read(&locate(Some(file))?, &spec.sets)
}
