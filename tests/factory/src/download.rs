//! `/image/...`: the checks in upstream's order, the build, the redirect and the bytes.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use crate::api::{self, Refusal};
use crate::control::{Damage, Published};
use crate::iso::{self, Arch};
use crate::{Factory, disk};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Asset {
    schematic: String,
    version: String,
    arch: Arch,
    /// `None` for the ISO.
    disk: Option<disk::Contents>,
}

pub async fn image(
    State(factory): State<Arc<Factory>>,
    Path((id, version, path)): Path<(String, String, String)>,
    method: Method,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let mut state = factory.state.lock().await;
    let (name, published) = match (path.strip_suffix(".sha256"), state.faults.sha256) {
        (Some(_), Some(Published::Failing)) => return Err(Refusal::internal()),
        (Some(_), Some(Published::Garbled)) => return Ok("<html>Sign in</html>".into_response()),
        (Some(name), Some(published)) => (name, Some(published)),
        _ if [".sha256", ".sha512", ".sigstore.json"]
            .iter()
            .any(|end| path.ends_with(end)) =>
        {
            let why = "enterprise not enabled: checksum endpoint is not available";
            return Err(Refusal(StatusCode::PAYMENT_REQUIRED, why.into()));
        }
        _ => (path.as_str(), None),
    };
    let Some(schematic) = state.schematics.get(&id) else {
        return Err(Refusal(
            StatusCode::NOT_FOUND,
            format!("schematic ID {id:?} not found"),
        ));
    };
    let version = api::parse_version(&version)?;
    let (arch, is_disk) = parse_name(name)?;
    api::require_available(&version, &state.faults)?;
    let is_known = |name: &str| api::EXTENSIONS.contains(&name) || name == api::FORMER_NAME;
    if let Some(unknown) = schematic.extensions().iter().find(|name| !is_known(name)) {
        let why = format!(
            "error enhancing profile from schematic: official extension {unknown:?} is not available for Talos version {version}"
        );
        return Err(Refusal(StatusCode::BAD_REQUEST, why));
    }

    let (extensions, filling) = (schematic.extensions().to_vec(), state.faults.filling);
    let disk = is_disk.then_some(disk::Contents {
        extensions,
        filling,
        rebuilt: false,
    });
    let asset = Asset {
        schematic: id,
        version,
        arch,
        disk,
    };
    let takes = Duration::from_secs(state.faults.build_seconds.into());
    let built = *state
        .builds
        .entry(asset.clone())
        .or_insert(Instant::now() + takes);
    drop(state);
    tokio::time::sleep_until(built).await;

    if let Some(published) = published {
        let mut bytes = factory.build(&asset)?;
        if published == Published::Wrong {
            bytes.push(0);
        }
        return Ok(format!("{}  {name}\n", hex::encode(Sha256::digest(bytes))).into_response());
    }
    if method == Method::HEAD {
        return factory.send(asset, None);
    }
    let mut state = factory.state.lock().await;
    if state.faults.direct {
        return factory.send(asset, state.faults.next_damage());
    }
    let signature = hex::encode(Sha256::digest(format!("{:?}", Instant::now())));
    state.links.insert(signature.clone(), asset);
    let scheme = if state.faults.downgrade {
        "http"
    } else {
        factory.scheme
    };
    let own = headers.get(header::HOST).and_then(|it| it.to_str().ok());
    let host = state.faults.store.as_deref().or(own);
    let host = host.ok_or_else(Refusal::internal)?;
    let link =
        format!("{scheme}://{host}/cdn/{name}?X-Amz-Expires=3600&X-Amz-Signature={signature}");
    Ok((StatusCode::FOUND, [(header::LOCATION, link)]).into_response())
}

pub async fn presigned(
    State(factory): State<Arc<Factory>>,
    Query(query): Query<HashMap<String, String>>,
) -> Result<Response, Refusal> {
    let mut state = factory.state.lock().await;
    let signature = query.get("X-Amz-Signature").cloned().unwrap_or_default();
    match (state.links.remove(&signature), state.faults.next_damage()) {
        (Some(asset), damage) if damage != Some(Damage::Expired) => factory.send(asset, damage),
        // S3 repeats the signature in its errors, so a client that shows this body leaks the link.
        _ => Err(Refusal(
            StatusCode::FORBIDDEN,
            format!(
                "<Error><Code>AccessDenied</Code><SignatureProvided>{signature}</SignatureProvided></Error>"
            ),
        )),
    }
}

/// Only the plain metal ISO and disk image are built here; any other asset is refused, never faked.
fn parse_name(name: &str) -> Result<(Arch, bool), Refusal> {
    let refuse = |why| {
        Refusal(
            StatusCode::BAD_REQUEST,
            format!("error parsing profile from path: {why}"),
        )
    };
    let disk = name.strip_suffix(".raw.zst");
    match disk
        .or(name.strip_suffix(".iso"))
        .and_then(|rest| rest.strip_prefix("metal-"))
    {
        Some("amd64" | "x86_64" | "i386") => Ok((Arch::Amd64, disk.is_some())),
        Some("arm64") => Ok((Arch::Arm64, disk.is_some())),
        Some(other) => Err(refuse(format!("invalid architecture: {other:?}"))),
        None => Err(refuse(format!("invalid profile path: {name:?}"))),
    }
}

fn read_real_image(folder: &std::path::Path, asset: &Asset) -> Result<Vec<u8>, Refusal> {
    let ending = if asset.disk.is_some() {
        "raw.zst"
    } else {
        "iso"
    };
    let name = format!("metal-{}.{ending}", asset.arch.name());
    let file = folder
        .join(&asset.schematic)
        .join(&asset.version)
        .join(name);
    std::fs::read(&file).map_err(|error| {
        Refusal(
            StatusCode::NOT_FOUND,
            format!("{}: {error}", file.display()),
        )
    })
}

impl Factory {
    fn build_disk(&self, asset: &Asset, contents: &disk::Contents) -> Result<Vec<u8>, Refusal> {
        let mut disks = self.disks.lock().map_err(|_| Refusal::internal())?;
        if let Some(built) = disks.get(asset) {
            return Ok(built.clone());
        }
        let iso = self
            .iso_dir
            .as_ref()
            .map(|folder| folder.join(format!("{}.iso", asset.arch.name())));
        let built = disk::make(
            asset.arch,
            &asset.version,
            &asset.schematic,
            contents,
            iso.as_deref(),
        )
        .map_err(|error| {
            eprintln!("cannot make a disk image: {error}");
            Refusal::internal()
        })?;
        disks.insert(asset.clone(), built.clone());
        Ok(built)
    }

    fn build(&self, asset: &Asset) -> Result<Vec<u8>, Refusal> {
        if let Some(folder) = &self.image_dir {
            return read_real_image(folder, asset);
        }
        if let Some(contents) = &asset.disk {
            return self.build_disk(asset, contents);
        }
        let Some(folder) = &self.iso_dir else {
            return Ok(iso::make(asset.arch, &asset.version, &asset.schematic));
        };
        let file = folder.join(format!("{}.iso", asset.arch.name()));
        std::fs::read(&file)
            .and_then(|bytes| iso::relabel(bytes, &asset.version))
            .map_err(|error| {
                eprintln!("cannot serve {}: {error}", file.display());
                Refusal::internal()
            })
    }

    /// The asset as a response. Like upstream, it ignores Range and sends no ETag or digest.
    fn send(&self, mut asset: Asset, damage: Option<Damage>) -> Result<Response, Refusal> {
        match damage {
            Some(Damage::WrongArch) => asset.arch = asset.arch.other(),
            Some(Damage::WrongVersion) => asset.version = "v1.10.0".into(),
            Some(Damage::Flipped) => asset.disk.iter_mut().for_each(|disk| disk.rebuilt = true),
            _ => {}
        }
        let mut bytes = self.build(&asset)?;
        let (whole, half) = (bytes.len(), bytes.len() / 2);
        match damage {
            Some(Damage::Corrupt) if asset.disk.is_some() => bytes[whole - 4..].fill(0xa5),
            Some(Damage::Corrupt) => bytes[iso::DESCRIPTOR].fill(0xa5),
            Some(Damage::Flipped) if asset.disk.is_none() => bytes[whole - 1] ^= 1,
            Some(Damage::Short | Damage::Truncated | Damage::Stalled) => bytes.truncate(half),
            _ => {}
        }
        let length = if damage == Some(Damage::Short) {
            half
        } else {
            whole
        };
        let rest = match damage {
            // The yield lets the first half be flushed before the connection is cut.
            Some(Damage::Truncated) => stream::once(async {
                tokio::task::yield_now().await;
                Err(io::Error::other("cut short"))
            })
            .boxed(),
            Some(Damage::Stalled) => stream::pending().boxed(),
            _ => stream::empty().boxed(),
        };
        let headers = [
            (header::CONTENT_LENGTH, length.to_string()),
            (
                header::CONTENT_TYPE,
                if asset.disk.is_some() {
                    "application/zstd"
                } else {
                    "application/x-iso9660-image"
                }
                .into(),
            ),
        ];
        Ok((
            headers,
            Body::from_stream(stream::iter([Ok(Bytes::from(bytes))]).chain(rest)),
        )
            .into_response())
    }
}
