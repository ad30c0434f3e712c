//! The keys of milner.local.toml that make the config name an adopted cluster as it is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_factory::{Memory, Schematic};
use milner_model::labels::Labels;
use milner_model::{Code, Error, Image, Node, Result, Role, Settings, Spec, names};
use milner_plan::adopt::refusal;
use toml_edit::{Array, DocumentMut, InlineTable, Item, Table, Value};

use super::patches::{Owner, PatchFile};
use super::survey::{Survey, plain_schematic};

/// The keys to set, which are written only at the end.
pub struct Local {
    config: PathBuf,
    pub path: PathBuf,
    cluster: String,
    keys: Vec<(Vec<String>, Value)>,
}

fn role_table(role: Role) -> &'static str {
    if role == Role::ControlPlane {
        "control_plane"
    } else {
        "workers"
    }
}

fn table_of(labels: &Labels) -> InlineTable {
    labels
        .iter()
        .map(|(key, value)| (key.as_str(), value.as_str()))
        .collect()
}

/// A file that is not there has no keys.
fn read(file: &Path) -> Result<DocumentMut> {
    let text = match milner_files::read_text(file) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => String::new(),
        text => text.map_err(|cause| Error::io("read", file, cause))?,
    };
    text.parse()
        .map_err(|_| Error::io("read", file, "it is no longer TOML"))
}

impl Local {
    /// `found` says what the host and the nodes have.
    pub fn matching(found: &Spec, survey: &Survey) -> Result<Self> {
        let Some(config) = found.files.first() else {
            let hint = "start the pipe with `milner-state spec`";
            return Err(Error::input(
                Code::BadDocument,
                "the document names no config file",
                hint,
            ));
        };
        let mut local = Self {
            config: config.clone(),
            path: config.with_file_name(milner_config::LOCAL_FILE),
            cluster: found.cluster.name.clone(),
            keys: Vec::new(),
        };
        let configured = local.load()?;
        local.set_cluster(found, &configured, &survey.settings);
        local.set_image(&configured.image, survey)?;
        local.set_role(found, Role::ControlPlane, "cp")?;
        local.set_role(found, Role::Worker, "worker")?;
        for node in &found.nodes {
            local.set_identity(node)?;
        }
        for node in &configured.nodes {
            if found.node(&node.name).is_none() {
                local.set_on(&node.name, "absent", true)?;
            }
        }
        let so_far = local.load()?;
        for node in &found.nodes {
            local.set_exceptions(node, &so_far)?;
        }
        Ok(local)
    }

    pub fn set(&mut self, path: &[&str], value: impl Into<Value>) {
        let path: Vec<String> = path.iter().map(ToString::to_string).collect();
        self.keys.retain(|(old, _)| *old != path);
        self.keys.push((path, value.into()));
    }

    /// The value that the config's files give a key.
    fn given(&self, path: &[&str]) -> Result<Option<Item>> {
        let of = |file: &DocumentMut| {
            path.iter()
                .try_fold(file.as_item(), |item, key| item.get(key))
                .cloned()
        };
        Ok(of(&read(&self.path)?).or(of(&read(&self.config)?)))
    }

    /// The keys with a single value that the config's files set otherwise.
    pub fn overridden_keys(&self) -> Result<Vec<String>> {
        let mut keys = Vec::new();
        for (path, new) in &self.keys {
            let parts = Vec::from_iter(path.iter().map(String::as_str));
            if let Some(old) = self.given(&parts)?
                && (old.as_str(), old.as_integer(), old.as_bool())
                    != (new.as_str(), new.as_integer(), new.as_bool())
            {
                keys.push(path.join("."));
            }
        }
        Ok(keys)
    }

    /// A node's table has the cluster's prefix only where the config already spells it so.
    fn key_of<'a>(&self, node: &'a str) -> Result<&'a str> {
        if self.given(&["nodes", node])?.is_some() {
            return Ok(node);
        }
        Ok(names::short(&self.cluster, node).unwrap_or(node))
    }

    fn set_on(&mut self, node: &str, key: &str, value: impl Into<Value>) -> Result<()> {
        self.set(&["nodes", self.key_of(node)?, key], value);
        Ok(())
    }

    fn set_identity(&mut self, node: &Node) -> Result<()> {
        let name = &node.name;
        self.set_on(name, "ip", node.ip.to_string())?;
        self.set_on(name, "mac", node.mac.to_string())?;
        if let Some(hostname) = &node.hostname {
            self.set_on(name, "hostname", hostname)?;
        }
        if self
            .given(&["nodes", self.key_of(name)?, "absent"])?
            .is_some()
        {
            self.set_on(name, "absent", false)?;
        }
        Ok(())
    }

    fn set_cluster(&mut self, found: &Spec, configured: &Spec, running: &Settings) {
        let Spec {
            cluster, network, ..
        } = found;
        let host = &found.host;
        self.set(&["cluster", "name"], &cluster.name);
        self.set(
            &["cluster", "talos_version"],
            cluster.talos_version.to_string(),
        );
        // Unset, these follow the running cluster.
        if configured.cluster.kubernetes_version.is_some() {
            self.set(
                &["cluster", "kubernetes_version"],
                running.kubernetes_version.to_string(),
            );
        }
        if configured.cluster.endpoint.is_some() {
            self.set(&["cluster", "endpoint"], running.endpoint.to_string());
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
    fn set_image(&mut self, image: &Image, survey: &Survey) -> Result<()> {
        let memory = Memory::of(image)?;
        let plain = plain_schematic(image)?;
        let installed = survey.schematic.as_ref().unwrap_or(&plain);
        if *installed != Schematic::of(image)?.id(&memory) {
            self.set(&["image", "extensions"], Array::new());
            self.set(&["image", "kernel_args"], Array::new());
            if *installed != plain || image.schematic.is_some() {
                self.set(&["image", "schematic"], installed);
            }
        }
        Ok(())
    }

    /// Sets the role's count and its defaults. `word` stands for the role in the names of nodes.
    fn set_role(&mut self, found: &Spec, role: Role, word: &str) -> Result<()> {
        let table = role_table(role);
        let prefix = format!("{}-{word}-", self.cluster);
        let nodes: Vec<&Node> = found
            .nodes
            .iter()
            .filter(|node| node.role == role)
            .collect();
        let numbers = nodes
            .iter()
            .filter_map(|node| node.name.strip_prefix(&prefix)?.parse::<u32>().ok());
        let count = match numbers.max().unwrap_or(0) {
            2 if role == Role::ControlPlane => 3,
            highest => highest,
        };
        self.set(&[table, "count"], i64::from(count));
        for number in 1..=count {
            let name = format!("{prefix}{number}");
            if found.node(&name).is_none() {
                self.set_on(&name, "absent", true)?;
            }
        }
        if let Some(first) = nodes.first() {
            let mut labels = first.labels.clone();
            labels
                .retain(|key, value| nodes.iter().all(|node| node.labels.get(key) == Some(value)));
            self.set(&[table, "memory"], first.memory.to_string());
            self.set(&[table, "vcpus"], i64::from(first.vcpus));
            self.set(&[table, "disk"], first.disk.to_string());
            self.set(&[table, "labels"], table_of(&labels));
        }
        Ok(())
    }

    /// Sets on a node whatever the keys so far do not give it.
    fn set_exceptions(&mut self, node: &Node, so_far: &Spec) -> Result<()> {
        let name = &node.name;
        let Some(so_far) = so_far.node(name) else {
            return Err(refusal(
                format!("no config can name {name}"),
                "rename it with virsh",
            ));
        };
        if node.memory != so_far.memory {
            self.set_on(name, "memory", node.memory.to_string())?;
        }
        if node.vcpus != so_far.vcpus {
            self.set_on(name, "vcpus", i64::from(node.vcpus))?;
        }
        if node.disk != so_far.disk {
            self.set_on(name, "disk", node.disk.to_string())?;
        }
        let mut labels = node.labels.clone();
        labels.retain(|key, value| so_far.labels.get(key) != Some(value));
        if !labels.is_empty() {
            self.set_on(name, "labels", table_of(&labels))?;
        }
        Ok(())
    }

    /// A list in the local file replaces the config's, so it repeats the user's own patches.
    pub fn add_patches(&mut self, all: &[PatchFile], folder: &Path) -> Result<()> {
        for files in all.chunk_by(|one, other| one.owner == other.owner) {
            let path = match &files[0].owner {
                Owner::Role(role) => vec![role_table(*role), "patches"],
                Owner::Node(name) => vec!["nodes", self.key_of(name)?, "patches"],
            };
            let mut list = match self.given(&path)?.map(Item::into_value) {
                Some(Ok(Value::Array(list))) => list,
                _ => Array::new(),
            };
            list.retain(|entry| !Path::new(entry.as_str().unwrap_or_default()).starts_with(folder));
            list.extend(files.iter().map(|file| file.path.display().to_string()));
            self.set(&path, list);
        }
        Ok(())
    }

    /// The config as it would be with the keys so far.
    pub fn load(&self) -> Result<Spec> {
        let mut sets = Vec::new();
        for (path, value) in &self.keys {
            sets.push(format!("{}={value}", path.join(".")));
        }
        milner_config::load(Some(&self.config), &sets)
    }

    /// The file with these keys, and with its other keys and its comments.
    pub fn text(&self) -> Result<String> {
        let mut file = read(&self.path)?;
        for (path, value) in &self.keys {
            let mut item = file.as_item_mut();
            for key in path {
                if item.is_none() {
                    let mut table = Table::new();
                    table.set_implicit(true);
                    *item = table.into();
                }
                item = &mut item[key];
            }
            *item = value.clone().into();
        }
        Ok(file.to_string())
    }
}
