//! A cluster's root secrets, kept in talosctl's `secrets.yaml` format.

use std::io::ErrorKind;
use std::path::Path;
use std::{fmt, fs, slice};

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_core::{Error, Result};

use crate::error::{crypto, damaged_secrets};
use crate::folder;
use crate::pki::{Algorithm, Block, Identity, Pair, service_account_key};
use crate::yaml::{self, Yaml, map};

pub const SECRETS_FILE: &str = "secrets.yaml";

#[derive(Clone)]
pub struct Secrets {
    pub(crate) cluster_id: String,
    pub(crate) cluster_secret: String,
    pub(crate) bootstrap_token: String,
    pub(crate) encryption: Encryption,
    pub(crate) machine_token: String,
    pub(crate) etcd: Pair,
    pub(crate) kubernetes: Pair,
    pub(crate) aggregator: Pair,
    pub(crate) service_account: Block,
    pub(crate) os: Pair,
}

/// The key for Kubernetes Secrets at rest. Bundles made before Talos 1.3 have an AES-CBC one.
#[derive(Clone)]
pub(crate) struct Encryption {
    /// The machine config's field; `secrets.yaml` has it in lower case.
    pub field: &'static str,
    pub key: String,
}

const SECRETBOX: &str = "secretboxEncryptionSecret";
const AES_CBC: &str = "aescbcEncryptionSecret";

impl Secrets {
    /// The secrets in `dir`, or `None` if there is no such file. A damaged file is an error.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(SECRETS_FILE);
        match fs::read(&path) {
            Ok(bytes) => Self::parse(&bytes).map(Some).map_err(|why| damaged_secrets(&path, &why)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // A link to an unmounted drive does not mean that there are no secrets.
                match path.ancestors().find(|part| part.is_symlink() && !part.exists()) {
                    Some(link) => Err(damaged_secrets(&path, &format!("the link {} leads nowhere", link.display()))),
                    None => Ok(None),
                }
            }
            Err(error) => Err(Error::io("read", &path, error)),
        }
    }

    /// The secrets in `dir`, made first if there are none. Racing callers all get the same ones.
    pub fn create(dir: &Path) -> Result<Self> {
        if let Some(secrets) = Self::load(dir)? {
            return Ok(secrets);
        }
        let path = dir.join(SECRETS_FILE);
        folder::write_new(dir, SECRETS_FILE, &Self::generate()?.to_yaml())
            .map_err(|error| Error::io("write", &path, error))?;
        Self::load(dir)?.ok_or_else(|| damaged_secrets(&path, "it vanished as soon as it was written"))
    }

    /// New secrets that are stored nowhere, for rendering a config that will not be applied.
    pub fn generate() -> Result<Self> {
        Ok(Self {
            cluster_id: cluster_id()?,
            cluster_secret: random_key()?,
            bootstrap_token: token()?,
            encryption: Encryption { field: SECRETBOX, key: random_key()? },
            machine_token: token()?,
            etcd: Pair::authority(Some("etcd"), Algorithm::P256)?,
            kubernetes: Pair::authority(Some("kubernetes"), Algorithm::P256)?,
            aggregator: Pair::authority(None, Algorithm::P256)?,
            service_account: service_account_key()?,
            os: Pair::authority(Some("talos"), Algorithm::Ed25519)?,
        })
    }

    /// A new client identity with Talos's `os:admin` role.
    pub fn talos_admin(&self) -> Result<Identity> {
        self.os.issue("os:admin", None, Algorithm::Ed25519)
    }

    /// A new client identity in Kubernetes's `system:masters` group.
    pub fn kubernetes_admin(&self) -> Result<Identity> {
        self.kubernetes.issue("system:masters", Some("admin"), Algorithm::P256)
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(bytes).map_err(|_| "it is not text")?;
        let documents = yaml::read(text).map_err(|error| format!("it has {error}"))?;
        let root = documents.first().ok_or("it is empty")?;
        let field = |path: &str| root.text_at(path).map(str::to_owned).ok_or(format!("it lacks {path}"));
        let pair = |name: &str| {
            Pair::decode(&field(&format!("certs.{name}.crt"))?, &field(&format!("certs.{name}.key"))?)
                .ok_or(format!("certs.{name} is not a certificate with its key"))
        };
        let encryption = |name: &'static str| {
            field(&format!("secrets.{}", name.to_lowercase())).map(|key| Encryption { field: name, key })
        };
        Ok(Self {
            cluster_id: field("cluster.id")?,
            cluster_secret: field("cluster.secret")?,
            bootstrap_token: field("secrets.bootstraptoken")?,
            encryption: encryption(SECRETBOX).or_else(|why| encryption(AES_CBC).map_err(|_| why))?,
            machine_token: field("trustdinfo.token")?,
            etcd: pair("etcd")?,
            kubernetes: pair("k8s")?,
            aggregator: pair("k8saggregator")?,
            service_account: Block::decode(&field("certs.k8sserviceaccount.key")?)
                .filter(Block::is_private_key)
                .ok_or("certs.k8sserviceaccount.key is not a private key")?,
            os: pair("os")?,
        })
    }

    fn to_yaml(&self) -> String {
        yaml::write(slice::from_ref(&map! {
            "cluster" => map! { "id" => &*self.cluster_id, "secret" => &*self.cluster_secret },
            "secrets" => map! {
                "bootstraptoken" => &*self.bootstrap_token,
                self.encryption.field.to_lowercase() => &*self.encryption.key,
            },
            "trustdinfo" => map! { "token" => &*self.machine_token },
            "certs" => map! {
                "etcd" => &self.etcd,
                "k8s" => &self.kubernetes,
                "k8saggregator" => &self.aggregator,
                "k8sserviceaccount" => map! { "key" => self.service_account.encoded() },
                "os" => &self.os,
            },
        }))
    }
}

impl From<&Pair> for Yaml {
    fn from(pair: &Pair) -> Self {
        map! { "crt" => pair.certificate.encoded(), "key" => pair.key.encoded() }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

fn random() -> Result<[u8; 32]> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(crypto)?;
    Ok(bytes)
}

fn random_key() -> Result<String> {
    Ok(BASE64_STANDARD.encode(random()?))
}

/// Talos 1.14 changed the id's base64 alphabet; this one is valid in both.
fn cluster_id() -> Result<String> {
    loop {
        let id = random_key()?;
        if !id.contains(['+', '/']) {
            return Ok(id);
        }
    }
}

/// A token in kubeadm's form, `[a-z0-9]{6}.[a-z0-9]{16}`.
fn token() -> Result<String> {
    let mut token = String::new();
    while token.len() < 22 {
        // Dropping what is out of range, rather than wrapping it, keeps the digits uniform.
        token.extend(random()?.iter().filter_map(|byte| char::from_digit(u32::from(byte & 63), 36)));
    }
    token.truncate(22);
    token.insert(6, '.');
    Ok(token)
}
