//! The layers of one config, and the spec that they give together.

use std::path::{Path, PathBuf};

use milner_model::fault::{Fault, Key};
use milner_model::{Error, Result, Spec};
use toml::{Table, Value};

use crate::layer::{self, Layer};
use crate::locate::{folder_of, local_file};
use crate::resolve;

pub struct Stack {
    /// Where relative paths start.
    folder: PathBuf,
    /// A later one wins.
    pub layers: Vec<Layer>,
    sets: Vec<String>,
}

impl Stack {
    pub fn of(layer: Layer, folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            layers: vec![layer],
            sets: Vec::new(),
        }
    }

    pub fn read(file: &Path, sets: &[String]) -> Result<Self> {
        Self::on_top_of(Layer::of_file(file)?, file, sets)
    }

    /// Puts the local file of `file`, and then each `--set`, over a first layer.
    pub fn on_top_of(first: Layer, file: &Path, sets: &[String]) -> Result<Self> {
        let mut layers = vec![first];
        if let Some(local) = local_file(file) {
            layers.push(Layer::of_file(&local)?);
        }
        for set in sets {
            layers.push(Layer::of_set(set)?);
        }
        Ok(Self {
            folder: folder_of(file).to_owned(),
            layers,
            sets: sets.to_vec(),
        })
    }

    pub fn merged(&self) -> Table {
        let mut all = Table::new();
        for layer in &self.layers {
            merge(&mut all, layer.table.clone());
        }
        all
    }

    pub fn spec(&self) -> Result<Spec> {
        let spec = self.unvalidated_spec()?;
        spec.check().map_err(|fault| self.trace(fault))?;
        Ok(spec)
    }

    pub fn unvalidated_spec(&self) -> Result<Spec> {
        let config = layer::typed(self.merged(), "the config")?;
        resolve::spec(&config, &self.folder, &self.layers, &self.sets)
            .map_err(|fault| self.trace(fault))
    }

    /// Puts the lines that caused a fault into its message.
    fn trace(&self, Fault { mut error, keys }: Fault) -> Error {
        let mut places: Vec<_> = keys.iter().filter_map(|key| self.place(key)).collect();
        places.dedup();
        if let [first, others @ ..] = &places[..] {
            error.message = format!("{first}: {error}");
            if !others.is_empty() {
                error.message += &format!(" (see also {})", others.join(", "));
            }
        }
        *error
    }

    /// Where the value that wins is written.
    pub fn place(&self, key: &Key) -> Option<String> {
        for path in &key.0 {
            for layer in self.layers.iter().rev() {
                if let Some(place) = layer.place(path) {
                    return Some(place);
                }
            }
        }
        None
    }
}

/// Tables merge key by key; any other value, a list included, replaces the earlier one.
pub fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => {
                base.insert(key, value);
            }
        }
    }
}
