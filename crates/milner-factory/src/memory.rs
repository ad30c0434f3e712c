//! One Factory's folder in the cache, and what that Factory has said about schematics.

use std::fs;
use std::path::{Path, PathBuf};

use milner_model::{Image, Result};

use crate::{Recipe, digest, is_digest, registry};

/// A release that lays the cache out differently takes the next number.
const FORMAT: &str = "v1";

/// Only reads. `milner-image` writes the files, and one that is missing or damaged is simply not known.
pub struct Memory {
    folder: PathBuf,
}

impl Memory {
    /// The folder that holds every Factory's.
    pub fn root() -> Result<PathBuf> {
        Ok(milner_files::cache_dir()?.join(FORMAT))
    }

    pub fn of(image: &Image) -> Result<Self> {
        let host = registry(image)?.replace(
            |letter: char| !letter.is_ascii_alphanumeric() && letter != '.',
            "-",
        );
        let name = format!("{host:.64}-{:.12}", digest(&image.factory));
        Ok(Self {
            folder: Self::root()?.join(name),
        })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Holds the ID that the Factory gave this recipe.
    pub fn id_file(&self, recipe: &Recipe) -> PathBuf {
        self.folder.join("ids").join(digest(&recipe.yaml))
    }

    /// Holds the YAML that the Factory gave for this ID.
    pub fn recipe_file(&self, id: &str) -> PathBuf {
        self.folder.join(id).join("schematic.yaml")
    }

    pub(crate) fn id_of(&self, recipe: &Recipe) -> Option<String> {
        fs::read_to_string(self.id_file(recipe))
            .ok()
            .filter(|id| is_digest(id))
    }

    pub(crate) fn recipe_of(&self, id: &str) -> Option<Recipe> {
        Recipe::parse(fs::read_to_string(self.recipe_file(id)).ok()?).ok()
    }
}
