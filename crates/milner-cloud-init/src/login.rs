//! What `ssh` needs in order to log in to a VM.

use std::path::PathBuf;

use milner_files::private;
use milner_model::{Error, Node, Result, Scope};

/// All of its options but the user and the address.
pub fn options(scope: Scope, vm: &Node) -> Result<Vec<String>> {
    // ssh splits this value at spaces, and expands a `%` in both.
    let quoted = |path: &PathBuf| format!("\"{}\"", path.display()).replace('%', "%%");
    let mut options = vec![
        format!("UserKnownHostsFile={}", quoted(&known_hosts(scope, vm)?)),
        "StrictHostKeyChecking=accept-new".into(),
    ];
    for identity in vm.cloud_init().iter().flat_map(|it| &it.identities) {
        options.push(format!("IdentityFile={}", quoted(identity)));
    }
    if let Some(command) = milner_shell::proxy_command(scope.home_of(&vm.name)) {
        options.push(format!("ProxyCommand={command}"));
    }
    Ok(options
        .into_iter()
        .flat_map(|option| ["-o".into(), option])
        .collect())
}

/// The VM's own file of host keys. It is emptied once the VM has another system disk, and only then.
pub fn known_hosts(scope: Scope, vm: &Node) -> Result<PathBuf> {
    let file = scope
        .spec
        .cluster
        .secrets_dir
        .join("known_hosts")
        .join(&vm.name);
    let installed = scope
        .seen_home_of(&vm.name)
        .and_then(|host| host.installed(&vm.name));
    let heading = match installed.and_then(|it| it.seeded) {
        Some(seeded) => format!(
            "# milner v1: the disk of {}\n",
            serde_json::json!(seeded.at)
        ),
        None => String::new(),
    };
    if !milner_files::read_text(&file).is_ok_and(|text| text.starts_with(&heading)) {
        private::replace(&file, heading).map_err(|cause| Error::io("write", &file, cause))?;
    }
    Ok(file)
}
