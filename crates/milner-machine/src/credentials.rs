//! The administrator's talosconfig and kubeconfig, built offline from the secrets.

mod merge;

use std::{fs, slice};

pub use merge::{Client, Merged};
use milner_core::{Document, Endpoint, Error, Result};
use time::{Duration, OffsetDateTime};

use crate::pki::{Block, Pair};
use crate::yaml::{self, Yaml, map};
use crate::{Secrets, folder};

pub const TALOSCONFIG_FILE: &str = "talosconfig";
pub const KUBECONFIG_FILE: &str = "kubeconfig";
/// Names kubeconfig's server, for when that file is lost while the cluster is down. The name holds the format's version.
const SERVER_FILE: &str = ".server.v1";

/// A file is renewed once its certificate has less than this to live.
const RENEW_WITHIN: Duration = Duration::days(90);

/// The VIP follows etcd's health, so it would vanish just when Talos's API is needed most.
fn endpoints(doc: &Document) -> Vec<String> {
    doc.control_planes().map(|node| node.ip.to_string()).collect()
}

fn admin(doc: &Document) -> String {
    format!("admin@{}", doc.cluster.name)
}

/// A talosconfig with a new certificate.
pub fn talosconfig(doc: &Document, secrets: &Secrets) -> Result<String> {
    let identity = secrets.talos_admin()?;
    let name = doc.cluster.name.as_str();
    Ok(yaml::write(slice::from_ref(&map! {
        "context" => name,
        "contexts" => map! { name => map! {
            "endpoints" => endpoints(doc),
            // `talosctl health` takes exactly one node.
            "nodes" => endpoints(doc).into_iter().take(1).collect::<Vec<_>>(),
            "ca" => identity.authority.encoded(),
            "crt" => identity.certificate_data(),
            "key" => identity.key_data(),
        }},
    })))
}

/// A kubeconfig for `server`, with a new certificate.
pub fn kubeconfig(doc: &Document, server: &Endpoint, secrets: &Secrets) -> Result<String> {
    let identity = secrets.kubernetes_admin()?;
    let (name, admin) = (doc.cluster.name.as_str(), &*admin(doc));
    Ok(yaml::write(slice::from_ref(&map! {
        "apiVersion" => "v1",
        "kind" => "Config",
        "clusters" => vec![map! {
            "name" => name,
            "cluster" => map! {
                "server" => server.to_string(),
                "certificate-authority-data" => identity.authority.encoded(),
            },
        }],
        "users" => vec![map! {
            "name" => admin,
            "user" => map! {
                "client-certificate-data" => identity.certificate_data(),
                "client-key-data" => identity.key_data(),
            },
        }],
        "contexts" => vec![map! {
            "name" => admin,
            "context" => map! { "cluster" => name, "namespace" => "default", "user" => admin },
        }],
        "current-context" => admin,
    })))
}

/// What a file in the secrets folder says of this cluster.
struct Stored {
    /// A talosconfig's endpoints, or a kubeconfig's server.
    address: Yaml,
    authority: String,
    client: Pair,
}

impl Stored {
    fn talosconfig(doc: &Document) -> Option<Self> {
        let file = stored(doc, TALOSCONFIG_FILE)?;
        let context = file.get("contexts")?.get(&doc.cluster.name)?;
        Some(Self {
            address: context.get("endpoints")?.clone(),
            authority: context.text_at("ca")?.to_owned(),
            client: Pair::decode(context.text_at("crt")?, context.text_at("key")?)?,
        })
    }

    fn kubeconfig(doc: &Document) -> Option<Self> {
        let file = stored(doc, KUBECONFIG_FILE)?;
        let cluster = named(&file, "clusters", &doc.cluster.name)?.get("cluster")?;
        let user = named(&file, "users", &admin(doc))?.get("user")?;
        Some(Self {
            address: cluster.get("server")?.clone(),
            authority: cluster.text_at("certificate-authority-data")?.to_owned(),
            client: Pair::decode(user.text_at("client-certificate-data")?, user.text_at("client-key-data")?)?,
        })
    }

    fn lasts(&self, authority: &Pair) -> bool {
        self.authority == authority.certificate.encoded() && authority.vouches_for(&self.client, RENEW_WITHIN)
    }
}

/// The entry of this name in one of a kubeconfig's lists.
fn named<'a>(file: &'a Yaml, list: &str, name: &str) -> Option<&'a Yaml> {
    file.get(list)?.items().iter().find(|item| item.text_at("name") == Some(name))
}

/// When a certificate ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expiry {
    /// Such as "talosconfig" or "the Kubernetes CA".
    pub name: String,
    pub is_authority: bool,
    pub not_after: OffsetDateTime,
}

/// The ends of the four authorities, and of the talosconfig and kubeconfig where those can be read.
pub fn expiries(doc: &Document, secrets: &Secrets) -> Vec<Expiry> {
    let expiry = |name: &str, is_authority, certificate: &Block| {
        Some(Expiry { name: name.to_owned(), is_authority, not_after: certificate.not_after()? })
    };
    let clients = [(TALOSCONFIG_FILE, Stored::talosconfig(doc)), (KUBECONFIG_FILE, Stored::kubeconfig(doc))];
    let authorities = [
        ("the Talos CA", &secrets.os),
        ("the Kubernetes CA", &secrets.kubernetes),
        ("the etcd CA", &secrets.etcd),
        ("the aggregator CA", &secrets.aggregator),
    ];
    let clients = clients.into_iter().filter_map(|(name, file)| expiry(name, false, &file?.client.certificate));
    clients.chain(authorities.into_iter().filter_map(|(name, pair)| expiry(name, true, &pair.certificate))).collect()
}

/// Whether the secrets folder's talosconfig has the right CA, and months to live.
pub fn talosconfig_lasts(doc: &Document, secrets: &Secrets) -> bool {
    Stored::talosconfig(doc).is_some_and(|file| file.lasts(&secrets.os))
}

/// The same, and the right endpoints.
pub fn talosconfig_is_current(doc: &Document, secrets: &Secrets) -> bool {
    Stored::talosconfig(doc).is_some_and(|file| file.address.same(&endpoints(doc).into()) && file.lasts(&secrets.os))
}

/// Whether the secrets folder's kubeconfig has the right server and CA, and months to live.
pub fn kubeconfig_is_current(doc: &Document, server: &Endpoint, secrets: &Secrets) -> bool {
    Stored::kubeconfig(doc)
        .is_some_and(|file| file.address.text() == Some(&server.to_string()) && file.lasts(&secrets.kubernetes))
}

/// The server that this cluster's kubeconfig last had, even if that file has expired or is gone.
pub fn last_server(doc: &Document, secrets: &Secrets) -> Option<Endpoint> {
    let kept = Stored::kubeconfig(doc).filter(|file| file.authority == secrets.kubernetes.certificate.encoded());
    kept.and_then(|file| file.address.text()?.parse().ok()).or_else(|| noted_server(doc))
}

fn noted_server(doc: &Document) -> Option<Endpoint> {
    fs::read_to_string(doc.cluster.secrets_dir.join(SERVER_FILE)).ok()?.trim().parse().ok()
}

/// Writes the secrets folder's talosconfig unless it is current. Says whether it did.
pub fn write_talosconfig(doc: &Document, secrets: &Secrets) -> Result<bool> {
    let stale = !talosconfig_is_current(doc, secrets);
    if stale {
        store(doc, TALOSCONFIG_FILE, &talosconfig(doc, secrets)?)?;
    }
    Ok(stale)
}

/// Writes the secrets folder's kubeconfig unless it is current. Says whether it did.
pub fn write_kubeconfig(doc: &Document, server: &Endpoint, secrets: &Secrets) -> Result<bool> {
    if noted_server(doc).as_ref() != Some(server) {
        store(doc, SERVER_FILE, &format!("{server}\n"))?;
    }
    let stale = !kubeconfig_is_current(doc, server, secrets);
    if stale {
        store(doc, KUBECONFIG_FILE, &kubeconfig(doc, server, secrets)?)?;
    }
    Ok(stale)
}

fn stored(doc: &Document, name: &str) -> Option<Yaml> {
    yaml::read(&fs::read_to_string(doc.cluster.secrets_dir.join(name)).ok()?).ok()?.pop()
}

fn store(doc: &Document, name: &str, text: &str) -> Result<()> {
    let dir = &doc.cluster.secrets_dir;
    folder::replace(dir, name, text).map_err(|error| Error::io("write", &dir.join(name), error))
}
