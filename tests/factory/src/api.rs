//! The Factory's small endpoints: schematics, versions and extensions.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::Factory;
use crate::schematic::Schematic;

/// Ascending, with the pre-releases of the newest minor: the last is not the latest stable.
pub const VERSIONS: [&str; 7] = [
    "v1.11.1",
    "v1.11.6",
    "v1.12.6",
    "v1.12.11",
    "v1.13.8",
    "v1.13.9",
    "v1.14.0-rc.1",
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

pub fn require_available(version: &str) -> Result<(), Refusal> {
    if VERSIONS.contains(&version) {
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

pub async fn versions(RawQuery(query): RawQuery) -> Json<&'static [&'static str]> {
    Json(if query.as_deref() == Some("broken=true") {
        &[]
    } else {
        &VERSIONS
    })
}

#[derive(Serialize)]
pub struct Extension {
    name: &'static str,
    r#ref: String,
    digest: String,
    author: &'static str,
    description: &'static str,
}

pub async fn extensions(Path(version): Path<String>) -> Result<Json<Vec<Extension>>, Refusal> {
    let version = parse_version(&version)?;
    require_available(&version)?;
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
