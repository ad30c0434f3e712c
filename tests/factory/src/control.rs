//! What a test can ask for: faults, and the list of requests.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;

use crate::Factory;
use crate::api::Refusal;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Faults {
    /// How long the first build of an asset takes.
    pub build_seconds: u32,
    pub damage: Option<Damage>,
    /// How many downloads are damaged; all of them when absent.
    pub times: Option<u32>,
    /// How many mebibytes that do not compress go into a disk image.
    pub filling: u32,
    /// How many of the next requests get a 500.
    pub errors: u32,
    /// Publish `.sha256`, as the Enterprise edition does.
    pub sha256: Option<Published>,
    /// Hang up on every connection.
    pub down: bool,
    /// Serve downloads without the redirect.
    pub direct: bool,
    /// Redirect to plain HTTP even when serving HTTPS.
    pub downgrade: bool,
    /// Redirect downloads to this host and port, as the public Factory does to its store.
    pub store: Option<String>,
    /// Releases of Talos that have come out since, ascending.
    pub talos: Vec<String>,
    /// The same for Kubernetes.
    pub kubernetes: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Damage {
    /// The connection ends before Content-Length is reached.
    Truncated,
    /// Half the ISO, with a Content-Length to match.
    Short,
    /// The volume descriptor is overwritten, or the checksum of a disk image's compressed stream.
    Corrupt,
    /// One byte differs, which only a hash can tell. A disk image is built anew.
    Flipped,
    WrongArch,
    WrongVersion,
    /// Half the body arrives, then nothing.
    Stalled,
    /// The presigned link has expired by the time it is used.
    Expired,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Published {
    Right,
    Wrong,
    /// Its request gets a 500.
    Failing,
    /// Its request gets a web page, as from a proxy.
    Garbled,
}

impl Faults {
    /// The damage to do to one download.
    pub fn next_damage(&mut self) -> Option<Damage> {
        if let Some(left) = &mut self.times {
            *left = left.checked_sub(1)?;
        }
        self.damage
    }
}

pub async fn set_faults(State(factory): State<Arc<Factory>>, body: String) -> Result<(), Refusal> {
    factory.state.lock().await.faults = serde_json::from_str(&body)
        .map_err(|error| Refusal(StatusCode::BAD_REQUEST, error.to_string()))?;
    Ok(())
}

pub async fn requests(State(factory): State<Arc<Factory>>) -> Json<Vec<String>> {
    Json(factory.state.lock().await.requests.clone())
}

/// Lists the request, fails it if an error is owed, and gives the answer its request ID.
pub async fn record(State(factory): State<Arc<Factory>>, request: Request, next: Next) -> Response {
    let line = format!("{} {}", request.method(), request.uri().path());
    let (number, fail) = {
        let mut state = factory.state.lock().await;
        state.requests.push(line.clone());
        let fail = state.faults.errors > 0;
        state.faults.errors -= u32::from(fail);
        (state.requests.len(), fail)
    };
    let mut response = if fail {
        Refusal::internal().into_response()
    } else {
        next.run(request).await
    };
    eprintln!("{line} {}", response.status().as_u16());
    response.headers_mut().insert("x-request-id", number.into());
    response
}
