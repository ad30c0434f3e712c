//! Whether the secrets and the disks that they belong to could each be lost without the other.

use milner_machine::{SECRETS_FILE, Secrets};
use milner_plan::{pools, safekeeping};

use crate::{Blind, Checked, Code, Subject};

pub(crate) fn check(subject: &Subject) -> Checked {
    let (doc, host) = (subject.doc, &subject.sight()?.host);
    let secrets = Secrets::load(&doc.cluster.secrets_dir).map_err(|error| Blind::new(error.message, error.hint))?;
    let (file, root) = (doc.cluster.secrets_dir.join(SECRETS_FILE), doc.host.data_root.display());
    let finding = match secrets {
        Some(secrets) if safekeeping::missing_copy(doc, host, &secrets.to_yaml()).is_some() => {
            let message =
                format!("{root} has no copy of {}, so a reinstalled host would lose the cluster", file.display());
            Some(Code::SecretsNotKept.warning(message, "`just up` makes the copy"))
        }
        None if safekeeping::whole_copy(host).is_some() || pools::hides_files(doc, host) => {
            let message = format!("{} is missing, and {root} holds files of this cluster", file.display());
            Some(Code::SecretsMissing.warning(message, "`just up` takes the secrets from the copy beside the disks"))
        }
        _ => None,
    };
    Ok(Vec::from_iter(finding))
}
