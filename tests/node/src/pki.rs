//! Certificate authorities from a machine config, the certificates they issue, and TLS settings.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateSigningRequestParams, DistinguishedName,
    DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::Deserialize;
use time::OffsetDateTime;

pub const CLIENT: &[ExtendedKeyUsagePurpose] = &[ExtendedKeyUsagePurpose::ClientAuth];
pub const SERVER: &[ExtendedKeyUsagePurpose] = &[ExtendedKeyUsagePurpose::ServerAuth];
pub const PEER: &[ExtendedKeyUsagePurpose] = &[
    ExtendedKeyUsagePurpose::ServerAuth,
    ExtendedKeyUsagePurpose::ClientAuth,
];

/// A certificate and its key as a machine config holds them: base64 of PEM, either one may be empty.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Authority {
    pub crt: String,
    pub key: String,
}

/// A certificate and its key, as PEM.
#[derive(Clone)]
pub struct Identity {
    pub crt: String,
    pub key: String,
}

/// Whom a certificate names.
#[derive(Default)]
pub struct Subject<'a> {
    pub common_name: &'a str,
    pub organization: Option<&'a str>,
    pub hosts: Vec<String>,
}

impl Subject<'_> {
    fn params(self) -> Result<CertificateParams> {
        let mut params = CertificateParams::new(self.hosts)?;
        params.distinguished_name = DistinguishedName::new();
        if let Some(organization) = self.organization {
            params
                .distinguished_name
                .push(DnType::OrganizationName, organization);
        }
        if !self.common_name.is_empty() {
            params
                .distinguished_name
                .push(DnType::CommonName, self.common_name);
        }
        Ok(params)
    }

    /// A signing request, and its key.
    pub fn request(self) -> Result<(String, String)> {
        let key = KeyPair::generate()?;
        Ok((
            self.params()?.serialize_request(&key)?.pem()?,
            key.serialize_pem(),
        ))
    }
}

fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn decode(base64: &str) -> Result<String> {
    Ok(String::from_utf8(BASE64_STANDARD.decode(base64)?)?)
}

pub fn encode(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

impl Authority {
    /// A Talos CA that nobody else knows.
    pub fn throwaway() -> Result<Self> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ED25519)?;
        let mut params = Subject {
            organization: Some("talos"),
            ..Subject::default()
        }
        .params()?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Self {
            crt: encode(params.self_signed(&key)?.pem()),
            key: encode(key.serialize_pem()),
        })
    }

    fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        let pem = pem::parse(decode(&self.key)?).context("the CA has no usable key")?;
        let der = pem.contents().to_vec();
        // Talos picks the parser by the label, so a wrong label is a broken key.
        let key = match pem.tag() {
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(der.into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(der.into()),
            "ED25519 PRIVATE KEY" | "PRIVATE KEY" => PrivateKeyDer::Pkcs8(der.into()),
            other => bail!("unsupported key type {other:?}"),
        };
        let found = PrivateKeyDer::try_from(pem.contents()).map_err(anyhow::Error::msg)?;
        if found != key {
            bail!("the CA's key is not what its label {:?} says", pem.tag());
        }
        Ok(Issuer::from_ca_cert_pem(
            &decode(&self.crt)?,
            KeyPair::try_from(&key)?,
        )?)
    }

    pub fn sign(&self, request: &str, usages: &[ExtendedKeyUsagePurpose]) -> Result<String> {
        let mut request = CertificateSigningRequestParams::from_pem(request)?;
        let now = OffsetDateTime::now_utc();
        request.params.not_before = now - time::Duration::seconds(10);
        request.params.not_after = now + time::Duration::days(365);
        request.params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        request.params.extended_key_usages = usages.to_vec();
        Ok(request.signed_by(&self.issuer()?)?.pem())
    }

    pub fn issue(&self, subject: Subject, usages: &[ExtendedKeyUsagePurpose]) -> Result<Identity> {
        let (request, key) = subject.request()?;
        Ok(Identity {
            crt: self.sign(&request, usages)?,
            key,
        })
    }

    /// Whether this CA signed the first certificate in `pem`, and for that name.
    pub fn issued(&self, pem: &str, common_name: &str) -> Result<bool> {
        let (own, leaf) = (
            self.certificate()?,
            CertificateDer::from_pem_slice(pem.as_bytes())?,
        );
        let (_, own) = x509_parser::parse_x509_certificate(&own)?;
        let (_, leaf) = x509_parser::parse_x509_certificate(&leaf)?;
        let named = leaf
            .subject()
            .iter_common_name()
            .any(|name| name.as_str().is_ok_and(|name| name == common_name));
        Ok(named && leaf.verify_signature(Some(own.public_key())).is_ok())
    }

    fn certificate(&self) -> Result<CertificateDer<'static>> {
        Ok(CertificateDer::from_pem_slice(
            decode(&self.crt)?.as_bytes(),
        )?)
    }

    fn roots(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        roots.add(self.certificate()?)?;
        Ok(Arc::new(roots))
    }

    /// A client that trusts only this CA.
    pub fn tls_client(&self, identity: Option<&Identity>) -> Result<ClientConfig> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(self.roots()?);
        Ok(match identity {
            Some(identity) => {
                builder.with_client_auth_cert(identity.chain()?, identity.private_key()?)?
            }
            None => builder.with_no_client_auth(),
        })
    }

    pub fn https_client(&self, identity: Option<&Identity>) -> Result<reqwest::Client> {
        Ok(reqwest::Client::builder()
            .tls_backend_preconfigured(self.tls_client(identity)?)
            .no_proxy()
            .connect_timeout(Duration::from_secs(1))
            .build()?)
    }
}

impl Identity {
    fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        Ok(vec![CertificateDer::from_pem_slice(self.crt.as_bytes())?])
    }

    fn private_key(&self) -> Result<PrivateKeyDer<'static>> {
        Ok(PrivateKeyDer::from_pem_slice(self.key.as_bytes())?)
    }

    /// A server that demands a certificate from `clients`, or asks for none.
    pub fn tls_server(&self, clients: Option<&Authority>) -> Result<tokio_rustls::TlsAcceptor> {
        let verifier = match clients {
            Some(ca) => {
                WebPkiClientVerifier::builder_with_provider(ca.roots()?, provider()).build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(verifier)
            .with_single_cert(self.chain()?, self.private_key()?)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}
