//! The clients against servers on the loopback address: a scripted Talos, and the real etcd and
//! kube-apiserver, which must be on PATH.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod api_server;
mod kubernetes;
mod scripted;
mod talos;

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_talos_config::{SECRETS_FILE, Secrets};
use rcgen::{Certificate, CertificateParams, Issuer, KeyPair};

static OURS: LazyLock<Cluster> = LazyLock::new(Cluster::new);
static THEIRS: LazyLock<Cluster> = LazyLock::new(Cluster::new);

/// A cluster's secrets, opened up so that servers can be built on them.
struct Cluster {
    secrets: Secrets,
    file: serde_json::Value,
}

impl Cluster {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let secrets = Secrets::create(dir.path()).unwrap();
        let text = std::fs::read_to_string(dir.path().join(SECRETS_FILE)).unwrap();
        Self {
            secrets,
            file: serde_saphyr::from_str(&text).unwrap(),
        }
    }

    fn pem(&self, name: &str, part: &str) -> Vec<u8> {
        BASE64_STANDARD
            .decode(self.file["certs"][name][part].as_str().unwrap())
            .unwrap()
    }

    fn der(&self, name: &str, part: &str) -> Vec<u8> {
        pem::parse(self.pem(name, part)).unwrap().into_contents()
    }

    fn sign(&self, authority: &str, params: &CertificateParams) -> (Certificate, KeyPair) {
        let signer = KeyPair::try_from(self.der(authority, "key")).unwrap();
        let issuer = Issuer::from_ca_cert_der(&self.der(authority, "crt").into(), signer).unwrap();
        let key = KeyPair::generate().unwrap();
        (params.signed_by(&key, &issuer).unwrap(), key)
    }
}

fn loopback() -> CertificateParams {
    CertificateParams::new(["127.0.0.1".to_owned()]).unwrap()
}
