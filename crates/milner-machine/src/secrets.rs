//! A cluster's root secrets, kept in talosctl's `secrets.yaml` format.

mod import;
mod terraform;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs, slice};

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_core::{Error, Result, files};

use crate::error::{crypto, damaged_secrets};
use crate::folder;
use crate::pki::{Algorithm, Block, Identity, Pair, service_account_key};
use crate::yaml::{self, Yaml, map};

const PROMISE_FILE: &str = "secrets.v1.pending";
pub const SECRETS_FILE: &str = "secrets.yaml";

#[derive(Clone)]
pub struct Secrets {
    pub(crate) cluster_id: String,
    pub(crate) cluster_secret: String,
    pub(crate) bootstrap_token: String,
    pub(crate) encryption: Vec<Encryption>,
    pub(crate) machine_token: String,
    pub(crate) etcd: Pair,
    pub(crate) kubernetes: Pair,
    pub(crate) aggregator: Pair,
    pub(crate) service_account: Block,
    pub(crate) os: Pair,
}

/// A key for Kubernetes Secrets at rest. Clusters from before Talos 1.3 have an AES-CBC one, or both.
#[derive(Clone, PartialEq)]
pub(crate) struct Encryption {
    /// The machine config's field; `secrets.yaml` has it in lower case.
    pub field: &'static str,
    pub key: String,
}

const SECRETBOX: &str = "secretboxEncryptionSecret";
const AES_CBC: &str = "aescbcEncryptionSecret";

fn withdraw_promise(dir: &Path) -> Result<()> {
    let path = dir.join(PROMISE_FILE);
    if path.exists() { fs::remove_file(&path).map_err(|error| Error::io("delete", &path, error)) } else { Ok(()) }
}

impl Secrets {
    /// The secrets in `dir`, or `None` if there is no such file. A damaged file is an error.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(SECRETS_FILE);
        match files::read_text(&path) {
            Ok(text) => Self::parse(&text).map(Some).map_err(|why| damaged_secrets(&path, &why)),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // A link to an unmounted drive does not mean that there are no secrets.
                match path.ancestors().find(|part| part.is_symlink() && !part.exists()) {
                    Some(link) => Err(damaged_secrets(&path, &format!("the link {} leads nowhere", link.display()))),
                    None => Ok(None),
                }
            }
            Err(error) if error.raw_os_error().is_none() => Err(damaged_secrets(&path, &error.to_string())),
            Err(error) => Err(Error::io("read", &path, error)),
        }
    }

    /// The secrets in `dir`, made first if there are none. Racing callers all get the same ones.
    pub fn create(dir: &Path) -> Result<Self> {
        if let Some(secrets) = Self::load(dir)? {
            return withdraw_promise(dir).map(|()| secrets);
        }
        let path = dir.join(SECRETS_FILE);
        folder::write_new(dir, SECRETS_FILE, &Self::generate()?.to_yaml())
            .map_err(|error| Error::io("write", &path, error))?;
        withdraw_promise(dir)?;
        Self::load(dir)?.ok_or_else(|| damaged_secrets(&path, "it vanished as soon as it was written"))
    }

    /// Notes that no node has been given any secrets, so that VMs can be made while the slow keys still are.
    pub fn promise(dir: &Path) -> Result<()> {
        folder::write_new(dir, PROMISE_FILE, "").map_err(|error| Error::io("write", &dir.join(PROMISE_FILE), error))
    }

    pub fn are_promised(dir: &Path) -> bool {
        dir.join(PROMISE_FILE).exists()
    }

    /// Makes these the secrets in `dir`. Other ones there, even damaged ones, are first copied to the returned file.
    pub fn install(&self, dir: &Path) -> Result<Option<PathBuf>> {
        let path = dir.join(SECRETS_FILE);
        let aside = match Self::load(dir) {
            Ok(Some(old)) if old.same_as(self) => return Ok(None),
            Ok(None) => None,
            Err(error) if !path.exists() => return Err(error),
            Ok(Some(_)) | Err(_) => {
                let copy = fs::read(&path).and_then(|old| folder::write_dated(dir, "secrets", "yaml", &old));
                Some(copy.map_err(|error| Error::io("set aside", &path, error))?)
            }
        };
        folder::replace(dir, SECRETS_FILE, &self.to_yaml()).map_err(|error| Error::io("write", &path, error))?;
        withdraw_promise(dir).map(|()| aside)
    }

    /// Equal in every token, key and certificate, however those were encoded.
    pub fn same_as(&self, other: &Self) -> bool {
        fn parts(it: &Secrets) -> (Vec<&[u8]>, &[Encryption]) {
            let texts = [&it.cluster_id, &it.cluster_secret, &it.bootstrap_token, &it.machine_token];
            let pairs = [&it.etcd, &it.kubernetes, &it.aggregator, &it.os];
            let blocks = pairs.into_iter().flat_map(|pair| [&pair.certificate, &pair.key]).chain([&it.service_account]);
            (texts.into_iter().map(String::as_bytes).chain(blocks.map(Block::der)).collect(), &it.encryption)
        }
        parts(self) == parts(other)
    }

    /// Whether a node that answers to one of the two answers to the other.
    pub fn has_talos_ca_of(&self, other: &Self) -> bool {
        self.os.key.der() == other.os.key.der()
    }

    /// New secrets that are stored nowhere.
    pub fn generate() -> Result<Self> {
        Self::generate_with(service_account_key()?)
    }

    /// Secrets for rendering a config that will not be applied. They lack the RSA key, which is slow to make.
    pub fn throwaway() -> Result<Self> {
        Self::generate_with(Pair::authority(None, Algorithm::P256)?.key)
    }

    fn generate_with(service_account: Block) -> Result<Self> {
        Ok(Self {
            cluster_id: cluster_id()?,
            cluster_secret: random_key()?,
            bootstrap_token: token()?,
            encryption: vec![Encryption { field: SECRETBOX, key: random_key()? }],
            machine_token: token()?,
            etcd: Pair::authority(Some("etcd"), Algorithm::P256)?,
            kubernetes: Pair::authority(Some("kubernetes"), Algorithm::P256)?,
            aggregator: Pair::authority(None, Algorithm::P256)?,
            service_account,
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

    /// Reads the text of a `secrets.yaml`.
    pub fn from_yaml(text: &str) -> Result<Self> {
        Self::parse(text).map_err(|why| {
            Error::input("bad-secrets", format!("cannot use the secrets: {why}"), "use a whole, unedited copy of them")
        })
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let documents = yaml::read(text).map_err(|error| format!("it has {error}"))?;
        let root = documents.first().ok_or("it is empty")?;
        Self::from_fields(|path| root.text_at(path).map(str::to_owned))
    }

    /// `find` gives the value for a path in `secrets.yaml`.
    fn from_fields(find: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let field = |path: &str| find(path).ok_or(format!("it lacks {path}"));
        let pair = |name: &str| {
            Pair::decode(&field(&format!("certs.{name}.crt"))?, &field(&format!("certs.{name}.key"))?)
                .ok_or(format!("certs.{name} is not a certificate with its key"))
        };
        let encryption = |name: &'static str| {
            field(&format!("secrets.{}", name.to_lowercase())).map(|key| Encryption { field: name, key })
        };
        let keys = || match (encryption(SECRETBOX), encryption(AES_CBC)) {
            (Err(why), Err(_)) => Err(why),
            (secretbox, aes) => Ok(secretbox.into_iter().chain(aes).collect()),
        };
        Ok(Self {
            cluster_id: field("cluster.id")?,
            cluster_secret: field("cluster.secret")?,
            bootstrap_token: field("secrets.bootstraptoken")?,
            encryption: keys()?,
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

    /// The text of a `secrets.yaml`.
    pub fn to_yaml(&self) -> String {
        let mut secrets = map! { "bootstraptoken" => &*self.bootstrap_token };
        for encryption in &self.encryption {
            secrets.set(&encryption.field.to_lowercase(), &*encryption.key);
        }
        yaml::write(slice::from_ref(&map! {
            "cluster" => map! { "id" => &*self.cluster_id, "secret" => &*self.cluster_secret },
            "secrets" => secrets,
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
