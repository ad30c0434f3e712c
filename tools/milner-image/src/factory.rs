//! The Image Factory's API, and what its failures mean to the user.

use std::path::Path;
use std::time::Duration;

use milner_core::document::Schematic;
use milner_core::{Boot, Document, Error, Exit, Result, progress};
use milner_schematic::{Recipe, is_digest};
use serde::Deserialize;

use crate::check::Failure;
use crate::extensions::{self, Extension};
use crate::http::{Http, Received, Trouble};
use crate::iso::Flaw;
use crate::route;

pub const UNREACHABLE: &str = "factory-unreachable";

pub struct Factory<'a> {
    url: &'a str,
    doc: &'a Document,
    http: Http,
}

impl<'a> Factory<'a> {
    pub fn new(doc: &'a Document, timeout: Duration) -> Result<Self> {
        let http = Http::new(route::extra_roots(&doc.image)?, timeout)?;
        Ok(Self { url: doc.image.factory.trim_end_matches('/'), doc, http })
    }

    pub fn is_https(&self) -> bool {
        reqwest::Url::parse(self.url).is_ok_and(|url| url.scheme() == "https")
    }

    /// Registers a schematic and returns its ID.
    pub async fn post(&self, recipe: &Recipe) -> Result<String> {
        #[derive(Deserialize)]
        struct Created {
            id: String,
        }
        let url = format!("{}/schematics", self.url);
        let body = self.http.text(|client| client.post(&url).body(recipe.yaml.clone())).await;
        let body = body.map_err(|trouble| match status(&trouble) {
            Some(400) => {
                let message = match (&self.doc.image.schematic, &recipe.unknown) {
                    (Some(Schematic::File(file)), Some(key)) => {
                        format!("{}\nthe Factory refuses it: {trouble}", key.in_file(file))
                    }
                    (Some(Schematic::File(file)), None) => format!("the Factory refuses {}: {trouble}", file.display()),
                    _ => format!("the Factory refuses the schematic: {trouble}"),
                };
                Error::input("bad-schematic", message, "correct the file that image.schematic names")
            }
            _ => self.explain("take the schematic", trouble),
        })?;
        let created = serde_json::from_str::<Created>(&body).ok();
        created.map(|it| it.id).filter(|id| is_digest(id)).ok_or_else(|| self.stranger("a schematic ID"))
    }

    /// The YAML behind an ID. An old Factory does not tell, so `None` does not mean that the ID is unknown.
    pub async fn schematic(&self, id: &str) -> Result<Option<String>> {
        match self.get(&format!("{}/schematics/{id}", self.url)).await {
            Ok(yaml) => Ok(Some(yaml)),
            Err(trouble) if matches!(status(&trouble), Some(404 | 405)) => Ok(None),
            Err(trouble) => Err(self.explain("show the schematic", trouble)),
        }
    }

    pub async fn versions(&self) -> Result<Vec<String>> {
        let body = self.get(&format!("{}/versions", self.url)).await;
        let body = body.map_err(|trouble| self.explain("list its versions", trouble))?;
        serde_json::from_str(&body).map_err(|_| self.stranger("a list of versions"))
    }

    /// The extensions of the configured Talos version.
    pub async fn extensions(&self) -> Result<Vec<Extension>> {
        let version = &self.doc.cluster.talos_version;
        let body = self.get(&format!("{}/version/{version}/extensions/official", self.url)).await;
        let body = body.map_err(|trouble| match &trouble {
            Trouble::Status { status, text } if *status == 404 && text.contains("version") => {
                unknown_version(format!("the Factory at {} has no Talos {version}: {trouble}", self.url))
            }
            _ => self.explain("list its extensions", trouble),
        })?;
        // Go writes an empty list as null.
        serde_json::from_str(&body).map(Option::unwrap_or_default).map_err(|_| self.stranger("a list of extensions"))
    }

    /// Posting checks no extension's name, so this does, for a schematic whose ISO will not be downloaded.
    pub async fn check_extensions(&self, id: &str, names: &[String]) -> Result<()> {
        if names.is_empty() {
            return Ok(());
        }
        let offered = self.extensions().await?;
        if names.iter().all(|name| offered.iter().any(|it| it.name == *name)) {
            return Ok(());
        }
        // It also takes some former names that it does not list, so it has the last word.
        let objection = self.http.objection(&self.image_url(id)).await;
        objection
            .as_ref()
            .and_then(refused_extension)
            .map_or(Ok(()), |name| Err(extensions::unknown(self.doc, name, &offered)))
    }

    /// Downloads the ISO or the disk image into `path`.
    pub async fn download(&self, id: &str, path: &Path) -> Result<Received> {
        let (boot, noun) = (self.doc.image.boot, self.doc.image.boot.noun());
        let (version, arch) = (&self.doc.cluster.talos_version, self.doc.host.arch);
        let label = format!("downloading Talos {version} for {arch}");
        let trouble = match self.http.download(&self.image_url(id), path, boot, &label).await {
            Ok(received) => return Ok(received),
            Err(Trouble::Compression(cause)) => return Err(self.refuse(&Flaw::Compression(cause).into())),
            Err(trouble) => trouble,
        };
        if let Some(name) = refused_extension(&trouble) {
            return Err(extensions::unknown(self.doc, name, &self.extensions().await.unwrap_or_default()));
        }
        let message = format!("the Factory at {} has no such {noun}: {trouble}", self.url);
        Err(match &trouble {
            Trouble::Silence(waited) if *waited == self.http.timeout => Error::failed(
                "factory-timeout",
                format!("the Factory at {} has not built the {noun} after {waited:?}", self.url),
                "the build goes on, so run this again to join it, or raise MILNER_TIMEOUT",
            ),
            Trouble::Status { status, text } => match status.as_u16() {
                400 => Error::input("bad-schematic", message, "correct [image] in the config"),
                404 if text.contains(id) => Error::input(
                    "unknown-schematic",
                    message,
                    "an ID works only on a Factory that was given that schematic; name its file, or list image.extensions",
                ),
                404 => unknown_version(message),
                _ => self.explain(&format!("deliver the {noun}"), trouble),
            },
            _ => self.explain(&format!("deliver the {noun}"), trouble),
        })
    }

    /// The download's SHA-256 according to the Factory. Only the Enterprise edition publishes one.
    pub async fn published_sha256(&self, id: &str) -> Result<Option<String>> {
        let noun = self.doc.image.boot.noun();
        match self.get(&(self.image_url(id) + ".sha256")).await {
            Ok(line) => {
                let hash = line.split_whitespace().next().map(str::to_lowercase).filter(|hash| is_digest(hash));
                hash.map(Some).ok_or_else(|| self.stranger("a SHA-256"))
            }
            Err(trouble) if matches!(status(&trouble), Some(400 | 402 | 404)) => Ok(None),
            Err(trouble) if matches!(status(&trouble), Some(401 | 403)) => {
                progress::warn(format_args!("the Factory withholds the {noun}'s checksum ({trouble})"));
                Ok(None)
            }
            Err(trouble) => Err(self.explain(&format!("give the {noun}'s checksum"), trouble)),
        }
    }

    /// The error for a download that fails a check.
    pub fn refuse(&self, failure: &Failure) -> Error {
        let hint = match self.doc.image.boot {
            Boot::Iso => "it was not kept; try again, or set `[image] iso` to a good one",
            Boot::Disk => "it was not kept; try again, or set `[image] boot = \"iso\"`",
        };
        failure.report(Exit::Failed, &format!("the {} from {}", self.doc.image.boot.noun(), self.url), hint)
    }

    fn image_url(&self, id: &str) -> String {
        let kind = match self.doc.image.boot {
            Boot::Iso => "iso",
            Boot::Disk => "raw.zst",
        };
        format!("{}/image/{id}/{}/metal-{}.{kind}", self.url, self.doc.cluster.talos_version, self.doc.host.arch)
    }

    /// What to do without a Factory.
    fn way_round(&self) -> String {
        let first = if self.doc.image.boot == Boot::Disk { "remove `[image] boot` and " } else { "" };
        format!(
            "{first}set `[image] iso` to a Talos ISO that you already have, or run `just demo`, which needs no Factory"
        )
    }

    async fn get(&self, url: &str) -> Result<String, Trouble> {
        self.http.text(|client| client.get(url)).await
    }

    /// `task` completes "the Factory did not ...".
    fn explain(&self, task: &str, trouble: Trouble) -> Error {
        let way = match route::proxy_for(self.url) {
            Some(proxy) => format!("{} through the proxy {proxy}", self.url),
            None => self.url.to_owned(),
        };
        let message = format!("the Factory at {way} did not {task}: {trouble}");
        let later = format!("try again later; meanwhile {}", self.way_round());
        match trouble {
            Trouble::Local(error) => error,
            Trouble::Connection(_) | Trouble::Dropped(_) | Trouble::Silence(_) => Error::failed(
                UNREACHABLE,
                format!("cannot reach the Image Factory at {way}: {trouble}"),
                format!("{}; or {}", route::advice(&self.doc.image, &trouble.to_string()), self.way_round()),
            ),
            Trouble::Cut { .. } => Error::failed("iso-truncated", message, later),
            Trouble::BadRedirect(_) => {
                Error::failed("factory-redirect", message, format!("check image.factory; or {}", self.way_round()))
            }
            Trouble::Status { status, .. } if status.is_client_error() && status != 429 => Error::failed(
                "factory-error",
                message,
                format!("check image.factory and any proxy; or {}", self.way_round()),
            ),
            _ => Error::failed("factory-error", message, later),
        }
    }

    fn stranger(&self, expected: &str) -> Error {
        Error::failed(
            "factory-error",
            format!("{} did not answer with {expected}, as an Image Factory would", self.url),
            format!("check image.factory and any proxy; or {}", self.way_round()),
        )
    }
}

fn status(trouble: &Trouble) -> Option<u16> {
    match trouble {
        Trouble::Status { status, .. } => Some(status.as_u16()),
        _ => None,
    }
}

/// The name in `official extension "NAME" is not available`.
fn refused_extension(trouble: &Trouble) -> Option<&str> {
    let Trouble::Status { status, text } = trouble else { return None };
    text.split_once("extension \"").filter(|_| *status == 400)?.1.split('"').next()
}

fn unknown_version(message: String) -> Error {
    Error::input("unknown-version", message, "set cluster.talos_version to one that `milner-image versions` lists")
}
