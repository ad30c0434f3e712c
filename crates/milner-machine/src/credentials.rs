//! The administrator's talosconfig and kubeconfig, built offline from the secrets.

use std::{fs, slice};

use milner_core::{Document, Endpoint, Error, Result};
use time::Duration;

use crate::pki::Pair;
use crate::yaml::{self, Yaml, map};
use crate::{Secrets, folder};

pub const TALOSCONFIG_FILE: &str = "talosconfig";
pub const KUBECONFIG_FILE: &str = "kubeconfig";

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

/// Whether the secrets folder's talosconfig has the right endpoints and CA, and months to live.
pub fn talosconfig_is_current(doc: &Document, secrets: &Secrets) -> bool {
    let check = |file: Yaml| {
        let context = file.get("contexts")?.get(&doc.cluster.name)?;
        Some(
            context.get("endpoints")?.same(&endpoints(doc).into())
                && context.text_at("ca")? == secrets.os.certificate.encoded()
                && lasts(&secrets.os, context.text_at("crt")?, context.text_at("key")?),
        )
    };
    stored(doc, TALOSCONFIG_FILE).and_then(check).unwrap_or(false)
}

/// Whether the secrets folder's kubeconfig has the right server and CA, and months to live.
pub fn kubeconfig_is_current(doc: &Document, server: &Endpoint, secrets: &Secrets) -> bool {
    let check = |file: Yaml| {
        let named = |list, name: &str| file.get(list)?.items().iter().find(|item| item.text_at("name") == Some(name));
        let cluster = named("clusters", &doc.cluster.name)?.get("cluster")?;
        let user = named("users", &admin(doc))?.get("user")?;
        let (certificate, key) = (user.text_at("client-certificate-data")?, user.text_at("client-key-data")?);
        Some(
            cluster.text_at("server")? == server.to_string()
                && cluster.text_at("certificate-authority-data")? == secrets.kubernetes.certificate.encoded()
                && lasts(&secrets.kubernetes, certificate, key),
        )
    };
    stored(doc, KUBECONFIG_FILE).and_then(check).unwrap_or(false)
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
    let stale = !kubeconfig_is_current(doc, server, secrets);
    if stale {
        store(doc, KUBECONFIG_FILE, &kubeconfig(doc, server, secrets)?)?;
    }
    Ok(stale)
}

fn lasts(authority: &Pair, certificate: &str, key: &str) -> bool {
    Pair::decode(certificate, key).is_some_and(|client| authority.vouches_for(&client, RENEW_WITHIN))
}

fn stored(doc: &Document, name: &str) -> Option<Yaml> {
    yaml::read(&fs::read_to_string(doc.cluster.secrets_dir.join(name)).ok()?).ok()?.pop()
}

fn store(doc: &Document, name: &str, text: &str) -> Result<()> {
    let dir = &doc.cluster.secrets_dir;
    folder::replace(dir, name, text).map_err(|error| Error::io("write", &dir.join(name), error))
}
