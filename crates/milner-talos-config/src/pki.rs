//! Certificate authorities and client certificates, in the encodings that talosctl uses.

use std::fmt;

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der, Pkcs8V1Der};
use aws_lc_rs::rsa;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use milner_model::Result;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use time::{Duration, OffsetDateTime};
use x509_parser::certificate::X509Certificate;
use x509_parser::parse_x509_certificate;

use crate::error::crypto;

/// A node's clock may lag until it has synchronised, by as much as a time zone.
const BACKDATE: Duration = Duration::days(1);
const AUTHORITY_LIFE: Duration = Duration::days(3650);
const CLIENT_LIFE: Duration = Duration::days(365);

/// One PEM block. Talos's files hold these as base64 of the PEM text.
#[derive(Clone)]
pub(crate) struct Block {
    encoded: String,
    pem: Pem,
}

impl Block {
    fn new(label: &str, der: &[u8]) -> Self {
        let pem = Pem::new(label, der);
        let text = pem::encode_config(&pem, EncodeConfig::new().set_line_ending(LineEnding::LF));
        Self {
            encoded: BASE64_STANDARD.encode(text),
            pem,
        }
    }

    pub fn decode(encoded: &str) -> Option<Self> {
        let pem = pem::parse(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
        Some(Self {
            encoded: encoded.to_owned(),
            pem,
        })
    }

    pub fn encoded(&self) -> &str {
        &self.encoded
    }

    pub fn der(&self) -> &[u8] {
        self.pem.contents()
    }

    /// The end of a certificate.
    pub fn not_after(&self) -> Option<OffsetDateTime> {
        Some(self.x509()?.validity().not_after.to_datetime())
    }

    fn x509(&self) -> Option<X509Certificate<'_>> {
        let (_, certificate) = parse_x509_certificate(self.der()).ok()?;
        Some(certificate)
    }

    pub fn is_private_key(&self) -> bool {
        KeyPair::try_from(self.der()).is_ok()
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Algorithm {
    Ed25519,
    P256,
}

impl Algorithm {
    /// Talos picks its parser by the label.
    fn generate(self) -> Result<Block> {
        match self {
            Self::Ed25519 => {
                let der = Ed25519KeyPair::generate()
                    .and_then(|key| key.to_pkcs8v1())
                    .map_err(crypto)?;
                Ok(Block::new("ED25519 PRIVATE KEY", der.as_ref()))
            }
            Self::P256 => {
                let key =
                    EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).map_err(crypto)?;
                let der: EcPrivateKeyRfc5915Der = key.private_key().as_der().map_err(crypto)?;
                Ok(Block::new("EC PRIVATE KEY", der.as_ref()))
            }
        }
    }
}

/// The key that signs service account tokens: RSA-4096 in PKCS#1, which PKCS#8 wraps.
pub(crate) fn service_account_key() -> Result<Block> {
    let key = rsa::KeyPair::generate(rsa::KeySize::Rsa4096).map_err(crypto)?;
    let pkcs8: Pkcs8V1Der = key.as_der().map_err(crypto)?;
    let pkcs1 = wrapped_key(pkcs8.as_ref()).ok_or(crypto("bad PKCS#8"))?;
    Ok(Block::new("RSA PRIVATE KEY", pkcs1))
}

fn wrapped_key(pkcs8: &[u8]) -> Option<&[u8]> {
    let (_, wrapper) = x509_parser::der_parser::parse_der(pkcs8).ok()?;
    wrapper.as_sequence().ok()?.get(2)?.as_slice().ok()
}

/// A certificate and its private key.
#[derive(Clone)]
pub(crate) struct Pair {
    pub certificate: Block,
    pub key: Block,
}

impl Pair {
    pub fn authority(organization: Option<&str>, algorithm: Algorithm) -> Result<Self> {
        let key = algorithm.generate()?;
        let mut params = parameters(organization, AUTHORITY_LIFE);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        params
            .extended_key_usages
            .insert(0, ExtendedKeyUsagePurpose::ServerAuth);
        let certificate = params.self_signed(&signer(&key)?).map_err(crypto)?;
        Ok(Self {
            certificate: Block::new("CERTIFICATE", certificate.der()),
            key,
        })
    }

    /// `None` unless both parse and the key is the certificate's.
    pub fn decode(certificate: &str, key: &str) -> Option<Self> {
        let certificate = Block::decode(certificate)?;
        let key = Block::decode(key)?;
        let parsed = certificate.x509()?;
        let matches =
            *parsed.public_key().subject_public_key.data == *signer(&key).ok()?.public_key_raw();
        matches.then_some(Self { certificate, key })
    }

    pub fn issue(
        &self,
        organization: &str,
        name: Option<&str>,
        algorithm: Algorithm,
    ) -> Result<Identity> {
        let key = algorithm.generate()?;
        let mut params = parameters(Some(organization), CLIENT_LIFE);
        params.use_authority_key_identifier_extension = true;
        if let Some(name) = name {
            params.distinguished_name.push(DnType::CommonName, name);
        }
        let issuer = Issuer::from_ca_cert_der(&self.certificate.der().into(), signer(&self.key)?)
            .map_err(crypto)?;
        let certificate = params.signed_by(&signer(&key)?, &issuer).map_err(crypto)?;
        let client = Self {
            certificate: Block::new("CERTIFICATE", certificate.der()),
            key,
        };
        Ok(Identity {
            authority: self.certificate.clone(),
            client,
        })
    }

    /// Whether this authority signed `certificate`, expired or not.
    pub fn signed(&self, certificate: &Block) -> bool {
        let (Some(authority), Some(leaf)) = (self.certificate.x509(), certificate.x509()) else {
            return false;
        };
        leaf.verify_signature(Some(authority.public_key())).is_ok()
    }

    /// Whether this authority signed `client`, which is valid from now until `margin` has passed.
    pub fn vouches_for(&self, client: &Pair, margin: Duration) -> bool {
        let Some(leaf) = client.certificate.x509() else {
            return false;
        };
        self.signed(&client.certificate) && leaf.validity().time_to_expiration() > Some(margin)
    }
}

/// apid refuses a client whose extended key usages are anything but exactly `clientAuth`.
fn parameters(organization: Option<&str>, life: Duration) -> CertificateParams {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.not_before = now - BACKDATE;
    params.not_after = now + life;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params
            .distinguished_name
            .push(DnType::OrganizationName, organization);
    }
    params
}

fn signer(key: &Block) -> Result<KeyPair> {
    KeyPair::try_from(key.der()).map_err(crypto)
}

/// An administrator's client certificate and key, with the authority that its servers chain to.
#[derive(Clone)]
pub struct Identity {
    pub(crate) authority: Block,
    pub(crate) client: Pair,
}

impl Identity {
    pub fn authority_der(&self) -> &[u8] {
        self.authority.der()
    }

    pub fn certificate_der(&self) -> &[u8] {
        self.client.certificate.der()
    }

    /// PKCS#8 for Talos, SEC1 for Kubernetes.
    pub fn key_der(&self) -> &[u8] {
        self.client.key.der()
    }

    /// Base64 of the PEM text, as a kubeconfig holds it.
    pub fn certificate_data(&self) -> &str {
        self.client.certificate.encoded()
    }

    /// Base64 of the PEM text, as a kubeconfig holds it.
    pub fn key_data(&self) -> &str {
        self.client.key.encoded()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identity").finish_non_exhaustive()
    }
}
