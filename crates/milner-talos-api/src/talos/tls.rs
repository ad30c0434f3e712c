//! One TLS connection to a node, and what its handshake says about who answered.

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use milner_talos_config::Identity;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{
    ResolvesClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name,
};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use x509_parser::parse_x509_certificate;

const DIAL_AGAIN: Duration = Duration::from_millis(200);
/// The nodes are on a bridge of this host, so one that takes longer to accept is not there.
const DIAL_LIMIT: Duration = Duration::from_secs(2);
const MAINTENANCE_NAME: &str = "maintenance-service.talos.dev";

pub(super) type Stream = tokio_rustls::client::TlsStream<TcpStream>;

/// A finished handshake: the server holds the key of the certificate that it showed.
pub(super) enum Peer {
    Maintenance(Stream),
    Ours(Stream),
}

#[derive(Debug, Clone)]
pub(super) enum Refusal {
    Silent(String),
    Foreign,
    Broken(String),
}

#[derive(Debug, Clone, Copy)]
enum Claim {
    Maintenance,
    Ours,
}

pub(super) async fn connect(
    address: SocketAddr,
    identity: Option<&Identity>,
) -> Result<Peer, Refusal> {
    let unusable =
        |error: rustls::Error| Refusal::Broken(format!("our credentials are unusable: {error}"));
    let handshake = Arc::new(Handshake::new(address.ip(), identity).map_err(unusable)?);
    let mut config = ClientConfig::builder_with_provider(handshake.provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .map_err(unusable)?
        .dangerous()
        .with_custom_certificate_verifier(handshake.clone())
        .with_client_cert_resolver(handshake.clone());
    config.alpn_protocols = vec![b"h2".to_vec()];

    let silent = |error: std::io::Error| Refusal::Silent(format!("{address}: {error}"));
    let way = milner_shell::tunnel::way_to(address).map_err(silent)?;
    let socket = dial(|| TcpStream::connect(way)).await.map_err(silent)?;
    socket.set_nodelay(true).map_err(silent)?;
    let stream = TlsConnector::from(Arc::new(config))
        .connect(address.ip().into(), socket)
        .await;
    match (handshake.verdict.get(), stream) {
        (Some(Err(refusal)), _) => Err(refusal.clone()),
        (_, Err(error)) => Err(silent(error)),
        (Some(Ok(Claim::Ours)), Ok(stream)) => Ok(Peer::Ours(stream)),
        (Some(Ok(Claim::Maintenance)), Ok(stream)) if !handshake.asked.load(Ordering::Relaxed) => {
            Ok(Peer::Maintenance(stream))
        }
        // apid starts to ask for certificates a moment before it swaps its own.
        _ => Err(Refusal::Silent(format!(
            "{address} is leaving maintenance mode"
        ))),
    }
}

/// The kernel repeats a lost SYN only after a second, by which time a booting node has long been listening.
/// So further attempts begin sooner. The earlier ones go on, since a busy node may only be slow.
async fn dial<T, F>(connect: impl Fn() -> F) -> std::io::Result<T>
where
    F: Future<Output = std::io::Result<T>>,
{
    let mut attempts = FuturesUnordered::new();
    for _ in 0..DIAL_LIMIT.as_millis() / DIAL_AGAIN.as_millis() {
        attempts.push(connect());
        if let Ok(Some(outcome)) = tokio::time::timeout(DIAL_AGAIN, attempts.next()).await {
            return outcome;
        }
    }
    Err(std::io::Error::new(
        std::io::ErrorKind::TimedOut,
        format!("no answer within {DIAL_LIMIT:?}"),
    ))
}

/// Whether the node turns our certificate down. TLS 1.3 says so only at the first read.
pub(super) async fn rejects_us(address: SocketAddr, identity: &Identity) -> bool {
    use rustls::AlertDescription as Alert;
    let Ok(Peer::Ours(mut stream)) = connect(address, Some(identity)).await else {
        return false;
    };
    let Err(error) = stream.read(&mut [0]).await else {
        return false;
    };
    matches!(
        error.get_ref().and_then(|inner| inner.downcast_ref()),
        Some(rustls::Error::AlertReceived(
            Alert::AccessDenied
                | Alert::BadCertificate
                | Alert::CertificateExpired
                | Alert::CertificateRequired
                | Alert::CertificateUnknown
                | Alert::DecryptError
                | Alert::UnknownCA
                | Alert::UnsupportedCertificate
        ))
    )
}

/// Judges the server of a single handshake, and records what it saw.
#[derive(Debug)]
struct Handshake {
    provider: Arc<CryptoProvider>,
    ip: IpAddr,
    authority: Option<CertificateDer<'static>>,
    client: Option<Arc<CertifiedKey>>,
    verdict: OnceLock<Result<Claim, Refusal>>,
    /// Whether the server asked for a client certificate.
    asked: AtomicBool,
}

impl Handshake {
    fn new(ip: IpAddr, identity: Option<&Identity>) -> Result<Self, rustls::Error> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        let client = identity.map(|identity| {
            let chain = vec![identity.certificate_der().to_vec().into()];
            let key = PrivateKeyDer::Pkcs8(identity.key_der().to_vec().into());
            CertifiedKey::from_der(chain, key, &provider).map(Arc::new)
        });
        Ok(Self {
            ip,
            authority: identity.map(|identity| identity.authority_der().to_vec().into()),
            client: client.transpose()?,
            provider,
            verdict: OnceLock::new(),
            asked: AtomicBool::new(false),
        })
    }

    fn judge(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> Result<Claim, Refusal> {
        let (_, leaf) = parse_x509_certificate(certificate).map_err(|_| Refusal::Foreign)?;
        // Every cluster's issuer has the same name, and path validation reports expiry before it
        // looks at the issuer. Only the signature tells whose certificate this is.
        let ours = self.authority.as_ref().filter(|authority| {
            parse_x509_certificate(authority).is_ok_and(|(_, authority)| {
                leaf.verify_signature(Some(authority.public_key())).is_ok()
            })
        });
        if let Some(authority) = ours {
            return match self.validate(certificate, authority, now) {
                Ok(()) => Ok(Claim::Ours),
                Err(error) => Err(Refusal::Broken(self.explain(&error))),
            };
        }
        let maintenance = leaf
            .subject()
            .iter_common_name()
            .any(|name| name.as_str() == Ok(MAINTENANCE_NAME));
        if maintenance {
            Ok(Claim::Maintenance)
        } else {
            Err(Refusal::Foreign)
        }
    }

    fn validate(
        &self,
        certificate: &CertificateDer<'_>,
        authority: &CertificateDer<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let mut roots = RootCertStore::empty();
        roots.add(authority.clone())?;
        let leaf = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.provider.signature_verification_algorithms.all;
        verify_server_cert_signed_by_trust_anchor(&leaf, &roots, &[], now, algorithms)?;
        verify_server_name(&leaf, &self.ip.into())
    }

    fn explain(&self, error: &rustls::Error) -> String {
        use CertificateError as Bad;
        match error {
            rustls::Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
                "its certificate has expired: its clock is behind this host's".into()
            }
            rustls::Error::InvalidCertificate(
                Bad::NotValidYet | Bad::NotValidYetContext { .. },
            ) => "its certificate is not valid yet: its clock is ahead of this host's".into(),
            rustls::Error::InvalidCertificate(
                Bad::NotValidForName | Bad::NotValidForNameContext { .. },
            ) => {
                format!("its certificate does not name the address {}", self.ip)
            }
            other => format!("its certificate is unusable: {other}"),
        }
    }
}

impl ServerCertVerifier for Handshake {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match self.verdict.get_or_init(|| self.judge(certificate, now)) {
            Ok(_) => Ok(ServerCertVerified::assertion()),
            Err(_) => Err(CertificateError::ApplicationVerificationFailure.into()),
        }
    }

    /// Only TLS 1.3 is offered.
    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(
            message,
            certificate,
            signed,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider
            .signature_verification_algorithms
            .supported_schemes()
    }
}

impl ResolvesClientCert for Handshake {
    fn resolve(
        &self,
        _authorities: &[&[u8]],
        _schemes: &[SignatureScheme],
    ) -> Option<Arc<CertifiedKey>> {
        self.asked.store(true, Ordering::Relaxed);
        self.client.clone()
    }

    fn has_certs(&self) -> bool {
        self.client.is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// Which attempt gets through, if the first takes this long and the others that.
    async fn winner(first: Duration, others: Duration) -> Option<u32> {
        let count = Cell::new(0);
        let connect = || async {
            let number = count.replace(count.get() + 1);
            tokio::time::sleep(if number == 0 { first } else { others }).await;
            Ok(number)
        };
        dial(connect).await.ok()
    }

    #[tokio::test]
    async fn a_slow_node_is_reached_and_a_lost_attempt_is_repeated() {
        let (slow, never) = (DIAL_AGAIN * 3, DIAL_LIMIT * 100);
        let winners = tokio::join!(
            winner(slow, slow),
            winner(never, Duration::ZERO),
            winner(never, never)
        );
        assert_eq!(winners, (Some(0), Some(1), None));
    }
}
