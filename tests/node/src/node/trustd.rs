//! trustd: control planes sign a worker's API certificate in return for the machine token.
//! Only nodes speak to it, so one line of JSON each way stands in for its gRPC.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::select_ok;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Node, State, discovery};
use crate::pki::{self, Authority, Identity, Subject};

const PORT: u16 = 50001;
const PATIENCE: Duration = Duration::from_secs(1);
/// Stands in for the server's addresses, which include any VIP that it has held.
const SERVER_NAME: &str = "trustd";

#[derive(Serialize, Deserialize)]
struct Request {
    token: String,
    csr: String,
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> Result<()> {
    stream
        .write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes())
        .await?;
    Ok(stream.flush().await?)
}

async fn receive<T: DeserializeOwned>(stream: impl AsyncRead + Unpin) -> Result<T> {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).await?;
    Ok(serde_json::from_str(&line)?)
}

async fn answer(tls: TlsAcceptor, stream: TcpStream, ca: Authority, token: String) -> Result<()> {
    let mut stream = tls.accept(stream).await?;
    let request: Request = receive(&mut stream).await?;
    let reply = if request.token == token {
        Ok(ca.sign(&request.csr, pki::SERVER)?)
    } else {
        Err("invalid token")
    };
    send(&mut stream, &reply).await
}

pub async fn run(node: &Node) {
    let spec = |state: &State| {
        let config = state
            .config
            .as_ref()
            .filter(|config| config.is_control_plane())?;
        Some((config.machine.ca.clone(), config.machine.token.clone()))
    };
    let serve = async |(ca, token): (Authority, String)| -> Result<()> {
        node.await_time("trustd").await;
        node.set_preparing("trustd");
        let subject = Subject {
            common_name: SERVER_NAME,
            hosts: vec![SERVER_NAME.to_owned()],
            ..Subject::default()
        };
        let tls = ca.issue(subject, pki::SERVER)?.tls_server(None)?;
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?;
        node.set_healthy("trustd");
        loop {
            let (stream, _) = listener.accept().await?;
            tokio::spawn(answer(tls.clone(), stream, ca.clone(), token.clone()));
        }
    };
    node.keep("trustd", spec, serve).await;
}

async fn ask(host: &str, tls: &TlsConnector, request: &Request) -> Result<String> {
    let stream = TcpStream::connect((host, PORT)).await?;
    stream.set_nodelay(true)?;
    let mut stream = tls.connect(SERVER_NAME.try_into()?, stream).await?;
    send(&mut stream, request).await?;
    receive::<Result<String, String>>(&mut stream)
        .await?
        .map_err(anyhow::Error::msg)
}

/// Has any control plane sign a certificate for `subject`.
pub async fn certificate(
    node: &Node,
    ca: &Authority,
    token: &str,
    subject: Subject<'_>,
) -> Result<Identity> {
    let (csr, key) = subject.request()?;
    let request = Request {
        token: token.to_owned(),
        csr,
    };
    let tls = TlsConnector::from(Arc::new(ca.tls_client(None)?));
    let hosts = discovery::control_planes(node);
    ensure!(!hosts.is_empty(), "no control plane is known");
    let attempts = select_ok(hosts.iter().map(|host| Box::pin(ask(host, &tls, &request))));
    let (crt, _) = tokio::time::timeout(PATIENCE, attempts).await??;
    Ok(Identity { crt, key })
}
