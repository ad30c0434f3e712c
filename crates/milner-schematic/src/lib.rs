//! Image Factory schematics and their IDs, worked out without the network.

mod memory;
mod yaml;

use std::path::Path;

use milner_core::{Document, Error, Image, Result, document, files};
use sha2::{Digest, Sha256};

pub use memory::Memory;
use yaml::Content;

pub const TAILSCALE: &str = "siderolabs/tailscale";

/// The image that installs Talos with the same schematic and version as the ISO.
pub fn installer(doc: &Document) -> Result<String> {
    let id = match &doc.image.resolved {
        Some(resolved) => resolved.schematic_id.clone(),
        None => Schematic::of(&doc.image)?.id(&Memory::of(&doc.image)?),
    };
    Ok(format!("{}/metal-installer/{id}:{}", registry(&doc.image)?, doc.cluster.talos_version))
}

/// The Factory's host and port, where it also serves as an image registry.
fn registry(image: &Image) -> Result<String> {
    let url = url::Url::parse(&image.factory).map_err(|cause| {
        Error::input(
            "bad-config",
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
    content: Box<Content>,
}

impl Schematic {
    pub fn of(image: &Image) -> Result<Self> {
        Ok(match &image.schematic {
            Some(document::Schematic::Id(id)) => Self::Id(id.clone()),
            Some(document::Schematic::File(path)) => Self::Recipe(Recipe::read(path)?),
            None => Self::Recipe(Recipe::from_keys(&image.extensions, &image.kernel_args)?),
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

    /// Whether it is known to hold this extension.
    pub fn holds(&self, extension: &str, memory: &Memory) -> bool {
        let holds = |recipe: &Recipe| recipe.extensions().iter().any(|name| name == extension);
        match self {
            Self::Id(id) => Recipe::well_known(id).or_else(|| memory.recipe_of(id)).as_ref().is_some_and(holds),
            Self::Recipe(recipe) => holds(recipe),
        }
    }
}

impl Recipe {
    fn new(content: Content) -> Self {
        Self { yaml: content.canonical(), content: Box::new(content) }
    }

    /// Extensions are sorted as the Factory's web page sorts them, because their order is part of the ID.
    /// Kernel arguments keep their order, which has a meaning.
    fn from_keys(extensions: &[String], kernel_args: &[String]) -> Result<Self> {
        for (key, values) in [("image.extensions", extensions), ("image.kernel_args", kernel_args)] {
            if let Some(bad) = values.iter().find(|it| it.trim().is_empty() || it.contains(char::is_control)) {
                return Err(Error::input(
                    "bad-config",
                    format!("{key} holds {bad:?}"),
                    "give each entry one line of text",
                ));
            }
        }
        let full = |name: &str| if name.contains('/') { name.to_owned() } else { format!("siderolabs/{name}") };
        let mut names: Vec<_> = extensions.iter().map(|name| full(name.trim())).collect();
        names.sort();
        names.dedup();
        Ok(Self::new(Content::new(names, kernel_args.to_vec())))
    }

    fn read(path: &Path) -> Result<Self> {
        let text = files::read_text(path).map_err(|cause| cause.to_string());
        text.and_then(Self::parse).map_err(|cause| {
            Error::input(
                "bad-schematic",
                format!("cannot read the schematic {}: {cause}", path.display()),
                "image.schematic takes an ID of 64 hex digits, or a YAML file such as `customization: {}`",
            )
        })
    }

    /// The text is kept as written. An error never quotes it: an embedded machine config may hold secrets.
    pub fn parse(yaml: String) -> Result<Self, String> {
        match serde_saphyr::from_str::<Option<Box<Content>>>(&yaml) {
            Ok(Some(content)) => Ok(Self { yaml, content }),
            Ok(None) => Err("it is empty".into()),
            Err(cause) => Err(match cause.location() {
                Some(at) => format!("line {}, column {} does not fit a schematic", at.line(), at.column()),
                None => "it is not a schematic in YAML".into(),
            }),
        }
    }

    /// The contents of the IDs that people copy from guides: no extension, and Tailscale alone.
    pub fn well_known(id: &str) -> Option<Self> {
        [vec![], vec![TAILSCALE.to_owned()]]
            .map(|extensions| Self::new(Content::new(extensions, Vec::new())))
            .into_iter()
            .find(|recipe| recipe.computed_id() == id)
    }

    pub fn extensions(&self) -> &[String] {
        self.content.extensions()
    }

    /// The ID that the public Factory gives it. Another may differ, so prefer the Factory's own answer.
    pub fn computed_id(&self) -> String {
        digest(&self.content.canonical())
    }
}

/// Whether this has the form of a schematic ID or any other SHA-256.
pub fn is_digest(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(extensions: &[&str], kernel_args: &[&str]) -> Result<Recipe> {
        let owned = |list: &[&str]| list.iter().map(|&text| text.to_owned()).collect::<Vec<_>>();
        Recipe::from_keys(&owned(extensions), &owned(kernel_args))
    }

    #[test]
    fn keys_give_upstreams_ids() {
        let tailscale = "4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b";
        for (recipe, id) in [
            (keys(&[], &[]), "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"),
            (keys(&[], &["noapic", "nolapic"]), "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c"),
            (keys(&["tailscale"], &[]), tailscale),
            (keys(&["siderolabs/tailscale", "tailscale"], &[]), tailscale),
        ] {
            assert_eq!(recipe.unwrap().computed_id(), id);
        }
        assert_eq!(Recipe::well_known(tailscale).unwrap().extensions(), [TAILSCALE]);
    }

    #[test]
    fn files_give_upstreams_ids() {
        for (text, id) in [
            ("customization:\n", "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba"),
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
            assert_eq!(Recipe::parse(text.into()).unwrap().computed_id(), id, "{text}");
        }
    }

    #[test]
    fn the_order_of_extensions_does_not_count_and_that_of_kernel_arguments_does() {
        let id = |extensions, args| keys(extensions, args).unwrap().computed_id();
        assert_eq!(id(&["nfsd", "i915"], &[]), id(&["i915", "nfsd"], &[]));
        assert_ne!(id(&[], &["a", "b"]), id(&[], &["b", "a"]));
    }

    #[test]
    fn nonsense_is_refused_without_being_quoted() {
        assert!(keys(&[" "], &[]).is_err() && keys(&[], &["a\nb"]).is_err());
        for text in ["", "# nothing\n", "hunter2", "customization: {meta: hunter2}", "a: [hunter2"] {
            assert!(!Recipe::parse(text.into()).unwrap_err().contains("hunter2"), "{text}");
        }
    }
}
