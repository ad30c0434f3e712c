//! A cluster's root secrets, kept in talosctl's `secrets.yaml` format.
//!
//! Secrets that were read from a sops file are only ever stored as that file.

mod import;
mod terraform;
mod unusable;

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_files::{private, sops};
use milner_model::{Code, Error, Result};

use crate::dated;
use crate::error::{crypto, damaged_secrets};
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
    /// The sops file that they were read from.
    ciphertext: Option<String>,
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
    if path.exists() {
        fs::remove_file(&path).map_err(|error| Error::io("delete", &path, error))
    } else {
        Ok(())
    }
}

fn dangling_link(path: &Path) -> Option<&Path> {
    path.ancestors()
        .find(|part| part.is_symlink() && !part.exists())
}

impl Secrets {
    /// The secrets in `dir`, or `None` if there is no such file. A damaged file is an error,
    /// and so is one that cannot be decrypted.
    pub fn load(dir: &Path) -> Result<Option<Self>> {
        let path = dir.join(SECRETS_FILE);
        let why = match milner_files::read_text(&path) {
            Ok(text) => match Self::open(text, &path)? {
                Ok(secrets) => return Ok(Some(secrets)),
                Err(why) => why,
            },
            // A link to an unmounted drive does not mean that there are no secrets.
            Err(error) if error.kind() == ErrorKind::NotFound => match dangling_link(&path) {
                Some(link) => format!("the link {} leads nowhere", link.display()),
                None => return Ok(None),
            },
            Err(error) if error.raw_os_error().is_none() => error.to_string(),
            Err(error) => return Err(Error::io("read", &path, error)),
        };
        Err(damaged_secrets(&path, &why))
    }

    /// The secrets in `dir`, made first if there are none. Racing callers all get the same ones.
    pub fn create(dir: &Path) -> Result<Self> {
        if let Some(secrets) = Self::load(dir)? {
            withdraw_promise(dir)?;
            return Ok(secrets);
        }
        let path = dir.join(SECRETS_FILE);
        if let Err(error) = private::create(&path, Self::generate()?.to_yaml())
            && error.kind() != ErrorKind::AlreadyExists
        {
            return Err(Error::io("write", &path, error));
        }
        withdraw_promise(dir)?;
        Self::load(dir)?
            .ok_or_else(|| damaged_secrets(&path, "it vanished as soon as it was written"))
    }

    /// Whether a note in `dir` says that VMs were made before any secrets, so that no node can have them.
    pub fn are_promised(dir: &Path) -> bool {
        dir.join(PROMISE_FILE).exists()
    }

    /// Makes these the secrets in `dir`. Other ones there, even damaged ones, are first copied to the returned file.
    ///
    /// Of the same secrets in two forms, the encrypted one stays.
    pub fn install(&self, dir: &Path) -> Result<Option<PathBuf>> {
        let path = dir.join(SECRETS_FILE);
        let aside = match Self::load(dir) {
            Ok(Some(old)) if self.are_stored_as(&old) => return Ok(None),
            Ok(Some(old)) if old.same_as(self) => None,
            Ok(None) => None,
            Err(error) if error.code == Code::CannotDecrypt || !path.exists() => return Err(error),
            Ok(Some(_)) | Err(_) => {
                let copy = fs::read(&path).and_then(|old| dated::write_copy(&path, &old, dir));
                Some(copy.map_err(|error| Error::io("set aside", &path, error))?)
            }
        };
        private::replace(&path, self.stored_text())
            .map_err(|error| Error::io("write", &path, error))?;
        withdraw_promise(dir)?;
        Ok(aside)
    }

    /// Whether [`Self::install`] would leave `stored` as they are.
    pub fn are_stored_as(&self, stored: &Self) -> bool {
        self.same_as(stored) && (stored.is_encrypted() || !self.is_encrypted())
    }

    pub fn is_encrypted(&self) -> bool {
        self.ciphertext.is_some()
    }

    /// Equal in every token, key and certificate, however those were encoded.
    pub fn same_as(&self, other: &Self) -> bool {
        self.parts() == other.parts() && self.encryption == other.encryption
    }

    fn parts(&self) -> Vec<&[u8]> {
        let mut parts = vec![self.service_account.der()];
        for text in [
            &self.cluster_id,
            &self.cluster_secret,
            &self.bootstrap_token,
            &self.machine_token,
        ] {
            parts.push(text.as_bytes());
        }
        for pair in [&self.etcd, &self.kubernetes, &self.aggregator, &self.os] {
            parts.extend([pair.certificate.der(), pair.key.der()]);
        }
        parts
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
            encryption: vec![Encryption {
                field: SECRETBOX,
                key: random_key()?,
            }],
            machine_token: token()?,
            etcd: Pair::authority(Some("etcd"), Algorithm::P256)?,
            kubernetes: Pair::authority(Some("kubernetes"), Algorithm::P256)?,
            aggregator: Pair::authority(None, Algorithm::P256)?,
            service_account,
            os: Pair::authority(Some("talos"), Algorithm::Ed25519)?,
            ciphertext: None,
        })
    }

    /// A new client identity with Talos's `os:admin` role.
    pub fn talos_admin(&self) -> Result<Identity> {
        self.os.issue("os:admin", None, Algorithm::Ed25519)
    }

    /// A new client identity in Kubernetes's `system:masters` group.
    pub fn kubernetes_admin(&self) -> Result<Identity> {
        self.kubernetes
            .issue("system:masters", Some("admin"), Algorithm::P256)
    }

    /// Reads a `secrets.yaml` that may be encrypted. The inner error says why its plain text is of no use.
    pub fn open(stored: String, file: &Path) -> Result<Result<Self, String>> {
        let ciphertext = sops::is_encrypted(&stored).then(|| stored.clone());
        let secrets = Self::parse(&sops::decrypt(stored, file)?);
        Ok(secrets.map(|secrets| Self {
            ciphertext,
            ..secrets
        }))
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let documents = yaml::read(text).map_err(|error| format!("it has {error}"))?;
        let root = documents.first().ok_or("it is empty")?;
        Self::from_document(root)
    }

    fn from_document(root: &Yaml) -> Result<Self, String> {
        Self::from_fields(|path| root.text_at(path).map(str::to_owned))
    }

    /// `find` gives the value for a path in `secrets.yaml`.
    fn from_fields(find: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let field = |path: &str| find(path).ok_or(format!("it lacks {path}"));
        let pair = |name: &str| {
            Pair::decode(
                &field(&format!("certs.{name}.crt"))?,
                &field(&format!("certs.{name}.key"))?,
            )
            .ok_or(format!("certs.{name} is not a certificate with its key"))
        };
        Ok(Self {
            cluster_id: field("cluster.id")?,
            cluster_secret: field("cluster.secret")?,
            bootstrap_token: field("secrets.bootstraptoken")?,
            encryption: encryption_keys(&find)?,
            machine_token: field("trustdinfo.token")?,
            etcd: pair("etcd")?,
            kubernetes: pair("k8s")?,
            aggregator: pair("k8saggregator")?,
            service_account: Block::decode(&field("certs.k8sserviceaccount.key")?)
                .filter(Block::is_private_key)
                .ok_or("certs.k8sserviceaccount.key is not a private key")?,
            os: pair("os")?,
            ciphertext: None,
        })
    }

    /// What a copy of them holds: the sops file that they came from, if there was one.
    pub fn stored_text(&self) -> String {
        self.ciphertext.clone().unwrap_or_else(|| self.to_yaml())
    }

    /// The text of a `secrets.yaml`, in the clear.
    pub fn to_yaml(&self) -> String {
        let mut secrets = map! { "bootstraptoken" => &*self.bootstrap_token };
        for encryption in &self.encryption {
            secrets.set(&encryption.field.to_lowercase(), &*encryption.key);
        }
        yaml::write(&[map! {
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
        }])
    }

    /// Tells a copy of these secrets from one of others, or in another form, and gives nothing of them away.
    pub fn digest(&self) -> String {
        milner_model::names::digest(&self.stored_text())
    }

    /// The digest that they have in the clear, which stays when they are encrypted.
    pub fn plain_digest(&self) -> String {
        milner_model::names::digest(&self.to_yaml())
    }
}

fn encryption_keys(find: impl Fn(&str) -> Option<String>) -> Result<Vec<Encryption>, String> {
    let mut encryption = Vec::new();
    for field in [SECRETBOX, AES_CBC] {
        if let Some(key) = find(&format!("secrets.{}", field.to_lowercase())) {
            encryption.push(Encryption { field, key });
        }
    }
    if encryption.is_empty() {
        return Err("it lacks secrets.secretboxencryptionsecret".into());
    }
    Ok(encryption)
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
        token.extend(
            random()?
                .iter()
                .filter_map(|byte| char::from_digit(u32::from(byte & 63), 36)),
        );
    }
    token.truncate(22);
    token.insert(6, '.');
    Ok(token)
}
