//! Applies one patch the way `talosctl machineconfig patch` does.

mod json6902;
mod lines;
mod merge;
mod newer;

use milner_core::names::nearest;

use crate::config::DocumentId;
use crate::yaml::{self, Yaml};
pub(crate) use lines::{line_that_sets, names_label};

/// Why a patch cannot be applied. It names fields, never their values.
pub(crate) struct Failure {
    pub why: String,
    pub line: Option<usize>,
}

/// What is wrong in one document of a patch, and at which field.
struct Fault {
    why: String,
    path: Vec<String>,
}

impl Fault {
    fn at(path: &[String], why: impl Into<String>) -> Self {
        Self { why: why.into(), path: path.to_vec() }
    }
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::at(&[], why)
    }
}

type Outcome<T = ()> = Result<T, Fault>;

/// The fields of the main document's top two levels, where most misplaced keys end up.
const FIELDS: &[(&str, &str)] = &[
    ("", "version debug persist machine cluster"),
    (
        "machine",
        "type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install files env time \
         sysctls sysfs registries systemDiskEncryption features udev logging kernel seccompProfiles \
         baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints",
    ),
    (
        "cluster",
        "id secret controlPlane clusterName network token aescbcEncryptionSecret secretboxEncryptionSecret \
         ca acceptedCAs aggregatorCA serviceAccount apiServer controllerManager proxy scheduler discovery \
         etcd coreDNS externalCloudProvider extraManifests extraManifestHeaders inlineManifests \
         adminKubeconfig allowSchedulingOnMasters allowSchedulingOnControlPlanes",
    ),
];

pub(crate) fn apply(documents: &mut Vec<Yaml>, text: &str) -> Result<(), Failure> {
    let patches = yaml::read(text)
        .map_err(|error| Failure { why: format!("it has {}", error.problem), line: Some(error.line) })?;
    let mut seen = Vec::new();
    for (index, patch) in patches.into_iter().enumerate() {
        let outcome = match patch {
            Yaml::List(operations) => json6902::apply(documents, &operations),
            patch => strategic(documents, patch, &mut seen),
        };
        outcome.map_err(|Fault { why, path }| Failure { why, line: lines::line_of(text, index, &path) })?;
    }
    Ok(())
}

fn strategic(documents: &mut Vec<Yaml>, patch: Yaml, seen: &mut Vec<DocumentId>) -> Outcome {
    check_fields(&patch)?;
    let id = DocumentId::of(&patch)?;
    let mut merged = false;
    for patch in newer::fold(documents, patch)? {
        merged |= merge::apply(documents, patch)?;
    }
    if merged && seen.contains(&id) {
        return Err(format!("it holds {id} twice; put each in a patch of its own").into());
    }
    seen.extend(merged.then_some(id));
    Ok(())
}

fn check_fields(document: &Yaml) -> Outcome {
    if DocumentId::of(document)? != DocumentId::Main {
        return Ok(());
    }
    for (section, known) in FIELDS {
        let value = if section.is_empty() { Some(document) } else { document.get(section) };
        let (place, mut path) =
            if section.is_empty() { ("the top level", vec![]) } else { (*section, vec![(*section).to_owned()]) };
        if value.is_some_and(|value| !matches!(value, Yaml::Map(_) | Yaml::Null)) {
            return Err(Fault::at(&path, format!("its {place} is not a map of fields")));
        }
        let mut keys = value.map_or(&[][..], Yaml::entries).iter().map(|(key, _)| key);
        if let Some(key) = keys.find(|key| *key != "$patch" && !known.split(' ').any(|field| field == *key)) {
            path.push(key.clone());
            // A stray line can turn a secret into a key.
            let is_a_name = key.len() <= 32 && key.chars().all(char::is_alphabetic);
            let why = match nearest(key, known.split(' ')).filter(|_| is_a_name) {
                Some(field) => format!("Talos has no field `{key}` in {place}; the nearest is `{field}`"),
                None => format!("Talos has no field of that name in {place}"),
            };
            return Err(Fault::at(&path, why));
        }
    }
    Ok(())
}
