//! Finds the config and stacks its layers: the file, the local file beside it, then `--set`.

mod keys;
mod resolve;

use std::path::{Path, PathBuf};

use toml::{Table, Value};

pub use keys::Config;

use crate::{Document, Error, Result, files};

const DEFAULT_FILE: &str = "milner.toml";
const LOCAL_FILE: &str = "milner.local.toml";

/// One source of keys. `--set` has no file.
struct Layer {
    file: Option<PathBuf>,
    table: Table,
}

/// Reads the config into a document that selects every node.
pub fn load(file: Option<&Path>, sets: &[String]) -> Result<Document> {
    let file = locate(file)?;
    let mut layers = Vec::new();
    for file in layer_files(&file) {
        let text = read(&file)?;
        // Checked alone first, so that an error can name the file and the line.
        parse::<Config>(&text, &file)?;
        layers.push(Layer { table: parse(&text, &file)?, file: Some(file) });
    }
    build(file.parent().unwrap_or(Path::new("/")), layers, sets)
}

/// A document from config text alone, with relative paths starting at `folder`.
pub fn from_text(text: &str, folder: &Path) -> Result<Document> {
    build(folder, vec![Layer { file: None, table: parse(text, Path::new("the config"))? }], &[])
}

/// The document of a teardown, which takes only the cluster's name and the URI from the config.
///
/// With `name` given, the config may be broken or gone.
pub fn load_teardown(name: Option<&str>, file: Option<&Path>, sets: &[String]) -> Result<Document> {
    let ask_for_name = |error: Error| Error { hint: "name the cluster: `just down NAME`".into(), ..error };
    let tables = locate(file).and_then(|file| layer_files(&file).map(|file| read_table(&file)).collect());
    let tables: Vec<Table> = match name {
        Some(_) => tables.unwrap_or_default(),
        None => tables.map_err(ask_for_name)?,
    };
    let mut all = Table::new();
    for table in tables.into_iter().chain(sets.iter().map(|set| parse_set(set)).collect::<Result<Vec<_>>>()?) {
        merge(&mut all, table);
    }
    let value = |table: &str, key: &str| all.get(table).and_then(|table| table.get(key)).cloned();
    let name = name.map(Value::from).or_else(|| value("cluster", "name"));
    if name.is_none() && keys::may_hide_a_name(&all) {
        let message = "the config has an unknown key, so it is not certain which cluster it names";
        return Err(ask_for_name(Error::input("bad-config", message, "")));
    }
    let mut table = Table::new();
    for (section, key, value) in [("cluster", "name", name), ("host", "uri", value("host", "uri"))] {
        table.insert(section.into(), Table::from_iter(value.map(|value| (key.to_owned(), value))).into());
    }
    let doc = build(Path::new("/"), vec![Layer { file: None, table }], &[])?;
    Ok(Document { nodes: Vec::new(), select: Vec::new(), teardown: true, ..doc })
}

fn build(folder: &Path, mut layers: Vec<Layer>, sets: &[String]) -> Result<Document> {
    for set in sets {
        let table = parse_set(set)?;
        typed(table.clone(), "--set")?;
        layers.push(Layer { file: None, table });
    }
    let mut all = Table::new();
    for layer in &layers {
        merge(&mut all, layer.table.clone());
    }
    let doc = resolve::document(typed(all, "the config")?, folder, &layers)?;
    doc.validate()?;
    Ok(doc)
}

fn locate(file: Option<&Path>) -> Result<PathBuf> {
    let from_env = std::env::var_os("MILNER_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let file = file.map(Path::to_owned).or(from_env).unwrap_or_else(|| DEFAULT_FILE.into());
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
    parse(&read(file)?, file)
}

/// Errors give the line's number and never its text, which may be part of a secret patch.
fn parse<T: serde::de::DeserializeOwned>(text: &str, file: &Path) -> Result<T> {
    let place = |cause: &toml::de::Error| match cause.span().and_then(|span| text.get(..span.start)) {
        Some(before) => format!("{}:{}", file.display(), before.matches('\n').count() + 1),
        None => file.display().to_string(),
    };
    let parser = toml::Deserializer::parse(text).map_err(|cause| {
        let message = format!("{}: not TOML: {}", place(&cause), cause.message());
        // Text pasted from a web page has curly quotes and spaces that only look like the real ones.
        let (before, after) = cause.span().and_then(|span| text.split_at_checked(span.start)).unwrap_or_default();
        let line = [before.rsplit('\n').next(), after.split('\n').next()].into_iter().flatten();
        match line.flat_map(str::chars).find(|c| !c.is_ascii() && !c.is_alphanumeric()) {
            Some(odd) => Error::input(
                "bad-config",
                message,
                format!("retype that line: it has the character U+{:04X}", u32::from(odd)),
            ),
            None => Error::input("bad-config", message, "correct that line; text values need quotes"),
        }
    })?;
    serde_path_to_error::deserialize(parser).map_err(|cause| bad_key(&place(cause.inner()), &cause))
}

fn typed(table: Table, source: &str) -> Result<Config> {
    serde_path_to_error::deserialize(table).map_err(|cause| bad_key(source, &cause))
}

fn bad_key(place: &str, cause: &serde_path_to_error::Error<toml::de::Error>) -> Error {
    let problem = cause.inner().message().replace("unknown field", "unknown key").replace("u32", "a whole number");
    let hint = "correct it; docs/config.md lists every key, and so does `milner-state schema`";
    Error::input("bad-config", format!("{place}: {}: {problem}", cause.path()), hint)
}

/// `key=value`, where a value that is not TOML is text, so that `memory=4GiB` needs no quotes.
fn parse_set(set: &str) -> Result<Table> {
    let as_table = |(key, value): (&str, &str)| {
        format!("{key}={value}").parse().or_else(|_| format!("{key}={}", Value::from(value)).parse()).ok()
    };
    set.split_once('=').and_then(as_table).ok_or_else(|| {
        let key = set.split('=').next().unwrap_or_default();
        Error::input("usage", format!("--set {key:?} is not KEY=VALUE"), "write it like --set workers.count=2")
    })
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
