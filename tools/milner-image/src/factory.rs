//! The Image Factory's API.

mod errors;

use std::path::Path;
use std::time::Duration;

use milner_cli::progress;
use milner_factory::{Recipe, is_digest};
use milner_model::{Arch, Boot, Code, Error, Image, Result, Spec, TalosVersion};
use serde::{Deserialize, Serialize};

use crate::http::{Http, Received};

pub struct Factory<'a> {
    url: &'a str,
    spec: &'a Spec,
    image: &'a Image,
    arch: Arch,
    http: Http,
}

#[derive(Serialize, Deserialize)]
pub struct Extension {
    pub name: String,
    #[serde(default)]
    r#ref: String,
    #[serde(default)]
    author: String,
    #[serde(default)]
    pub description: String,
    /// Whether the config's schematic is known to hold it.
    #[serde(skip_deserializing)]
    pub configured: bool,
}

#[derive(Deserialize)]
struct Created {
    id: String,
}

impl<'a> Factory<'a> {
    pub fn new(spec: &'a Spec, timeout: Duration) -> Result<Self> {
        let image = &spec.image;
        Ok(Self {
            url: image.factory.trim_end_matches('/'),
            spec,
            image,
            arch: spec.host.arch,
            http: Http::new("the Factory", image, timeout)?,
        })
    }

    /// Registers a schematic and returns its ID.
    pub async fn post(&self, recipe: &Recipe) -> Result<String> {
        let url = format!("{}/schematics", self.url);
        let answer = self
            .http
            .text(|client| client.post(&url).body(recipe.yaml.clone()));
        let body = answer.await.map_err(|trouble| match trouble.status() {
            Some((400, _)) => self.refused_schematic(recipe, &trouble),
            _ => self.explain("take the schematic", trouble),
        })?;
        match serde_json::from_str(&body) {
            Ok(Created { id }) if is_digest(&id) => Ok(id),
            _ => Err(self.not_a_factory("a schematic ID")),
        }
    }

    /// The YAML behind an ID. An old Factory does not tell, so `None` does not mean that the ID is unknown.
    pub async fn schematic(&self, id: &str) -> Result<Option<String>> {
        match self
            .http
            .get(&format!("{}/schematics/{id}", self.url))
            .await
        {
            Ok(yaml) => Ok(Some(yaml)),
            Err(trouble) if matches!(trouble.status(), Some((404 | 405, _))) => Ok(None),
            Err(trouble) => Err(self.explain("show the schematic", trouble)),
        }
    }

    /// The oldest first.
    pub async fn versions(&self) -> Result<Vec<TalosVersion>> {
        let body = self.http.get(&format!("{}/versions", self.url)).await;
        let body = body.map_err(|trouble| self.explain("list its versions", trouble))?;
        let Ok(tags) = serde_json::from_str::<Vec<String>>(&body) else {
            return Err(self.not_a_factory("a list of versions"));
        };
        let mut versions: Vec<_> = tags.iter().flat_map(|tag| tag.parse()).collect();
        versions.sort();
        Ok(versions)
    }

    /// The extensions of the configured Talos version.
    pub async fn extensions(&self) -> Result<Vec<Extension>> {
        let url = self.url;
        let version = &self.spec.cluster.talos_version;
        let list = format!("{url}/version/{version}/extensions/official");
        let body = self.http.get(&list).await;
        let body = body.map_err(|trouble| match trouble.status() {
            Some((404, text)) if text.contains("version") => {
                let message = format!("the Factory at {url} has no Talos {version}: {trouble}");
                Error::input(Code::UnknownVersion, message, errors::ANOTHER_VERSION)
            }
            _ => self.explain("list its extensions", trouble),
        })?;
        // Go writes an empty list as null.
        match serde_json::from_str::<Option<_>>(&body) {
            Ok(extensions) => Ok(extensions.unwrap_or_default()),
            Err(_) => Err(self.not_a_factory("a list of extensions")),
        }
    }

    async fn extension_names(&self) -> Result<Vec<String>> {
        let extensions = self.extensions().await?.into_iter();
        Ok(extensions.map(|extension| extension.name).collect())
    }

    /// Posting checks no extension's name, so this does, for a schematic whose ISO will not be downloaded.
    pub async fn check_extensions(&self, id: &str, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let offered = self.extension_names().await?;
        if names.iter().all(|name| offered.contains(name)) {
            return Ok(());
        }
        // It also takes some former names that it does not list, so it has the last word.
        let objection = self.http.objection(&self.image_url(id)).await;
        match objection.as_ref().and_then(errors::refused_extension) {
            Some(name) => Err(self.unknown_extension(name, &offered)),
            None => Ok(()),
        }
    }

    /// Until then it is the default host's.
    pub fn for_arch(self, arch: Arch) -> Self {
        Self { arch, ..self }
    }

    /// Downloads the ISO or the disk image into `path`.
    pub async fn download(&self, id: &str, path: &Path) -> Result<Received> {
        let (version, arch) = (&self.spec.cluster.talos_version, self.arch);
        let label = format!("downloading Talos {version} for {arch}");
        let (url, boot) = (self.image_url(id), self.image.boot);
        let trouble = match self.http.download(&url, path, boot, &label).await {
            Ok(received) => return Ok(received),
            Err(trouble) => trouble,
        };
        let Some(name) = errors::refused_extension(&trouble) else {
            return Err(self.not_delivered(id, trouble));
        };
        let offered = self.extension_names().await.unwrap_or_default();
        Err(self.unknown_extension(name, &offered))
    }

    /// The download's SHA-256 according to the Factory. Only the Enterprise edition publishes one,
    /// so a download does without it whatever the reason.
    pub async fn published_sha256(&self, id: &str) -> Option<String> {
        let error = match self.http.get(&(self.image_url(id) + ".sha256")).await {
            Ok(line) => match line.to_lowercase().split_whitespace().next() {
                Some(hash) if is_digest(hash) => return Some(hash.into()),
                _ => self.not_a_factory("a SHA-256"),
            },
            Err(trouble) if matches!(trouble.status(), Some((400 | 402 | 404, _))) => return None,
            Err(trouble) => self.explain("give the checksum", trouble),
        };
        progress::warn(format_args!("no published checksum is checked: {error}"));
        None
    }

    fn image_url(&self, id: &str) -> String {
        let version = &self.spec.cluster.talos_version;
        let arch = self.arch;
        let kind = match self.image.boot {
            Boot::Iso => "iso",
            Boot::Disk => "raw.zst",
        };
        format!("{}/image/{id}/{version}/metal-{arch}.{kind}", self.url)
    }
}
