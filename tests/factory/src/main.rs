//! A stand-in for the Talos Image Factory, as strict as the real one.

mod api;
mod control;
mod disk;
mod download;
mod iso;
mod listener;
mod schematic;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use axum::routing::{get, post, put};
use axum::{Router, middleware};
use clap::Parser;
use tokio::sync::Mutex;
use tokio::time::Instant;

/// Serves the Image Factory's API and prints its URL.
///
/// PUT /control/faults replaces the faults with those in the JSON body ({} clears them).
/// GET /control/requests lists every other request so far.
#[derive(Parser)]
struct Args {
    /// Address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR")]
    listen: SocketAddr,
    /// Serve DIR/amd64.iso and DIR/arm64.iso, relabelled for the version asked for, and disk images made of them
    #[arg(long, value_name = "DIR")]
    iso_dir: Option<PathBuf>,
    /// Serve real images, from DIR/SCHEMATIC/VERSION/NAME, and build none
    #[arg(long, value_name = "DIR", conflicts_with = "iso_dir")]
    image_dir: Option<PathBuf>,
    /// Also speak HTTPS on the same port, and write the certificate to trust to FILE
    #[arg(long, value_name = "FILE")]
    tls: Option<PathBuf>,
}

struct Factory {
    iso_dir: Option<PathBuf>,
    image_dir: Option<PathBuf>,
    scheme: &'static str,
    state: Mutex<State>,
    /// The disk images that have been built.
    disks: std::sync::Mutex<HashMap<download::Asset, Vec<u8>>>,
}

#[derive(Default)]
struct State {
    schematics: HashMap<String, schematic::Schematic>,
    /// When each asset's build ends. A build outlives its request, and a retry joins it.
    builds: HashMap<download::Asset, Instant>,
    /// Presigned links by signature. Each works once, which catches a client that keeps one.
    links: HashMap<String, download::Asset>,
    faults: control::Faults,
    requests: Vec<String>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let args = Args::parse();
    let socket = tokio::net::TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let address = socket.local_addr()?;
    let tls = args
        .tls
        .map(|file| listener::tls(address, &file))
        .transpose()?;
    let factory = Arc::new(Factory {
        iso_dir: args.iso_dir,
        image_dir: args.image_dir,
        scheme: if tls.is_some() { "https" } else { "http" },
        state: Mutex::default(),
        disks: Default::default(),
    });
    let routes = Router::new()
        .route("/healthz", get(async || ()))
        .route("/schematics", post(api::create_schematic))
        .route("/schematics/{id}", get(api::get_schematic))
        .route("/versions", get(api::versions))
        .route(
            "/version/{version}/extensions/official",
            get(api::extensions),
        )
        .route("/image/{id}/{version}/{name}", get(download::image))
        .route("/kubernetes/{name}", get(api::kubernetes_marker))
        .route("/cdn/{name}", get(download::presigned))
        .layer(middleware::from_fn_with_state(
            factory.clone(),
            control::record,
        ))
        .route("/control/faults", put(control::set_faults))
        .route("/control/requests", get(control::requests))
        .with_state(factory.clone());
    println!("{}://{address}", factory.scheme);
    axum::serve(listener::Listener::new(socket, tls, factory)?, routes).await?;
    Ok(())
}
