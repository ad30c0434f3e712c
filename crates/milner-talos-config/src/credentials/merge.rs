//! Adds the cluster to a kubeconfig or talosconfig of the user's, and leaves the rest of it as it is.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_model::{Code, Error, Result, Spec};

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
    pub fn merge(self, spec: &Spec, secrets: &Secrets, paths: &[PathBuf]) -> Result<Merged> {
        let unreadable = || {
            Error::io(
                "read",
                &spec.cluster.secrets_dir.join(self.file_name()),
                "it has just changed",
            )
        };
        let ours = stored(spec, self.file_name()).ok_or_else(unreadable)?;
        let mut theirs = Vec::new();
        for path in paths {
            theirs.push(self.read(path)?);
        }
        let name = self.free_name(&theirs, &spec.cluster.name, secrets);
        let (context, current_key) = match self {
            Self::Kubectl => (admin(&name), "current-context"),
            Self::Talosctl => (name.clone(), "context"),
        };

        let holder = theirs
            .iter()
            .position(|file| named(file, "contexts", &context).is_some());
        let first_present = paths.iter().position(|path| path.exists());
        let index = holder.or(first_present).unwrap_or(0);
        let (path, before) = paths
            .get(index)
            .zip(theirs.get(index))
            .ok_or_else(unreadable)?;

        let mut after = before.clone();
        let added = match self {
            Self::Kubectl => add_to_kubeconfig(&mut after, &ours, spec, &name),
            Self::Talosctl => add_to_talosconfig(&mut after, &ours, spec, &name),
        };
        added.ok_or_else(unreadable)?;
        if theirs
            .iter()
            .all(|file| file.text_at(current_key).is_none())
        {
            after.set(current_key, context.as_str());
        }
        Ok(Merged {
            file: path.clone(),
            context,
            text: (!after.same(before)).then(|| yaml::write(&[after])),
        })
    }

    fn free_name(self, files: &[Yaml], cluster: &str, secrets: &Secrets) -> String {
        let mut name = cluster.to_owned();
        let mut number = 0;
        while files
            .iter()
            .any(|file| !self.is_free_or_ours(file, &name, secrets))
        {
            number += 1;
            name = format!("{cluster}-{number}");
        }
        name
    }

    /// A file that is missing or empty reads as an empty config.
    fn read(self, path: &Path) -> Result<Yaml> {
        let refuse = |why: &str| {
            let message = format!(
                "cannot use {} as a {}: {why}",
                path.display(),
                self.file_name()
            );
            let hint = format!(
                "correct it, or name another file with --{}; nothing was merged",
                self.file_name()
            );
            Error::input(Code::BadClientConfig, message, hint)
        };
        let text = match milner_files::read_text(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.map_err(|error| refuse(&error.to_string()))?,
        };
        let mut documents =
            yaml::read(&text).map_err(|error| refuse(&format!("it has {error}")))?;
        let file = documents.pop().unwrap_or_else(|| map! {});
        if !documents.is_empty() || !matches!(file, Yaml::Map(_)) {
            return Err(refuse("it is not one map of fields"));
        }
        for key in ["contexts", "clusters", "users"] {
            match (self, file.get(key).unwrap_or(&Yaml::Null)) {
                (_, Yaml::Null)
                | (Self::Kubectl, Yaml::List(_))
                | (Self::Talosctl, Yaml::Map(_)) => {}
                _ => return Err(refuse(&format!("its `{key}` has the wrong form"))),
            }
        }
        Ok(file)
    }

    fn is_free_or_ours(self, file: &Yaml, name: &str, secrets: &Secrets) -> bool {
        if self == Self::Talosctl {
            let context = file.get("contexts").and_then(|all| all.get(name));
            return is_free_or_signed(context, "ca", &secrets.os);
        }
        let admin = admin(name);
        if let Some(context) = named(file, "contexts", &admin)
            && (context.text_at("context.cluster") != Some(name)
                || context.text_at("context.user") != Some(&admin))
        {
            return false;
        }
        let cluster = named(file, "clusters", name);
        let user = named(file, "users", &admin);
        is_free_or_signed(
            cluster,
            "cluster.certificate-authority-data",
            &secrets.kubernetes,
        ) && is_free_or_signed(user, "user.client-certificate-data", &secrets.kubernetes)
    }
}

/// Whether there is no such entry, or the authority signed its certificate. An authority signs itself too.
fn is_free_or_signed(entry: Option<&Yaml>, field: &str, authority: &Pair) -> bool {
    let Some(entry) = entry else {
        return true;
    };
    let certificate = entry.text_at(field).and_then(Block::decode);
    certificate.is_some_and(|certificate| authority.signed(&certificate))
}

fn add_to_kubeconfig(file: &mut Yaml, ours: &Yaml, spec: &Spec, name: &str) -> Option<()> {
    for (key, value) in [("apiVersion", "v1"), ("kind", "Config")] {
        if file.text_at(key).is_none() {
            file.set(key, value);
        }
    }
    let cluster = named(ours, "clusters", &spec.cluster.name)?.get("cluster")?;
    let user = named(ours, "users", &admin(&spec.cluster.name))?.get("user")?;
    let admin = &*admin(name);
    set_entry(file, "cluster", name, cluster)?;
    set_entry(file, "user", admin, user)?;
    set_entry(
        file,
        "context",
        admin,
        &map! { "cluster" => name, "user" => admin },
    )
}

/// Adds or updates a cluster, a user or a context of a kubeconfig.
fn set_entry(file: &mut Yaml, kind: &str, name: &str, fields: &Yaml) -> Option<()> {
    let list = format!("{kind}s");
    let mut items = file.items_at(&list).to_vec();
    match items
        .iter_mut()
        .find(|item| item.text_at("name") == Some(name))
    {
        Some(item) => update(item.get_mut(kind)?, fields),
        None => items.push(map! { "name" => name, kind => fields.clone() }),
    }
    file.set(&list, items);
    Some(())
}

fn add_to_talosconfig(file: &mut Yaml, ours: &Yaml, spec: &Spec, name: &str) -> Option<()> {
    let mut fields = ours.get("contexts")?.get(&spec.cluster.name)?.clone();
    let mut contexts = Yaml::Map(file.entries_at("contexts").to_vec());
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
    for (key, value) in fields.entries() {
        entry.set(key, value.clone());
    }
}
