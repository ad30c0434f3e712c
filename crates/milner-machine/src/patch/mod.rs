//! Applies one patch the way `talosctl machineconfig patch` does.

mod json6902;
mod merge;

use crate::config::DocumentId;
use crate::yaml::{self, Yaml};

/// The error completes "cannot apply the patch: ...". It names fields, never their values.
type Outcome<T = ()> = Result<T, String>;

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

pub(crate) fn apply(documents: &mut Vec<Yaml>, text: &str) -> Outcome {
    let patches = yaml::read(text).map_err(|error| format!("it has {error}"))?;
    if let [Yaml::List(operations)] = patches.as_slice() {
        json6902::apply(documents, operations)?;
        return documents.iter().try_for_each(check_fields);
    }
    patches.iter().try_for_each(check_fields)?;
    merge::apply(documents, patches)
}

fn check_fields(document: &Yaml) -> Outcome {
    if DocumentId::of(document)? != DocumentId::Main {
        return Ok(());
    }
    for (section, known) in FIELDS {
        let value = if section.is_empty() { Some(document) } else { document.get(section) };
        for (key, _) in value.map_or(&[][..], Yaml::entries) {
            if key != "$patch" && !known.split(' ').any(|field| field == key) {
                let place = if section.is_empty() { "the top level" } else { section };
                // A stray line can turn a secret into a key.
                let name = if key.len() <= 32 && key.chars().all(char::is_alphabetic) { key } else { "..." };
                return Err(format!("Talos has no field `{name}` in {place}"));
            }
        }
    }
    Ok(())
}
