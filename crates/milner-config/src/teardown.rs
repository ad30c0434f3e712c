//! What a teardown takes from a config that may be changed, broken or gone.
//!
//! It needs the cluster's name and libvirt's URI, and guesses neither. The rest serves the last backup.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_model::fault::bad_config;
use milner_model::{Error, Result, Spec, names};
use toml::de::{DeTable, DeValue};
use toml::{Spanned, Table, Value};

use crate::keys;
use crate::layer::{Layer, parse_set, read_table};
use crate::locate::{folder_of, local_file, locate};
use crate::stack::{Stack, merge};

const ASK_FOR_NAME: &str = "name the cluster: `just down NAME`";

pub fn load_teardown(name: Option<&str>, file: Option<&Path>, sets: &[String]) -> Result<Spec> {
    let config = locate(file)?;
    let mut files = vec![config.clone()];
    files.extend(local_file(&config));

    let mut all = Table::new();
    for file in &files {
        match read_table(file) {
            Ok(table) => merge(&mut all, table),
            Err(error) if name.is_none() => {
                return Err(Error {
                    hint: ASK_FOR_NAME.into(),
                    ..error
                });
            }
            Err(_) => {}
        }
    }
    let mut overrides = Table::new();
    for set in sets {
        merge(&mut overrides, parse_set(set)?);
    }
    let uri = match value(&overrides, "host", "uri") {
        Some(uri) => Some(uri),
        None => uri_in(&files)?,
    };
    merge(&mut all, overrides);

    let configured = match value(&all, "cluster", "name") {
        Some(configured) => configured,
        None if name.is_none() && may_hide_a_name(&all) => {
            return Err(bad_config(
                "the config has an unknown key, so it is not certain which cluster it names",
                ASK_FOR_NAME,
            ));
        }
        None => names::DEFAULT_CLUSTER.into(),
    };
    let name = name.map_or(configured.clone(), Value::from);

    let mut essentials = entry("cluster", entry("name", name.clone()));
    if let Some(uri) = uri {
        essentials.extend(entry("host", entry("uri", uri)));
    }
    let mut spec = spec_of(essentials, &config)?;
    spec.nodes.clear();
    spec.teardown = true;
    if name == configured {
        add_what_a_backup_needs(&mut spec, all, &config, sets);
    }
    Ok(spec)
}

/// Takes as much as still loads.
fn add_what_a_backup_needs(spec: &mut Spec, mut all: Table, config: &Path, sets: &[String]) {
    all.retain(|table, _| table == "backup");
    if let Ok(only_backup) = spec_of(all, config) {
        spec.backup = only_backup.backup;
    }
    if let Ok(stack) = Stack::read(config, sets)
        && let Ok(whole) = stack.spec()
    {
        spec.files = whole.files;
        spec.sets = whole.sets;
        spec.image = whole.image;
        spec.other_hosts = whole.other_hosts;
        spec.cluster.secrets_dir = whole.cluster.secrets_dir;
        spec.cluster.talos_version = whole.cluster.talos_version;
        spec.cluster.talos_version_is_default = whole.cluster.talos_version_is_default;
    }
}

fn spec_of(table: Table, config: &Path) -> Result<Spec> {
    Stack::of(Layer::of_table(table), folder_of(config)).spec()
}

fn entry(key: &str, value: impl Into<Value>) -> Table {
    Table::from_iter([(key.to_owned(), value.into())])
}

fn value(config: &Table, table: &str, key: &str) -> Option<Value> {
    config.get(table)?.get(key).cloned()
}

/// Whether a config without `cluster.name` has a key that may be a misspelling of it.
fn may_hide_a_name(config: &Table) -> bool {
    match config.get("cluster") {
        _ if has_unknown_key("", config) => true,
        Some(Value::Table(cluster)) => has_unknown_key("cluster", cluster),
        other => other.is_some(),
    }
}

fn has_unknown_key(name: &str, table: &Table) -> bool {
    let known = keys::of_table(name);
    table.keys().any(|key| !known.contains(key))
}

/// The last `host.uri` in these files, whatever else is wrong with them.
fn uri_in(files: &[PathBuf]) -> Result<Option<Value>> {
    let mut uri = None;
    for file in files {
        let unsure = bad_config(
            format!(
                "{} is broken, so it is not certain which libvirt it names",
                file.display()
            ),
            "correct it, or add `--set host.uri=qemu:///system` or your own URI",
        );
        let text = match milner_files::read_text(file) {
            Ok(text) => text,
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(_) => return Err(unsure),
        };
        let (root, _) = DeTable::parse_recoverable(&text);
        let tables = root.get_ref();
        let others = tables
            .get("hosts")
            .and_then(|hosts| hosts.get_ref().as_table());
        let of_others = others
            .iter()
            .flat_map(|it| it.values())
            .filter_map(uri_of)
            .count();
        match tables.get("host").and_then(uri_of) {
            Some(found) => uri = Some(found),
            None if text.lines().filter(|line| mentions_a_uri(line)).count() > of_others => {
                return Err(unsure);
            }
            None => {}
        }
    }
    Ok(uri)
}

fn uri_of(host: &Spanned<DeValue>) -> Option<Value> {
    host.get_ref()
        .get("uri")?
        .get_ref()
        .as_str()
        .map(Value::from)
}

fn mentions_a_uri(line: &str) -> bool {
    let before_comment = line.split('#').next().unwrap_or_default();
    before_comment.contains("qemu://") || before_comment.contains("qemu+")
}
