//! The config in a form that works on another host: one TOML file, and beside it every text file that it names.
//!
//! A file that is encrypted with sops is copied as it is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use milner_config::patches::inline_text;
use milner_model::spec::Schematic;
use milner_model::{Code, Error, Node, Result, Settings, Spec, TalosVersion};
use toml::{Table, Value};

#[derive(PartialEq)]
pub struct Bundle {
    pub toml: String,
    /// By their paths from the config's folder.
    pub files: BTreeMap<PathBuf, String>,
}

/// The versions are those that run, which before an upgrade are not those that the config asks for.
pub fn pack(spec: &Spec, stamp: &str, talos: &TalosVersion, live: &Settings) -> Result<Bundle> {
    let mut table = if spec.teardown && spec.files.is_empty() {
        bare(spec)
    } else {
        milner_config::merged(spec)?
    };
    let files = take_files(spec, stamp, &mut table)?;
    if let Some(version) = at(&mut table, "cluster", "kubernetes_version") {
        *version = live.kubernetes_version.to_string().into();
    }
    if let Value::Table(cluster) = table.entry("cluster").or_insert(Table::new().into()) {
        cluster.insert("talos_version".into(), talos.to_string().into());
    }
    if *talos != spec.cluster.talos_version && !spec.cluster.talos_version_is_default {
        remove(&mut table, "image", &["iso", "sha256"]);
    }
    Ok(Bundle {
        toml: format!("# The config of the backup {stamp}.\n\n{table}"),
        files,
    })
}

/// Reads every file that the config names, and points the config at the copies.
fn take_files(spec: &Spec, stamp: &str, table: &mut Table) -> Result<BTreeMap<PathBuf, String>> {
    let folder = spec
        .files
        .first()
        .and_then(|file| file.parent())
        .unwrap_or(Path::new("/"));
    let mut packer = Packer {
        folder,
        root: format!("restored-{stamp}").into(),
        count: 0,
        files: BTreeMap::new(),
    };

    for list in patch_lists(table) {
        packer.take_all(list, milner_files::yaml_in)?;
    }
    if let Some(Value::Array(list)) = at(table, "cluster", "manifests") {
        packer.take_all(list, milner_files::yaml_tree)?;
    }
    for (_, chart) in tables_of(table, "charts") {
        packer.take_chart(chart)?;
    }
    for (group, keys) in tables_of(table, "vms") {
        if let Some(entry) = keys.get_mut("user_data") {
            packer.take(entry, milner_files::yaml_in)?;
        }
        let mut systems = spec.vms.iter().filter_map(Node::cloud_init);
        let ssh_keys = systems
            .find(|it| it.group == *group)
            .map(|it| it.ssh_keys.clone());
        keys.insert("ssh_keys".into(), ssh_keys.unwrap_or_default().into());
    }
    if let Some(Schematic::File(_)) = spec.image.schematic
        && let Some(entry) = at(table, "image", "schematic")
    {
        packer.take(entry, milner_files::yaml_in)?;
    }
    if let Some(entry) = at(table, "image", "ca") {
        packer.take(entry, milner_files::yaml_in)?;
    }
    Ok(packer.files)
}

/// All that a teardown knows of a config that is broken or gone.
fn bare(spec: &Spec) -> Table {
    let cluster = Table::from_iter([("name".to_owned(), spec.cluster.name.as_str().into())]);
    Table::from_iter([("cluster".to_owned(), cluster.into())])
}

impl Bundle {
    /// Leaves it to the user's own config to say where the backups are.
    pub fn forget_the_backups_place(&mut self) {
        if let Ok(mut table) = self.toml.parse::<Table>() {
            remove(
                &mut table,
                "backup",
                &["dir", "repository", "password_file"],
            );
            let title = self.toml.lines().next().unwrap_or_default();
            self.toml = format!("{title}\n\n{table}");
        }
    }

    /// The cluster as it would be with the config in `folder`, but for the files, which are not there yet.
    pub fn preview(&self, folder: &Path) -> Result<Spec> {
        let mut table: Table = self.toml.parse().map_err(|_| {
            Error::input(
                Code::BadArchive,
                "the config in the archive is not TOML",
                "use another archive",
            )
        })?;
        for list in patch_lists(&mut table) {
            list.retain(|entry| inline_text(entry).is_some());
        }
        remove(&mut table, "cluster", &["manifests"]);
        for (_, chart) in tables_of(&mut table, "charts") {
            chart.remove("values");
        }
        for (_, keys) in tables_of(&mut table, "vms") {
            // It may have been what lets the user in.
            if keys.remove("user_data").is_some() {
                keys.insert("user_data".into(), "/dev/null".into());
            }
        }

        for key in ["schematic", "ca"] {
            if let Some(Value::String(file)) = at(&mut table, "image", key)
                && self.files.contains_key(Path::new(file))
            {
                remove(&mut table, "image", &[key]);
            }
        }
        let mut spec = milner_config::from_text(&table.to_string(), folder)?;
        // With no file to point at, these would be spelt out in the document.
        for patch in spec.nodes.iter_mut().flat_map(|node| &mut node.patches) {
            *patch = milner_model::Patch::Text { text: "{}".into() };
        }
        Ok(spec)
    }
}

fn at<'a>(table: &'a mut Table, section: &str, key: &str) -> Option<&'a mut Value> {
    table.get_mut(section)?.get_mut(key)
}

fn remove(table: &mut Table, section: &str, keys: &[&str]) {
    if let Some(Value::Table(section)) = table.get_mut(section) {
        section.retain(|key, _| !keys.contains(&key));
    }
}

/// The `patches` of every section, and of every node.
fn patch_lists(config: &mut Table) -> Vec<&mut Vec<Value>> {
    let mut tables = Vec::new();
    for (name, section) in config {
        match (name.as_str(), section) {
            ("nodes", Value::Table(nodes)) => tables.extend(nodes.iter_mut().map(|(_, node)| node)),
            (_, section) => tables.push(section),
        }
    }
    tables
        .into_iter()
        .filter_map(|table| table.get_mut("patches")?.as_array_mut())
        .collect()
}

/// Each `[SECTION.NAME]`, with its name.
fn tables_of<'a>(
    config: &'a mut Table,
    section: &str,
) -> impl Iterator<Item = (&'a String, &'a mut Table)> {
    let tables = config
        .get_mut(section)
        .and_then(Value::as_table_mut)
        .into_iter()
        .flatten();
    tables.filter_map(|(name, table)| Some((name, table.as_table_mut()?)))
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
        for mut entry in std::mem::take(list) {
            if inline_text(&entry).is_some() || self.take(&mut entry, expand)? {
                list.push(entry);
            }
        }
        Ok(())
    }

    /// Copies the values, and the chart if it is a folder. A packed one stays where it is, like a local ISO.
    fn take_chart(&mut self, chart: &mut Table) -> Result<()> {
        if let Some(Value::Array(values)) = chart.get_mut("values") {
            for entry in values {
                self.take(entry, milner_files::yaml_in)?;
            }
        }
        if !chart.contains_key("repo")
            && let Some(entry) = chart.get_mut("chart")
            && let Some(typed) = entry.as_str().map(str::trim)
            && milner_files::typed_path(typed, self.folder)?.is_dir()
        {
            *entry = typed.into();
            self.take(entry, milner_files::chart_texts)?;
        }
        Ok(())
    }

    /// Copies what `entry` names, and points it at the copy. Says whether there was anything to copy.
    ///
    /// Names are kept, since a manifest is known by its file's.
    fn take(&mut self, entry: &mut Value, expand: Expand) -> Result<bool> {
        let typed = entry.as_str().unwrap_or_default().trim_start_matches('@');
        let source = milner_files::typed_path(typed, self.folder)?;
        // Loading the config has read all that is in use, so this belongs to a node that does not exist.
        if !source.exists() {
            return Ok(false);
        }
        self.count += 1;
        let from = source.parent().unwrap_or(&source);
        let to = self.root.join(self.count.to_string());
        let moved = |path: &Path| to.join(path.strip_prefix(from).unwrap_or(path));
        let found = expand(&source).map_err(|cause| Error::io("read", &source, cause))?;
        for file in &found {
            let text =
                milner_files::read_text(file).map_err(|cause| Error::io("read", file, cause))?;
            self.files.insert(moved(file), text);
        }
        *entry = moved(&source).display().to_string().into();
        Ok(!found.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const CHARTS: &str = "
        charts.local = { chart = 'app', values = ['values.yaml'] }
        charts.packed = { chart = 'app.tgz' }
        charts.remote = { repo = 'https://charts.example', chart = 'app', version = '1.0.0' }
        charts.url = { chart = 'oci://charts.example/app', version = '1.0.0' }";

    #[test]
    fn a_charts_values_and_the_texts_of_its_folder_are_taken() {
        let folder = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("values.yaml", "a: b"),
            ("app.tgz", "\0"),
            ("app/.env", "a=b"),
            ("app/.helmignore", "*.md"),
            ("app/Chart.yaml", "name: app"),
            ("app/charts/other.tgz", "\0"),
            ("app/templates/_helpers.tpl", "{{ . }}"),
        ] {
            milner_files::private::create(&folder.path().join(name), text).unwrap();
        }
        let mut spec = milner_config::from_text(CHARTS, folder.path()).unwrap();
        spec.files = vec![folder.path().join("milner.toml")];
        let mut table = CHARTS.parse().unwrap();
        let files = take_files(&spec, "1", &mut table).unwrap();
        assert_eq!(
            Vec::from_iter(files.keys().map(|path| path.to_str().unwrap())),
            [
                "restored-1/1/values.yaml",
                "restored-1/2/app/.helmignore",
                "restored-1/2/app/Chart.yaml",
                "restored-1/2/app/templates/_helpers.tpl",
            ]
        );
        let chart = |name: &str| table["charts"][name]["chart"].as_str().unwrap();
        assert_eq!(
            ["local", "packed", "remote"].map(chart),
            ["restored-1/2/app", "app.tgz", "app"]
        );

        fs::remove_dir_all(folder.path()).unwrap();
        let toml = table.to_string();
        let preview = Bundle { toml, files }.preview(folder.path()).unwrap();
        assert_eq!(preview.charts.len(), 4);
    }
}
