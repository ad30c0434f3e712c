//! The fields of the main document's top two levels, where most misplaced keys end up.

use milner_model::names::nearest;

use super::fault::{Fault, Outcome};
use crate::config::DocumentId;
use crate::fields::below;
use crate::yaml::Yaml;

const TOP_LEVEL: &str = "version debug persist machine cluster";
const MACHINE: &str = "type token ca acceptedCAs certSANs controlPlane kubelet pods network disks install files env time \
    sysctls sysfs registries systemDiskEncryption features udev logging kernel seccompProfiles \
    baseRuntimeSpecOverrides nodeLabels nodeAnnotations nodeTaints";
const CLUSTER: &str = "id secret controlPlane clusterName network token aescbcEncryptionSecret secretboxEncryptionSecret \
    ca acceptedCAs aggregatorCA serviceAccount apiServer controllerManager proxy scheduler discovery \
    etcd coreDNS externalCloudProvider extraManifests extraManifestHeaders inlineManifests \
    adminKubeconfig allowSchedulingOnMasters allowSchedulingOnControlPlanes";

pub(super) fn check_fields(document: &Yaml) -> Outcome {
    if DocumentId::of(document)? != DocumentId::Main {
        return Ok(());
    }
    check_section(document, &[], TOP_LEVEL)?;
    for (name, known) in [("machine", MACHINE), ("cluster", CLUSTER)] {
        if let Some(section) = document.get(name) {
            check_section(section, &[name.to_owned()], known)?;
        }
    }
    Ok(())
}

fn check_section(section: &Yaml, path: &[String], known: &str) -> Outcome {
    let place = path.first().map_or("the top level", String::as_str);
    if !matches!(section, Yaml::Map(_) | Yaml::Null) {
        return Err(Fault::at(
            path,
            format!("its {place} is not a map of fields"),
        ));
    }
    for (key, _) in section.entries() {
        if key == "$patch" || known.split(' ').any(|field| field == key) {
            continue;
        }
        // A stray line can turn a secret into a key.
        let is_a_name = key.len() <= 32 && key.chars().all(char::is_alphabetic);
        let why = match nearest(key, known.split(' ')) {
            Some(field) if is_a_name => {
                format!("Talos has no field `{key}` in {place}; the nearest is `{field}`")
            }
            _ => format!("Talos has no field of that name in {place}"),
        };
        return Err(Fault::at(&below(path, key), why));
    }
    Ok(())
}
