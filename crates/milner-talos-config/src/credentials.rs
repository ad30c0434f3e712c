//! The administrator's talosconfig and kubeconfig, built offline from the secrets.

mod merge;

use std::net::Ipv4Addr;

pub use merge::{Client, Merged};
use milner_model::{Endpoint, Error, Result, Spec};
use time::{Duration, OffsetDateTime};

use crate::Secrets;
use crate::pki::Pair;
use crate::yaml::{self, Yaml, map};

pub const TALOSCONFIG_FILE: &str = "talosconfig";
pub const KUBECONFIG_FILE: &str = "kubeconfig";
/// Names kubeconfig's server, for when that file is lost while the cluster is down. The name holds the format's version.
const SERVER_FILE: &str = ".server.v1";

/// A file is renewed once its certificate has less than this to live.
const RENEW_WITHIN: Duration = Duration::days(90);

/// The VIP follows etcd's health, so it would vanish just when Talos's API is needed most.
fn endpoints(spec: &Spec) -> Vec<String> {
    spec.control_planes()
        .map(|node| node.ip.to_string())
        .collect()
}

/// The name of a kubeconfig's user, and of its context.
fn admin(cluster: &str) -> String {
    format!("admin@{cluster}")
}

/// A talosconfig with a new certificate.
pub fn talosconfig(spec: &Spec, secrets: &Secrets) -> Result<String> {
    talosconfig_through(spec, endpoints(spec), secrets)
}

/// The same, for the host's address on which the APIs are published.
pub fn remote_talosconfig(spec: &Spec, host: Ipv4Addr, secrets: &Secrets) -> Result<String> {
    talosconfig_through(spec, vec![host.to_string()], secrets)
}

fn talosconfig_through(spec: &Spec, dialled: Vec<String>, secrets: &Secrets) -> Result<String> {
    let identity = secrets.talos_admin()?;
    let name = spec.cluster.name.as_str();
    Ok(yaml::write(&[map! {
        "context" => name,
        "contexts" => map! { name => map! {
            "endpoints" => dialled,
            // `talosctl health` takes exactly one node.
            "nodes" => endpoints(spec).into_iter().take(1).collect::<Vec<_>>(),
            "ca" => identity.authority.encoded(),
            "crt" => identity.certificate_data(),
            "key" => identity.key_data(),
        }},
    }]))
}

/// A kubeconfig for `server`, with a new certificate.
pub fn kubeconfig(spec: &Spec, server: &Endpoint, secrets: &Secrets) -> Result<String> {
    kubeconfig_of(spec, map! { "server" => server.to_string() }, secrets)
}

/// The same, for the host's address on which the APIs are published.
pub fn remote_kubeconfig(spec: &Spec, host: Ipv4Addr, secrets: &Secrets) -> Result<String> {
    // Every API server's certificate has this name, so none has to restart for a new one.
    let cluster =
        map! { "server" => Endpoint::at(host).to_string(), "tls-server-name" => "kubernetes" };
    kubeconfig_of(spec, cluster, secrets)
}

fn kubeconfig_of(spec: &Spec, mut cluster: Yaml, secrets: &Secrets) -> Result<String> {
    let identity = secrets.kubernetes_admin()?;
    cluster.set("certificate-authority-data", identity.authority.encoded());
    let name = spec.cluster.name.as_str();
    let admin = &*admin(name);
    Ok(yaml::write(&[map! {
        "apiVersion" => "v1",
        "kind" => "Config",
        "clusters" => vec![map! {
            "name" => name,
            "cluster" => cluster,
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
    }]))
}

/// What a file in the secrets folder says of this cluster.
struct Stored {
    /// A talosconfig's endpoints, or a kubeconfig's server.
    address: Yaml,
    authority: String,
    client: Pair,
}

impl Stored {
    fn talosconfig(spec: &Spec) -> Option<Self> {
        let file = stored(spec, TALOSCONFIG_FILE)?;
        let context = file.get("contexts")?.get(&spec.cluster.name)?;
        Some(Self {
            address: context.get("endpoints")?.clone(),
            authority: context.text_at("ca")?.to_owned(),
            client: Pair::decode(context.text_at("crt")?, context.text_at("key")?)?,
        })
    }

    fn kubeconfig(spec: &Spec) -> Option<Self> {
        let file = stored(spec, KUBECONFIG_FILE)?;
        let cluster = named(&file, "clusters", &spec.cluster.name)?.get("cluster")?;
        let user = named(&file, "users", &admin(&spec.cluster.name))?.get("user")?;
        Some(Self {
            address: cluster.get("server")?.clone(),
            authority: cluster.text_at("certificate-authority-data")?.to_owned(),
            client: Pair::decode(
                user.text_at("client-certificate-data")?,
                user.text_at("client-key-data")?,
            )?,
        })
    }

    fn lasts(&self, authority: &Pair) -> bool {
        self.authority == authority.certificate.encoded()
            && authority.vouches_for(&self.client, RENEW_WITHIN)
    }
}

/// The entry of this name in one of a kubeconfig's lists.
fn named<'a>(file: &'a Yaml, list: &str, name: &str) -> Option<&'a Yaml> {
    file.items_at(list)
        .iter()
        .find(|item| item.text_at("name") == Some(name))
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
pub fn expiries(spec: &Spec, secrets: &Secrets) -> Vec<Expiry> {
    let talosconfig = Stored::talosconfig(spec).map(|file| file.client);
    let kubeconfig = Stored::kubeconfig(spec).map(|file| file.client);
    let mut expiries = Vec::new();
    for (name, is_authority, pair) in [
        (TALOSCONFIG_FILE, false, talosconfig.as_ref()),
        (KUBECONFIG_FILE, false, kubeconfig.as_ref()),
        ("the Talos CA", true, Some(&secrets.os)),
        ("the Kubernetes CA", true, Some(&secrets.kubernetes)),
        ("the etcd CA", true, Some(&secrets.etcd)),
        ("the aggregator CA", true, Some(&secrets.aggregator)),
    ] {
        if let Some(pair) = pair
            && let Some(not_after) = pair.certificate.not_after()
        {
            expiries.push(Expiry {
                name: name.to_owned(),
                is_authority,
                not_after,
            });
        }
    }
    expiries
}

/// Whether the secrets folder's talosconfig has the right CA, and months to live.
pub fn talosconfig_lasts(spec: &Spec, secrets: &Secrets) -> bool {
    Stored::talosconfig(spec).is_some_and(|file| file.lasts(&secrets.os))
}

/// The same, and the right endpoints.
pub fn talosconfig_is_current(spec: &Spec, secrets: &Secrets) -> bool {
    Stored::talosconfig(spec)
        .is_some_and(|file| file.address.same(&endpoints(spec).into()) && file.lasts(&secrets.os))
}

/// Whether the secrets folder's kubeconfig has the right server and CA, and months to live.
pub fn kubeconfig_is_current(spec: &Spec, server: &Endpoint, secrets: &Secrets) -> bool {
    Stored::kubeconfig(spec).is_some_and(|file| {
        file.address.text() == Some(&server.to_string()) && file.lasts(&secrets.kubernetes)
    })
}

/// The server that this cluster's kubeconfig last had, even if that file has expired or is gone.
pub fn last_server(spec: &Spec, secrets: &Secrets) -> Option<Endpoint> {
    if let Some(file) = Stored::kubeconfig(spec)
        && file.authority == secrets.kubernetes.certificate.encoded()
        && let Ok(server) = file.address.text().unwrap_or_default().parse()
    {
        return Some(server);
    }
    noted_server(spec)
}

fn noted_server(spec: &Spec) -> Option<Endpoint> {
    read(spec, SERVER_FILE)?.trim().parse().ok()
}

/// Writes the secrets folder's talosconfig unless it is current. Says whether it did.
pub fn write_talosconfig(spec: &Spec, secrets: &Secrets) -> Result<bool> {
    let stale = !talosconfig_is_current(spec, secrets);
    if stale {
        store(spec, TALOSCONFIG_FILE, &talosconfig(spec, secrets)?)?;
    }
    Ok(stale)
}

/// Writes the secrets folder's kubeconfig unless it is current. Says whether it did.
pub fn write_kubeconfig(spec: &Spec, server: &Endpoint, secrets: &Secrets) -> Result<bool> {
    if noted_server(spec).as_ref() != Some(server) {
        store(spec, SERVER_FILE, &format!("{server}\n"))?;
    }
    let stale = !kubeconfig_is_current(spec, server, secrets);
    if stale {
        store(spec, KUBECONFIG_FILE, &kubeconfig(spec, server, secrets)?)?;
    }
    Ok(stale)
}

fn stored(spec: &Spec, name: &str) -> Option<Yaml> {
    yaml::read(&read(spec, name)?).ok()?.pop()
}

fn read(spec: &Spec, name: &str) -> Option<String> {
    milner_files::read_text(&spec.cluster.secrets_dir.join(name)).ok()
}

fn store(spec: &Spec, name: &str, text: &str) -> Result<()> {
    let path = spec.cluster.secrets_dir.join(name);
    milner_files::private::replace(&path, text).map_err(|error| Error::io("write", &path, error))
}
