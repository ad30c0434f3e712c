//! The Image Factory's API.

mod errors;

use std::path::Path;
use std::time::Duration;

use errors::{explain, not_a_factory};
use milner_cli::progress;
use milner_factory::{Recipe, is_digest};
use milner_model::{Boot, Code, Error, Exit, Image, Result, Spec, TalosVersion};
use serde::{Deserialize, Serialize};

use crate::check::Failure;
use crate::flaw::Flaw;
use crate::http::{Http, Received, Trouble};
use crate::route;

pub struct Factory<'a> {
    url: &'a str,
    spec: &'a Spec,
    image: &'a Image,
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
            http: Http::new(route::extra_roots(image)?, timeout)?,
        })
    }

    pub fn is_https(&self) -> bool {
        reqwest::Url::parse(self.url).is_ok_and(|url| url.scheme() == "https")
    }

    /// Registers a schematic and returns its ID.
    pub async fn post(&self, recipe: &Recipe) -> Result<String> {
        let url = format!("{}/schematics", self.url);
        let answer = self
            .http
            .text(|client| client.post(&url).body(recipe.yaml.clone()));
        let body = answer.await.map_err(|trouble| match trouble.status() {
            Some((400, _)) => errors::refused_schematic(self.image, recipe, &trouble),
            _ => explain(self.image, "take the schematic", trouble),
        })?;
        match serde_json::from_str(&body) {
            Ok(Created { id }) if is_digest(&id) => Ok(id),
            _ => Err(not_a_factory(self.image, "a schematic ID")),
        }
    }

    /// The YAML behind an ID. An old Factory does not tell, so `None` does not mean that the ID is unknown.
    pub async fn schematic(&self, id: &str) -> Result<Option<String>> {
        match self.get(&format!("{}/schematics/{id}", self.url)).await {
            Ok(yaml) => Ok(Some(yaml)),
            Err(trouble) if matches!(trouble.status(), Some((404 | 405, _))) => Ok(None),
            Err(trouble) => Err(explain(self.image, "show the schematic", trouble)),
        }
    }

    /// The oldest first.
    pub async fn versions(&self) -> Result<Vec<TalosVersion>> {
        let body = self.get(&format!("{}/versions", self.url)).await;
        let body = body.map_err(|trouble| explain(self.image, "list its versions", trouble))?;
        let Ok(tags) = serde_json::from_str::<Vec<String>>(&body) else {
            return Err(not_a_factory(self.image, "a list of versions"));
        };
        let mut versions: Vec<_> = tags.iter().flat_map(|tag| tag.parse()).collect();
        versions.sort();
        Ok(versions)
    }

    /// The extensions of the configured Talos version.
    pub async fn extensions(&self) -> Result<Vec<Extension>> {
        let url = self.url;
        let version = &self.spec.cluster.talos_version;
        let body = self
            .get(&format!("{url}/version/{version}/extensions/official"))
            .await;
        let body = body.map_err(|trouble| match trouble.status() {
            Some((404, text)) if text.contains("version") => errors::unknown_version(format!(
                "the Factory at {url} has no Talos {version}: {trouble}"
            )),
            _ => explain(self.image, "list its extensions", trouble),
        })?;
        // Go writes an empty list as null.
        match serde_json::from_str::<Option<_>>(&body) {
            Ok(extensions) => Ok(extensions.unwrap_or_default()),
            Err(_) => Err(not_a_factory(self.image, "a list of extensions")),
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
            Some(name) => Err(errors::unknown_extension(self.spec, name, &offered)),
            None => Ok(()),
        }
    }

    /// Downloads the ISO or the disk image into `path`.
    pub async fn download(&self, id: &str, path: &Path) -> Result<Received> {
        let boot = self.image.boot;
        let label = format!(
            "downloading Talos {} for {}",
            self.spec.cluster.talos_version,
            self.spec.hosts.only().arch
        );
        let url = self.image_url(id);
        match self.http.download(&url, path, boot, &label).await {
            Ok(received) => Ok(received),
            Err(Trouble::Compression(cause)) => Err(self.refuse(&Flaw::Compression(cause).into())),
            Err(Trouble::Silence(waited)) if waited == self.http.timeout => Err(Error::failed(
                Code::FactoryTimeout,
                format!(
                    "the Factory at {} has not built the {} after {waited:?}",
                    self.url,
                    boot.noun()
                ),
                "the build goes on, so run this again to join it, or raise MILNER_TIMEOUT",
            )),
            Err(trouble) => {
                let Some(name) = errors::refused_extension(&trouble) else {
                    return Err(errors::not_delivered(self.image, id, trouble));
                };
                let offered = self.extension_names().await.unwrap_or_default();
                Err(errors::unknown_extension(self.spec, name, &offered))
            }
        }
    }

    /// The download's SHA-256 according to the Factory. Only the Enterprise edition publishes one.
    pub async fn published_sha256(&self, id: &str) -> Result<Option<String>> {
        let noun = self.image.boot.noun();
        let trouble = match self.get(&(self.image_url(id) + ".sha256")).await {
            Ok(line) => {
                return match line.to_lowercase().split_whitespace().next() {
                    Some(hash) if is_digest(hash) => Ok(Some(hash.into())),
                    _ => Err(not_a_factory(self.image, "a SHA-256")),
                };
            }
            Err(trouble) => trouble,
        };
        match trouble.status() {
            Some((400 | 402 | 404, _)) => {}
            Some((401 | 403, _)) => progress::warn(format_args!(
                "the Factory withholds the {noun}'s checksum ({trouble})"
            )),
            _ => {
                let task = format!("give the {noun}'s checksum");
                return Err(explain(self.image, &task, trouble));
            }
        }
        Ok(None)
    }

    /// The error for a download that fails a check.
    pub fn refuse(&self, failure: &Failure) -> Error {
        let what = format!("the {} from {}", self.image.boot.noun(), self.url);
        let hint = match self.image.boot {
            Boot::Iso => "it was not kept; try again, or set `[image] iso` to a good one",
            Boot::Disk => "it was not kept; try again, or set `[image] boot = \"iso\"`",
        };
        failure.report(Exit::Failed, &what, hint)
    }

    fn image_url(&self, id: &str) -> String {
        let version = &self.spec.cluster.talos_version;
        let arch = self.spec.hosts.only().arch;
        let kind = match self.image.boot {
            Boot::Iso => "iso",
            Boot::Disk => "raw.zst",
        };
        format!("{}/image/{id}/{version}/metal-{arch}.{kind}", self.url)
    }

    async fn get(&self, url: &str) -> Result<String, Trouble> {
        self.http.text(|client| client.get(url)).await
    }
}
