//! Image Factory schematics and their IDs, worked out without the network.

mod file;
mod flaw;
mod memory;
mod yaml;

use std::path::Path;

pub use flaw::Flaw;
pub use memory::Memory;
use milner_model::{Code, Error, Image, ResolvedImage, Result, Spec, spec};
use sha2::{Digest, Sha256};
use yaml::Content;

/// What the names of the official extensions start with.
pub const OFFICIAL: &str = "siderolabs/";
pub const TAILSCALE: &str = "siderolabs/tailscale";

/// The image that installs Talos with the same schematic and version as the ISO.
pub fn installer(spec: &Spec, fetched: Option<&ResolvedImage>) -> Result<String> {
    let id = match fetched {
        Some(resolved) => resolved.schematic_id.clone(),
        None => Schematic::of(&spec.image)?.id(&Memory::of(&spec.image)?),
    };
    Ok(format!(
        "{}/metal-installer/{id}:{}",
        registry(&spec.image)?,
        spec.cluster.talos_version
    ))
}

/// The Factory's host and port, where it also serves as an image registry.
fn registry(image: &Image) -> Result<String> {
    let url = url::Url::parse(&image.factory).map_err(|cause| {
        Error::input(
            Code::BadConfig,
            format!("image.factory is not a URL: {cause}"),
            "write it like \"https://factory.talos.dev\"",
        )
    })?;
    Ok(url[url::Position::BeforeHost..url::Position::AfterPort].to_owned())
}

/// The schematic that a config asks for.
#[derive(Debug)]
pub enum Schematic {
    /// One that somebody has already posted.
    Id(String),
    Recipe(Recipe),
}

/// A schematic whose contents are known.
#[derive(Debug)]
pub struct Recipe {
    /// What to post.
    pub yaml: String,
    /// The first key that milner does not know, and leaves to the Factory.
    pub unknown: Option<Flaw>,
    /// As the Factory will write it, if milner knows all its keys.
    canonical: Option<String>,
    extensions: Vec<String>,
    /// The line of each extension, if it came from a file.
    lines: Vec<u64>,
}

impl Schematic {
    pub fn of(image: &Image) -> Result<Self> {
        Ok(match &image.schematic {
            Some(spec::Schematic::Id(id)) => Self::Id(id.clone()),
            Some(spec::Schematic::File(path)) => Self::Recipe(Recipe::read(path)?),
            None => Self::Recipe(Recipe::from_keys(&image.extensions, &image.kernel_args)),
        })
    }

    /// The ID as configured, or as this Factory once gave it.
    pub fn known_id(&self, memory: &Memory) -> Option<String> {
        match self {
            Self::Id(id) => Some(id.clone()),
            Self::Recipe(recipe) => memory.id_of(recipe),
        }
    }

    /// The known ID, or else the one that the Factory is expected to give.
    pub fn id(&self, memory: &Memory) -> String {
        match self {
            Self::Id(id) => id.clone(),
            Self::Recipe(recipe) => memory.id_of(recipe).unwrap_or_else(|| recipe.computed_id()),
        }
    }

    /// The full names of its extensions, unless it is an ID whose contents this machine has not seen.
    pub fn extensions(&self, memory: &Memory) -> Option<Vec<String>> {
        match self {
            Self::Id(id) => Recipe::well_known(id)
                .or_else(|| memory.recipe_of(id))
                .map(|recipe| recipe.extensions),
            Self::Recipe(recipe) => Some(recipe.extensions.clone()),
        }
    }

    /// Whether it is known to hold this extension.
    pub fn holds(&self, extension: &str, memory: &Memory) -> bool {
        self.extensions(memory)
            .is_some_and(|names| names.iter().any(|name| name == extension))
    }
}

impl Recipe {
    /// Extensions are sorted as the Factory's web page sorts them, because their order is part of the ID.
    /// Kernel arguments keep their order, which has a meaning.
    fn from_keys(extensions: &[String], kernel_args: &[String]) -> Self {
        let mut extensions: Vec<_> = extensions.iter().map(|name| full_name(name)).collect();
        extensions.sort();
        extensions.dedup();
        let yaml = Content::new(extensions.clone(), kernel_args.to_vec()).canonical();
        Self {
            canonical: Some(yaml.clone()),
            yaml,
            unknown: None,
            extensions,
            lines: Vec::new(),
        }
    }

    fn read(path: &Path) -> Result<Self> {
        let message = match milner_files::read_text(path).map(Self::parse) {
            Ok(Ok(recipe)) => return Ok(recipe),
            Ok(Err(flaw)) => flaw.in_file(path),
            Err(cause) => format!("cannot read {}: {cause}", path.display()),
        };
        let hint =
            "correct the file that image.schematic names; docs/reference/images.md shows one";
        Err(Error::input(Code::BadSchematic, message, hint))
    }

    /// The contents of the IDs that people copy from guides: no extension, and Tailscale alone.
    pub fn well_known(id: &str) -> Option<Self> {
        let plain = Self::from_keys(&[], &[]);
        let tailscale = Self::from_keys(&[TAILSCALE.to_owned()], &[]);
        [plain, tailscale]
            .into_iter()
            .find(|recipe| recipe.computed_id() == id)
    }

    pub fn extensions(&self) -> &[String] {
        &self.extensions
    }

    /// The line of its file that names this extension.
    pub fn line_of(&self, extension: &str) -> Option<u64> {
        let index = self.extensions.iter().position(|name| name == extension)?;
        self.lines.get(index).copied()
    }

    /// The ID that the public Factory gives it. Another may differ, so prefer the Factory's own answer.
    pub fn computed_id(&self) -> String {
        digest(self.canonical.as_ref().unwrap_or(&self.yaml))
    }
}

/// An extension's name as the Factory knows it.
pub fn full_name(name: &str) -> String {
    if name.contains('/') {
        name.trim().to_owned()
    } else {
        format!("{OFFICIAL}{}", name.trim())
    }
}

/// Whether this has the form of a schematic ID or any other SHA-256.
pub fn is_digest(text: &str) -> bool {
    text.len() == 64
        && text
            .bytes()
            .all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(extensions: &[&str], kernel_args: &[&str]) -> Recipe {
        let owned = |list: &[&str]| list.iter().map(|&text| text.to_owned()).collect::<Vec<_>>();
        Recipe::from_keys(&owned(extensions), &owned(kernel_args))
    }

    #[test]
    fn keys_give_upstreams_ids() {
        let tailscale = "4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b";
        for (recipe, id) in [
            (
                keys(&[], &[]),
                "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
            ),
            (
                keys(&[], &["noapic", "nolapic"]),
                "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
            ),
            (keys(&["tailscale"], &[]), tailscale),
            (keys(&["siderolabs/tailscale", "tailscale"], &[]), tailscale),
        ] {
            assert_eq!(recipe.computed_id(), id);
        }
        assert_eq!(
            Recipe::well_known(tailscale).unwrap().extensions(),
            [TAILSCALE]
        );
    }

    #[test]
    fn files_give_upstreams_ids() {
        for (text, id) in [
            (
                "customization:\n",
                "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
            ),
            (
                "customization:\r\n  meta:\r\n  - {value: foo, key: 0xa}\r\n",
                "d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f",
            ),
            (
                "overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}",
                "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9",
            ),
            (
                "customization: {secureboot: {includeWellKnownCertificates: true}}",
                "fa8e05f142a851d3ee568eb0a8e5841eaf6b0ebc8df9a63df16ac5ed2c04f3e6",
            ),
            (
                "customization: {diskImage: {sectorSize: 4096}}",
                "92833e9ddd9bb9e11b2464fa5525429f01866306d52ebd882ee08d7918f6d1ea",
            ),
        ] {
            assert_eq!(
                Recipe::parse(text.into()).unwrap().computed_id(),
                id,
                "{text}"
            );
        }
    }

    #[test]
    fn the_order_of_extensions_does_not_count_and_that_of_kernel_arguments_does() {
        let id = |extensions, args| keys(extensions, args).computed_id();
        assert_eq!(id(&["nfsd", "i915"], &[]), id(&["i915", "nfsd"], &[]));
        assert_ne!(id(&[], &["a", "b"]), id(&[], &["b", "a"]));
    }
}
