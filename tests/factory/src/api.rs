//! The Factory's small endpoints: schematics, versions and extensions. Kubernetes' releases are here too.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::Factory;
use crate::control::Faults;
use crate::schematic::Schematic;

/// Ascending, with the pre-releases of the newest minor: the last is not the latest stable.
const VERSIONS: [&str; 7] = [
    "v1.11.1",
    "v1.11.6",
    "v1.12.6",
    "v1.12.11",
    "v1.13.8",
    "v1.13.9",
    "v1.14.0-rc.1",
];

/// The newest patch of each minor release of Kubernetes, ascending.
const KUBERNETES: [&str; 8] = [
    "v1.29.15", "v1.30.14", "v1.31.14", "v1.32.13", "v1.33.5", "v1.34.3", "v1.35.4", "v1.36.3",
];

pub const EXTENSIONS: [&str; 7] = [
    "siderolabs/i915",
    "siderolabs/intel-ucode",
    "siderolabs/iscsi-tools",
    "siderolabs/nfsd",
    "siderolabs/qemu-guest-agent",
    "siderolabs/tailscale",
    "siderolabs/util-linux-tools",
];

/// Upstream builds with some former names too, and does not list them.
pub const FORMER_NAME: &str = "siderolabs/i915-ucode";

/// An error as the Factory sends it: a status and a line of text.
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    pub fn internal() -> Self {
        Self(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal server error".into(),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

/// The version with its `v`. A malformed one is a 500 upstream, not a 400.
pub fn parse_version(text: &str) -> Result<String, Refusal> {
    semver::Version::parse(text.strip_prefix('v').unwrap_or(text))
        .map(|version| format!("v{version}"))
        .map_err(|_| Refusal::internal())
}

/// The usual releases, and then those that a test has added.
fn with_later(usual: &[&str], later: &[String]) -> Vec<String> {
    let mut all = Vec::from_iter(usual.iter().map(|&version| version.to_owned()));
    all.extend_from_slice(later);
    all
}

pub fn require_available(version: &String, faults: &Faults) -> Result<(), Refusal> {
    if with_later(&VERSIONS, &faults.talos).contains(version) {
        return Ok(());
    }
    let bare = version.trim_start_matches('v');
    Err(Refusal(
        StatusCode::NOT_FOUND,
        format!("version {bare} is not available"),
    ))
}

#[derive(Serialize)]
pub struct Created {
    id: String,
    schematic: String,
}

pub async fn create_schematic(
    State(factory): State<Arc<Factory>>,
    body: String,
) -> Result<(StatusCode, Json<Created>), Refusal> {
    let parsed = Schematic::parse(&body).map_err(|why| Refusal(StatusCode::BAD_REQUEST, why))?;
    let created = Created {
        id: parsed.id(),
        schematic: parsed.canonical(),
    };
    factory
        .state
        .lock()
        .await
        .schematics
        .insert(created.id.clone(), parsed);
    Ok((StatusCode::CREATED, Json(created)))
}

pub async fn get_schematic(
    State(factory): State<Arc<Factory>>,
    Path(id): Path<String>,
) -> Response {
    match factory.state.lock().await.schematics.get(&id) {
        Some(found) => (
            [(header::CONTENT_TYPE, "application/yaml")],
            found.canonical(),
        )
            .into_response(),
        None => Refusal(StatusCode::NOT_FOUND, "schematic not found".into()).into_response(),
    }
}

pub async fn versions(
    State(factory): State<Arc<Factory>>,
    RawQuery(query): RawQuery,
) -> Json<Vec<String>> {
    if query.as_deref() == Some("broken=true") {
        return Json(Vec::new());
    }
    Json(with_later(
        &VERSIONS,
        &factory.state.lock().await.faults.talos,
    ))
}

/// As dl.k8s.io: `stable.txt` names the newest release, and `stable-1.N.txt` the newest of 1.N.
pub async fn kubernetes_marker(
    State(factory): State<Arc<Factory>>,
    Path(name): Path<String>,
) -> Result<String, Refusal> {
    let all = with_later(&KUBERNETES, &factory.state.lock().await.faults.kubernetes);
    for version in all.into_iter().rev() {
        let (minor, _) = version[1..].rsplit_once('.').unwrap_or_default();
        if name == "stable.txt" || name == format!("stable-{minor}.txt") {
            return Ok(version);
        }
    }
    let page = "<Error><Code>NoSuchKey</Code></Error>";
    Err(Refusal(StatusCode::NOT_FOUND, page.into()))
}

#[derive(Serialize)]
pub struct Extension {
    name: &'static str,
    r#ref: String,
    digest: String,
    author: &'static str,
    description: &'static str,
}

pub async fn extensions(
    State(factory): State<Arc<Factory>>,
    Path(version): Path<String>,
) -> Result<Json<Vec<Extension>>, Refusal> {
    let version = parse_version(&version)?;
    require_available(&version, &factory.state.lock().await.faults)?;
    let describe = |name| Extension {
        name,
        r#ref: format!("ghcr.io/{name}:{version}"),
        digest: format!(
            "sha256:{}",
            hex::encode(Sha256::digest(format!("{name}:{version}")))
        ),
        author: "lab-factory",
        description: "A stand-in with no contents.",
    };
    Ok(Json(EXTENSIONS.map(describe).into()))
}
