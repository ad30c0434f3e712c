//! Adds the cluster to a kubeconfig or talosconfig of the user's, and leaves the rest of it as it is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::slice;

use milner_core::{Document, Error, Result, files};

use super::{KUBECONFIG_FILE, TALOSCONFIG_FILE, admin, named, stored};
use crate::Secrets;
use crate::pki::{Block, Pair};
use crate::yaml::{self, Yaml, map};

/// Whose config it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Kubectl,
    Talosctl,
}

pub struct Merged {
    pub file: PathBuf,
    pub context: String,
    /// The file's new text; `None` if it needs no change.
    pub text: Option<String>,
}

impl Client {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Kubectl => KUBECONFIG_FILE,
            Self::Talosctl => TALOSCONFIG_FILE,
        }
    }

    /// Merges the secrets folder's file into one of `paths`, which the client reads as one config.
    ///
    /// A name that another cluster has there is left to it, and this one gets a number.
    pub fn merge(self, doc: &Document, secrets: &Secrets, paths: &[PathBuf]) -> Result<Merged> {
        let unreadable = || Error::io("read", &doc.cluster.secrets_dir.join(self.file_name()), "it has just changed");
        let ours = stored(doc, self.file_name()).ok_or_else(unreadable)?;
        let theirs: Vec<Yaml> = paths.iter().map(|path| self.read(path)).collect::<Result<_>>()?;

        let (mut name, mut number) = (doc.cluster.name.clone(), 0);
        while !theirs.iter().all(|file| self.is_free_or_ours(file, &name, secrets)) {
            number += 1;
            name = format!("{}-{number}", doc.cluster.name);
        }
        let (context, key) = match self {
            Self::Kubectl => (format!("admin@{name}"), "current-context"),
            Self::Talosctl => (name.clone(), "context"),
        };
        let holder = theirs.iter().position(|file| named(file, "contexts", &context).is_some());
        let index = holder.or_else(|| paths.iter().position(|path| path.exists())).unwrap_or(0);
        let (path, before) = paths.get(index).zip(theirs.get(index)).ok_or_else(unreadable)?;

        let mut after = before.clone();
        match self {
            Self::Kubectl => add_to_kubeconfig(&mut after, &ours, doc, &name),
            Self::Talosctl => add_to_talosconfig(&mut after, &ours, doc, &name),
        }
        .ok_or_else(unreadable)?;
        if theirs.iter().all(|file| file.text_at(key).is_none()) {
            after.set(key, context.as_str());
        }
        let text = (!after.same(before)).then(|| yaml::write(slice::from_ref(&after)));
        Ok(Merged { file: path.clone(), context, text })
    }

    /// A file that is missing or empty reads as an empty config.
    fn read(self, path: &Path) -> Result<Yaml> {
        let refuse = |why: &str| {
            let message = format!("cannot use {} as a {}: {why}", path.display(), self.file_name());
            let hint = format!("correct it, or name another file with --{}; nothing was merged", self.file_name());
            Error::input("bad-client-config", message, hint)
        };
        let text = match files::read_text(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| refuse(&error.to_string()))?,
        };
        let mut documents = yaml::read(&text).map_err(|error| refuse(&format!("it has {error}")))?;
        let file = documents.pop().unwrap_or_else(|| map! {});
        if !documents.is_empty() || !matches!(file, Yaml::Map(_)) {
            return Err(refuse("it is not one map of fields"));
        }
        let fits = |key: &&str| {
            matches!(
                (self, file.get(key)),
                (_, None | Some(Yaml::Null))
                    | (Self::Kubectl, Some(Yaml::List(_)))
                    | (Self::Talosctl, Some(Yaml::Map(_)))
            )
        };
        match ["contexts", "clusters", "users"].into_iter().find(|key| !fits(key)) {
            Some(key) => Err(refuse(&format!("its `{key}` has the wrong form"))),
            None => Ok(file),
        }
    }

    fn is_free_or_ours(self, file: &Yaml, name: &str, secrets: &Secrets) -> bool {
        // An authority signs itself too.
        let signed = |authority: &Pair, entry: Option<&Yaml>, field: &str| {
            entry.is_none_or(|it| it.text_at(field).and_then(Block::decode).is_some_and(|it| authority.signed(&it)))
        };
        let user = format!("admin@{name}");
        match self {
            Self::Talosctl => signed(&secrets.os, file.get("contexts").and_then(|all| all.get(name)), "ca"),
            Self::Kubectl => {
                signed(&secrets.kubernetes, named(file, "clusters", name), "cluster.certificate-authority-data")
                    && signed(&secrets.kubernetes, named(file, "users", &user), "user.client-certificate-data")
                    && named(file, "contexts", &user).is_none_or(|it| {
                        it.text_at("context.cluster") == Some(name) && it.text_at("context.user") == Some(&user)
                    })
            }
        }
    }
}

fn add_to_kubeconfig(file: &mut Yaml, ours: &Yaml, doc: &Document, name: &str) -> Option<()> {
    let user = &*format!("admin@{name}");
    for (key, value) in [("apiVersion", "v1"), ("kind", "Config")] {
        if file.text_at(key).is_none() {
            file.set(key, value);
        }
    }
    for (list, field, name, fields) in [
        ("clusters", "cluster", name, named(ours, "clusters", &doc.cluster.name)?.get("cluster")?),
        ("users", "user", user, named(ours, "users", &admin(doc))?.get("user")?),
        ("contexts", "context", user, &map! { "cluster" => name, "user" => user }),
    ] {
        let mut items = file.get(list).map(Yaml::items).unwrap_or_default().to_vec();
        match items.iter_mut().find(|item| item.text_at("name") == Some(name)) {
            Some(item) => update(item.get_mut(field)?, fields),
            None => items.push(map! { "name" => name, field => fields.clone() }),
        }
        file.set(list, items);
    }
    Some(())
}

fn add_to_talosconfig(file: &mut Yaml, ours: &Yaml, doc: &Document, name: &str) -> Option<()> {
    let mut fields = ours.get("contexts")?.get(&doc.cluster.name)?.clone();
    let mut contexts = Yaml::Map(file.get("contexts").map(Yaml::entries).unwrap_or_default().to_vec());
    match contexts.get_mut(name) {
        Some(context) => {
            // Which node to ask by default is the user's choice.
            if context.get("nodes").is_some() {
                fields.remove("nodes");
            }
            update(context, &fields);
        }
        None => contexts.set(name, fields),
    }
    file.set("contexts", contexts);
    Some(())
}

/// Fields that the user has added, such as a namespace, stay.
fn update(entry: &mut Yaml, fields: &Yaml) {
    fields.entries().iter().for_each(|(key, value)| entry.set(key, value.clone()));
}
