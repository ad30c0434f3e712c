//! Whether the secrets and the disks that they belong to could each be lost without the other.

use milner_model::Code;
use milner_plan::{pools, safekeeping};
use milner_talos_config::{SECRETS_FILE, Secrets};

use crate::context::{Checked, Context};

pub(crate) fn check(context: &Context) -> Checked {
    let scope = context.scope;
    let host = context.host()?;
    let folder = &scope.spec.cluster.secrets_dir;
    let file = folder.join(SECRETS_FILE).display().to_string();
    let root = scope.host.data_root.display();
    let finding = match Secrets::load(folder)? {
        Some(secrets) if safekeeping::missing_copy(scope, host, &secrets.digest()).is_some() => {
            Code::SecretsNotKept.warning(
                format!(
                    "{root} has no copy of {file}, so a reinstalled host would lose the cluster"
                ),
                "`just up` makes the copy",
            )
        }
        None if safekeeping::whole_copy(host).is_some() || pools::hides_files(scope, host) => {
            Code::SecretsMissing.warning(
                format!("{file} is missing, and {root} holds files of this cluster"),
                "`just up` takes the secrets from the copy beside the disks",
            )
        }
        _ => return Ok(Vec::new()),
    };
    Ok(vec![finding])
}
