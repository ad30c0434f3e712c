//! What a teardown takes from a config that may be changed, broken or gone.
//!
//! It needs the cluster's name and libvirt's URI, and guesses neither. The rest serves the last backup.

use std::io::ErrorKind;
use std::path::Path;

use toml::de::DeTable;
use toml::{Table, Value};

use super::{Layer, build, keys, layer, layer_files, load, locate, merge, read_table};
use crate::{Document, Error, Result, files, names};

pub fn load_teardown(name: Option<&str>, file: Option<&Path>, sets: &[String]) -> Result<Document> {
    let file = locate(file)?;
    let ask_for_name = |error: Error| Error { hint: "name the cluster: `just down NAME`".into(), ..error };
    let mut all = Table::new();
    for file in layer_files(&file) {
        match read_table(&file) {
            Ok(table) => merge(&mut all, table),
            Err(error) if name.is_none() => return Err(ask_for_name(error)),
            Err(_) => {}
        }
    }
    let mut typed = Table::new();
    for set in sets {
        merge(&mut typed, layer::parse_set(set)?);
    }
    let uri = match value(&typed, "host", "uri") {
        Some(uri) => Some(uri),
        None => uri_in(&file)?,
    };
    merge(&mut all, typed);

    let configured = value(&all, "cluster", "name");
    if name.is_none() && configured.is_none() && keys::may_hide_a_name(&all) {
        let message = "the config has an unknown key, so it is not certain which cluster it names";
        return Err(ask_for_name(Error::input("bad-config", message, "")));
    }
    let configured = configured.unwrap_or(names::DEFAULT_CLUSTER.into());
    let name = name.map_or(configured.clone(), Value::from);
    let is_its_config = name == configured;

    let mut table = Table::new();
    for (section, key, value) in [("cluster", "name", Some(name)), ("host", "uri", uri)] {
        table.insert(section.into(), Table::from_iter(value.map(|value| (key.to_owned(), value))).into());
    }
    let folder = file.parent().unwrap_or(Path::new("/"));
    let mut doc = build(folder, &[Layer::of_table(table)])?;
    if is_its_config {
        let only_backup = Table::from_iter(all.remove_entry("backup"));
        if let Ok(with_backup) = build(folder, &[Layer::of_table(only_backup)]) {
            doc.backup = with_backup.backup;
        }
        if let Ok(whole) = load(Some(&file), sets) {
            (doc.files, doc.sets, doc.image) = (whole.files, whole.sets, whole.image);
            doc.cluster.talos_version = whole.cluster.talos_version;
            doc.cluster.talos_version_is_default = whole.cluster.talos_version_is_default;
        }
    }
    Ok(Document { nodes: Vec::new(), select: Vec::new(), teardown: true, ..doc })
}

fn value(config: &Table, table: &str, key: &str) -> Option<Value> {
    config.get(table)?.get(key).cloned()
}

/// The `host.uri` of the config or its local file, whatever else is wrong with them.
fn uri_in(config: &Path) -> Result<Option<Value>> {
    let mut uri = None;
    for file in layer_files(config) {
        let unsure = || {
            let message = format!("{} is broken, so it is not certain which libvirt it names", file.display());
            Error::input("bad-config", message, "correct it, or add `--set host.uri=qemu:///system` or your own URI")
        };
        let text = match files::read_text(&file) {
            Ok(text) => text,
            Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
            Err(_) => return Err(unsure()),
        };
        let (root, _) = DeTable::parse_recoverable(&text);
        let host = root.get_ref().get("host");
        match host.and_then(|host| host.get_ref().get("uri")?.get_ref().as_str()) {
            Some(found) => uri = Some(found.into()),
            None if mentions_a_uri(&text) => return Err(unsure()),
            None => {}
        }
    }
    Ok(uri)
}

fn mentions_a_uri(text: &str) -> bool {
    let mut without_comments = text.lines().filter_map(|line| line.split('#').next());
    without_comments.any(|line| line.contains("qemu://") || line.contains("qemu+"))
}
