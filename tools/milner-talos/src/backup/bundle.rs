//! The config in a form that works on another host: one TOML file, and beside it every text file that it names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use milner_core::document::Schematic;
use milner_core::{Document, Error, Result, Settings, TalosVersion, config, files, patch};
use toml::{Table, Value};

#[derive(Clone, Default, PartialEq)]
pub struct Bundle {
    pub toml: String,
    /// By their paths from the config's folder.
    pub files: BTreeMap<PathBuf, String>,
}

/// The versions are those that run, which before an upgrade are not those that the config asks for.
pub fn pack(doc: &Document, stamp: &str, talos: &TalosVersion, live: &Settings) -> Result<Bundle> {
    let mut table = if doc.teardown && doc.files.is_empty() { bare(doc) } else { config::merged(doc)? };
    let folder = doc.files.first().and_then(|file| file.parent()).unwrap_or(Path::new("/"));
    let mut packer = Packer { folder, root: format!("restored-{stamp}").into(), count: 0, files: BTreeMap::new() };

    for list in patch_lists(&mut table) {
        packer.take_all(list, files::yaml_in)?;
    }
    if let Some(list) = at(&mut table, "cluster", "manifests").and_then(Value::as_array_mut) {
        packer.take_all(list, files::yaml_tree)?;
    }
    let schematic = matches!(doc.image.schematic, Some(Schematic::File(_))).then_some("schematic");
    for key in schematic.into_iter().chain(["ca"]) {
        if let Some(entry) = at(&mut table, "image", key) {
            packer.take(entry, files::yaml_in)?;
        }
    }

    if let Some(version) = at(&mut table, "cluster", "kubernetes_version") {
        *version = live.kubernetes_version.to_string().into();
    }
    if let Some(cluster) = table.entry("cluster").or_insert_with(|| Table::new().into()).as_table_mut() {
        cluster.insert("talos_version".into(), talos.to_string().into());
    }
    if *talos != doc.cluster.talos_version && !doc.cluster.talos_version_is_default {
        remove(&mut table, "image", &["iso", "sha256"]);
    }
    Ok(Bundle { toml: format!("# The config of the backup {stamp}.\n\n{table}"), files: packer.files })
}

/// All that a teardown knows of a config that is broken or gone.
fn bare(doc: &Document) -> Table {
    let cluster = Table::from_iter([("name".to_owned(), doc.cluster.name.as_str().into())]);
    Table::from_iter([("cluster".to_owned(), cluster.into())])
}

impl Bundle {
    /// The cluster as it would be with the config in `folder`, but for the files, which are not there yet.
    pub fn preview(&self, folder: &Path) -> Result<Document> {
        let mut table: Table = self
            .toml
            .parse()
            .map_err(|_| Error::input("bad-archive", "the config in the archive is not TOML", "use another archive"))?;
        for list in patch_lists(&mut table) {
            list.retain(|entry| patch::inline_text(entry).is_some());
        }
        remove(&mut table, "cluster", &["manifests"]);
        let is_bundled = |entry: &mut Value| entry.as_str().is_some_and(|it| self.files.contains_key(Path::new(it)));
        for key in ["schematic", "ca"] {
            if at(&mut table, "image", key).is_some_and(is_bundled) {
                remove(&mut table, "image", &[key]);
            }
        }
        let mut doc = config::from_text(&table.to_string(), folder)?;
        // With no file to point at, these would be spelt out in the document.
        for patch in doc.nodes.iter_mut().flat_map(|node| &mut node.patches) {
            *patch = patch::Patch::Text { text: "{}".into() };
        }
        Ok(doc)
    }
}

fn at<'a>(table: &'a mut Table, section: &str, key: &str) -> Option<&'a mut Value> {
    table.get_mut(section)?.get_mut(key)
}

fn remove(table: &mut Table, section: &str, keys: &[&str]) {
    if let Some(section) = table.get_mut(section).and_then(Value::as_table_mut) {
        section.retain(|key, _| !keys.contains(&key));
    }
}

fn patch_lists(config: &mut Table) -> Vec<&mut Vec<Value>> {
    let tables = config.iter_mut().flat_map(|(name, section)| match (name.as_str(), section) {
        ("nodes", Value::Table(nodes)) => nodes.iter_mut().map(|(_, node)| node).collect(),
        (_, section) => vec![section],
    });
    tables.filter_map(|table| table.get_mut("patches")?.as_array_mut()).collect()
}

/// The files that a path in the config stands for.
type Expand = fn(&Path) -> std::io::Result<Vec<PathBuf>>;

struct Packer<'a> {
    folder: &'a Path,
    root: PathBuf,
    count: usize,
    files: BTreeMap<PathBuf, String>,
}

impl Packer<'_> {
    fn take_all(&mut self, list: &mut Vec<Value>, expand: Expand) -> Result<()> {
        let mut kept = Vec::new();
        for mut entry in list.drain(..) {
            if patch::inline_text(&entry).is_some() || self.take(&mut entry, expand)? {
                kept.push(entry);
            }
        }
        *list = kept;
        Ok(())
    }

    /// Copies what `entry` names, and points it at the copy. Says whether there was anything to copy.
    ///
    /// Names are kept, since a manifest is known by its file's.
    fn take(&mut self, entry: &mut Value, expand: Expand) -> Result<bool> {
        let source = files::typed_path(entry.as_str().unwrap_or_default().trim_start_matches('@'), self.folder)?;
        // Loading the config has read all that is in use, so this belongs to a node that does not exist.
        if !source.exists() {
            return Ok(false);
        }
        self.count += 1;
        let (from, to) = (source.parent().unwrap_or(&source), self.root.join(self.count.to_string()));
        let moved = |path: &Path| to.join(path.strip_prefix(from).unwrap_or(path));
        let found = expand(&source).map_err(|cause| Error::io("read", &source, cause))?;
        for file in &found {
            self.files.insert(moved(file), files::read_text(file).map_err(|cause| Error::io("read", file, cause))?);
        }
        *entry = moved(&source).display().to_string().into();
        Ok(!found.is_empty())
    }
}
