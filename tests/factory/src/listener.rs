//! Accepts HTTP and HTTPS on one port, and hangs up while the Factory is down.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio_rustls::TlsAcceptor;

use crate::Factory;

const TLS_HANDSHAKE: u8 = 0x16;

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

pub struct Listener {
    address: SocketAddr,
    admitted: mpsc::UnboundedReceiver<(Box<dyn Io>, SocketAddr)>,
}

/// Makes a certificate for `address`, signed by a new CA whose own certificate is written to `file`.
pub fn tls(address: SocketAddr, file: &Path) -> anyhow::Result<TlsAcceptor> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name
        .push(DnType::CommonName, format!("CA of {address}"));
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    std::fs::write(file, ca.pem()).with_context(|| format!("cannot write {}", file.display()))?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([address.ip().to_string()])?.signed_by(&key, &ca)?;
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.der().clone()], key.into())?;
    Ok(Arc::new(config).into())
}

impl Listener {
    pub fn new(
        mut socket: TcpListener,
        tls: Option<TlsAcceptor>,
        factory: Arc<Factory>,
    ) -> anyhow::Result<Self> {
        let address = socket.local_addr()?;
        let (sender, admitted) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            loop {
                let (stream, peer) = axum::serve::Listener::accept(&mut socket).await;
                let (sender, tls, factory) = (sender.clone(), tls.clone(), factory.clone());
                tokio::spawn(async move {
                    sender
                        .send((admit(stream, tls, &factory).await?, peer))
                        .ok()
                });
            }
        });
        Ok(Self { address, admitted })
    }
}

async fn admit(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    factory: &Factory,
) -> Option<Box<dyn Io>> {
    let mut start = [0; 16];
    stream.peek(&mut start).await.ok()?;
    let control = start[3..].starts_with(b" /control/");
    if !control && factory.state.lock().await.faults.down {
        return None;
    }
    match tls {
        Some(tls) if start[0] == TLS_HANDSHAKE => Some(Box::new(tls.accept(stream).await.ok()?)),
        _ => Some(Box::new(stream)),
    }
}

impl axum::serve::Listener for Listener {
    type Io = Box<dyn Io>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        match self.admitted.recv().await {
            Some(connection) => connection,
            None => std::future::pending().await,
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        Ok(self.address)
    }
}
