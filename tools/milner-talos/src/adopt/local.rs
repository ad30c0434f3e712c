//! The keys of milner.local.toml that make the config name an adopted cluster as it is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_core::labels::Labels;
use milner_core::{Document, Error, Node, Result, Role, config, files, names};
use milner_plan::adopt::refusal;
use milner_schematic::{Memory, Schematic};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value};

use super::patches::{PatchFile, Scope};
use super::survey::{Survey, plain_schematic};

pub struct Local {
    config: PathBuf,
    pub path: PathBuf,
    cluster: String,
    keys: Vec<(Vec<String>, Value)>,
}

fn role_table(role: Role) -> &'static str {
    if role == Role::ControlPlane { "control_plane" } else { "workers" }
}

fn table_of(labels: &Labels) -> InlineTable {
    labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).collect()
}

/// A file that is not there has no keys.
fn read(file: &Path) -> Result<DocumentMut> {
    let text = match files::read_text(file) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => String::new(),
        text => text.map_err(|cause| Error::io("read", file, cause))?,
    };
    text.parse().map_err(|_| Error::io("read", file, "it is no longer TOML"))
}

impl Local {
    /// `found` says what the host and the nodes have.
    pub fn matching(found: &Document, survey: &Survey) -> Result<Self> {
        let config = found.files.first().cloned().ok_or_else(|| {
            Error::input("bad-document", "the document names no config file", "start the pipe with `milner-state spec`")
        })?;
        let (path, cluster) = (config.with_file_name(config::LOCAL_FILE), found.cluster.name.clone());
        let mut local = Self { config, path, cluster, keys: Vec::new() };
        let configured = local.load()?;
        local.set_cluster(found, &configured, survey);
        local.set_image(found, survey)?;
        local.set_role(found, Role::ControlPlane, "cp")?;
        local.set_role(found, Role::Worker, "worker")?;
        for node in &found.nodes {
            local.set_on(&node.name, "ip", node.ip.to_string())?;
            local.set_on(&node.name, "mac", node.mac.to_string())?;
            node.hostname.iter().try_for_each(|hostname| local.set_on(&node.name, "hostname", hostname))?;
            local.take_back_absence(&node.name)?;
        }
        for other in configured.nodes.iter().filter(|node| found.node(&node.name).is_none()) {
            local.set_on(&other.name, "absent", true)?;
        }
        let so_far = local.load()?;
        found.nodes.iter().try_for_each(|node| local.set_exceptions(node, so_far.node(&node.name)))?;
        Ok(local)
    }

    fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let path: Vec<String> = path.iter().map(|key| (*key).to_owned()).collect();
        self.keys.retain(|(old, _)| *old != path);
        self.keys.push((path, value.into()));
    }

    /// The value that the config's files give a key.
    fn given(&self, path: &[&str]) -> Result<Option<Item>> {
        let of = |file: &DocumentMut| path.iter().try_fold(file.as_item(), |item, key| item.get(key)).cloned();
        Ok(of(&read(&self.path)?).or(of(&read(&self.config)?)))
    }

    /// A node's table has the cluster's prefix only where the config already spells it so.
    fn key_of(&self, node: &str) -> Result<String> {
        let short = names::short(&self.cluster, node).unwrap_or(node);
        Ok(if self.given(&["nodes", node])?.is_some() { node } else { short }.to_owned())
    }

    fn set_on(&mut self, node: &str, key: &str, value: impl Into<Value>) -> Result<()> {
        self.key_of(node).map(|node| self.set(&["nodes", &node, key], value))
    }

    fn take_back_absence(&mut self, node: &str) -> Result<()> {
        let is_given = self.given(&["nodes", &self.key_of(node)?, "absent"])?.is_some();
        if is_given { self.set_on(node, "absent", false) } else { Ok(()) }
    }

    fn set_cluster(&mut self, found: &Document, configured: &Document, survey: &Survey) {
        let (cluster, host, network) = (&found.cluster, &found.host, &found.network);
        self.set(&["cluster", "name"], &cluster.name);
        self.set(&["cluster", "talos_version"], cluster.talos_version.to_string());
        // Unset, these follow the running cluster.
        if configured.cluster.kubernetes_version.is_some() {
            self.set(&["cluster", "kubernetes_version"], survey.settings.kubernetes_version.to_string());
        }
        if configured.cluster.endpoint.is_some() {
            self.set(&["cluster", "endpoint"], survey.settings.endpoint.to_string());
        }
        self.set(&["host", "uri"], &host.uri);
        self.set(&["host", "arch"], host.arch.to_string());
        self.set(&["host", "data_root"], host.data_root.display().to_string());
        self.set(&["host", "pool"], &host.pool);
        self.set(&["network", "name"], &network.name);
        self.set(&["network", "bridge"], &network.bridge);
        self.set(&["network", "cidr"], network.cidr.to_string());
        match network.vip {
            Some(vip) => self.set(&["network", "vip"], vip.to_string()),
            None if found.control_planes().count() > 1 || configured.network.vip.is_some() => {
                self.set(&["network", "vip"], false);
            }
            None => {}
        }
    }

    /// What is on the disks came from the installer, whatever the ISO had.
    fn set_image(&mut self, found: &Document, survey: &Survey) -> Result<()> {
        let memory = Memory::of(&found.image)?;
        let plain = plain_schematic(&found.image)?;
        let installed = survey.schematic.as_ref().unwrap_or(&plain);
        if *installed != Schematic::of(&found.image)?.id(&memory) {
            self.set(&["image", "extensions"], Array::new());
            self.set(&["image", "kernel_args"], Array::new());
            if *installed != plain || found.image.schematic.is_some() {
                self.set(&["image", "schematic"], installed);
            }
        }
        Ok(())
    }

    fn set_role(&mut self, found: &Document, role: Role, word: &str) -> Result<()> {
        let (table, prefix) = (role_table(role), format!("{}-{word}-", self.cluster));
        let nodes: Vec<&Node> = found.nodes.iter().filter(|node| node.role == role).collect();
        let numbers = nodes.iter().filter_map(|node| node.name.strip_prefix(&prefix)?.parse::<u32>().ok());
        let count = match numbers.max().unwrap_or(0) {
            2 if role == Role::ControlPlane => 3,
            highest => highest,
        };
        self.set(&[table, "count"], i64::from(count));
        let mut gaps = (1..=count).map(|number| format!("{prefix}{number}")).filter(|name| found.node(name).is_none());
        gaps.try_for_each(|name| self.set_on(&name, "absent", true))?;
        if let Some(first) = nodes.first() {
            let mut labels = first.labels.clone();
            labels.retain(|key, value| nodes.iter().all(|node| node.labels.get(key) == Some(value)));
            self.set(&[table, "memory"], first.memory.to_string());
            self.set(&[table, "vcpus"], i64::from(first.vcpus));
            self.set(&[table, "disk"], first.disk.to_string());
            self.set(&[table, "labels"], table_of(&labels));
        }
        Ok(())
    }

    fn set_exceptions(&mut self, node: &Node, so_far: Option<&Node>) -> Result<()> {
        let name = &node.name;
        let so_far = so_far.ok_or_else(|| refusal(format!("no config can name {name}"), "rename it with virsh"))?;
        let mut labels = node.labels.clone();
        labels.retain(|key, value| so_far.labels.get(key) != Some(value));
        let exceptions: [(&str, bool, Value); 4] = [
            ("memory", node.memory != so_far.memory, node.memory.to_string().into()),
            ("vcpus", node.vcpus != so_far.vcpus, i64::from(node.vcpus).into()),
            ("disk", node.disk != so_far.disk, node.disk.to_string().into()),
            ("labels", !labels.is_empty(), table_of(&labels).into()),
        ];
        exceptions.into_iter().filter(|it| it.1).try_for_each(|(key, _, value)| self.set_on(name, key, value))
    }

    /// A list in the local file replaces the config's, so it repeats the user's own patches.
    pub fn add_patches(&mut self, all: &[PatchFile], folder: &Path) -> Result<()> {
        for files in all.chunk_by(|one, other| one.scope == other.scope) {
            let mut path = match files.first().map(|file| &file.scope) {
                Some(Scope::Role(role)) => vec![role_table(*role).to_owned()],
                Some(Scope::Node(name)) => vec!["nodes".to_owned(), self.key_of(name)?],
                None => continue,
            };
            path.push("patches".into());
            let path: Vec<&str> = path.iter().map(String::as_str).collect();
            let given = self.given(&path)?.and_then(|item| item.into_value().ok());
            let mut list = given.as_ref().and_then(Value::as_array).cloned().unwrap_or_default();
            list.retain(|entry| !entry.as_str().is_some_and(|name| Path::new(name).starts_with(folder)));
            list.extend(files.iter().map(|file| file.path.display().to_string()));
            self.set(&path, list);
        }
        Ok(())
    }

    /// The config as it would be with the keys so far.
    pub fn load(&self) -> Result<Document> {
        let sets: Vec<String> = self.keys.iter().map(|(path, value)| format!("{}={value}", path.join("."))).collect();
        config::load(Some(&self.config), &sets)
    }

    /// The file with these keys, and with its other keys and its comments.
    pub fn text(&self) -> Result<String> {
        let mut file = read(&self.path)?;
        for (path, value) in &self.keys {
            let slot = path.iter().fold(file.as_item_mut(), |item, key| {
                if item.is_none() {
                    let mut table = Table::new();
                    table.set_implicit(true);
                    *item = table.into();
                }
                &mut item[key]
            });
            *slot = value.clone().into();
        }
        Ok(file.to_string())
    }
}
