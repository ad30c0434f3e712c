//! Finds the config and stacks its layers: the file, the local file beside it, then `--set`.

mod explain;
mod keys;
mod layer;
mod resolve;
mod teardown;

use std::path::{Path, PathBuf};

use toml::{Table, Value};

pub use keys::Config;
use layer::Layer;
pub(crate) use layer::line_of_patch;
pub use teardown::load_teardown;

use crate::fault::Fault;
use crate::{Document, Error, Result, files};

const DEFAULT_FILE: &str = "milner.toml";
pub const LOCAL_FILE: &str = "milner.local.toml";

/// Reads the config into a document that selects every node.
pub fn load(file: Option<&Path>, sets: &[String]) -> Result<Document> {
    let (folder, layers) = stack(file, sets)?;
    Ok(Document { sets: sets.to_vec(), ..build(&folder, &layers)? })
}

/// As [`load`], without [`Document::validate`]: for `doctor`, which reports some of its refusals as findings.
pub fn load_unvalidated(file: Option<&Path>, sets: &[String]) -> Result<Document> {
    let (folder, layers) = stack(file, sets)?;
    Ok(Document { sets: sets.to_vec(), ..resolved(&folder, &layers)? })
}

/// The keys of all the layers that a document was made from, as one table.
pub fn merged(doc: &Document) -> Result<Table> {
    layers_of(doc).map(|layers| flatten(&layers))
}

fn layers_of(doc: &Document) -> Result<Vec<Layer>> {
    let file = doc.files.first().ok_or_else(|| {
        Error::input("no-config", "the document names no config file", "start the pipe with `milner-state spec`")
    })?;
    Ok(stack(Some(file), &doc.sets)?.1)
}

/// The config's folder, and its layers.
fn stack(file: Option<&Path>, sets: &[String]) -> Result<(PathBuf, Vec<Layer>)> {
    let file = locate(file)?;
    let layers = layer_files(&file).map(Layer::of_file).chain(sets.iter().map(|set| Layer::of_set(set)));
    Ok((file.parent().unwrap_or(Path::new("/")).to_owned(), layers.collect::<Result<_>>()?))
}

/// A document from config text alone, with relative paths starting at `folder`.
pub fn from_text(text: &str, folder: &Path) -> Result<Document> {
    build(folder, &[Layer::of_text(text.to_owned(), "the config".into())?])
}

/// `FILE:LINE` of the entry `value` of a list such as `image.extensions`, if the document's config still has it.
pub fn place_of_entry(doc: &Document, list: &str, value: &str) -> Option<String> {
    layers_of(doc).ok()?.iter().rev().find_map(|layer| layer.place_of_entry(list, value))
}

fn build(folder: &Path, layers: &[Layer]) -> Result<Document> {
    let doc = resolved(folder, layers)?;
    doc.check().map_err(|fault| trace(fault, layers))?;
    Ok(doc)
}

fn resolved(folder: &Path, layers: &[Layer]) -> Result<Document> {
    resolve::document(layer::typed(flatten(layers), "the config")?, folder, layers)
        .map_err(|fault| trace(fault, layers))
}

fn flatten(layers: &[Layer]) -> Table {
    let mut all = Table::new();
    for layer in layers {
        merge(&mut all, layer.table.clone());
    }
    all
}

/// Puts the lines that caused a fault into its message.
fn trace(Fault { mut error, keys }: Fault, layers: &[Layer]) -> Error {
    let place = |path: &Vec<String>| layers.iter().rev().find_map(|layer| layer.place(path));
    let mut places: Vec<_> = keys.iter().filter_map(|key| key.0.iter().find_map(place)).collect();
    places.dedup();
    match &places[..] {
        [] => {}
        [only] => error.message = format!("{only}: {error}"),
        [first, others @ ..] => error.message = format!("{first}: {error} (see also {})", others.join(", ")),
    }
    *error
}

/// The config file: the given one, else `$MILNER_CONFIG`, else the current folder's, else the one of `just env`.
pub fn locate(file: Option<&Path>) -> Result<PathBuf> {
    let from_env = |name| std::env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let fallback = from_env("MILNER_DEFAULT_CONFIG").filter(|_| !Path::new(DEFAULT_FILE).exists());
    let file = file.map(Path::to_owned).or(from_env("MILNER_CONFIG")).or(fallback).unwrap_or(DEFAULT_FILE.into());
    // A shell leaves the ~ of `--config=~/x` alone.
    let file = match file.strip_prefix("~") {
        Ok(rest) => files::home()?.join(rest),
        Err(_) => file,
    };
    let absolute = std::path::absolute(&file).map_err(|cause| Error::io("find", &file, cause))?;
    // The folder is resolved, the file is not: a linked config still has its local file beside the link.
    let folder = absolute.parent().and_then(|folder| folder.canonicalize().ok());
    Ok(folder.zip(absolute.file_name()).map_or(absolute.clone(), |(folder, name)| folder.join(name)))
}

fn layer_files(file: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let local = file.with_file_name(LOCAL_FILE);
    let local = (local != file && local.symlink_metadata().is_ok()).then_some(local);
    std::iter::once(file.to_owned()).chain(local)
}

fn read(file: &Path) -> Result<String> {
    files::read_text(file).map_err(|cause| {
        Error::input(
            "no-config",
            format!("cannot read the config {}: {cause}", file.display()),
            "name a config with --config or MILNER_CONFIG; an empty file gives the defaults",
        )
    })
}

pub(crate) fn read_table(file: &Path) -> Result<Table> {
    layer::parse(&read(file)?, &file.display().to_string())
}

/// Tables merge key by key; any other value, a list included, replaces the earlier one.
fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}

pub(crate) fn patches_in<'a>(root: &'a Table, table: &[String]) -> Option<&'a Vec<Value>> {
    table.iter().try_fold(root, |table, key| table.get(key)?.as_table())?.get("patches")?.as_array()
}
