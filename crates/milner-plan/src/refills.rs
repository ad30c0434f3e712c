//! What bringing volumes back from a backup changes on the host.

use milner_model::backup::Refill;
use milner_model::record::{Class, File};
use milner_model::spec::Host;
use milner_model::{Action, Change, HostStatus, Impact, Resource, Scope};

use crate::roster;

/// One volume that is written.
pub struct Target {
    pub file: File,
    pub change: Change,
    /// The VM that has it open, and so must be off for the switch.
    pub open_in: Option<String>,
}

impl Target {
    /// Whether data goes for it.
    pub fn replaces(&self) -> bool {
        self.change.impact == Impact::Destroy
    }
}

/// Where a volume goes: to its node's host, or else to the one that has it.
pub fn host_for<'a>(scope: Scope<'a>, refill: &Refill) -> &'a Host {
    let name = refill.copy.file_name();
    if let Some(node) = scope.spec.node_with_volume(&name) {
        return scope.spec.host_of(node);
    }
    roster::home_of_volume(scope, &name)
        .filter(|host| !host.is_retired)
        .unwrap_or(&scope.spec.host)
}

/// `None` for a volume that is kept.
pub fn target(scope: Scope, host: &HostStatus, refill: &Refill) -> Option<Target> {
    let name = refill.copy.file_name();
    let present = host.find(Class::Persistent, &name);
    if present.is_some() && !refill.replaces {
        return None;
    }
    let at_home = File::new(Class::Persistent, &scope.volumes_dir(), &name);
    let file = present.clone().unwrap_or(at_home);
    // A guest goes on writing to a file that was deleted under it.
    let open_in = host.own_domains().find(|vm| vm.has_open(&file.path()));

    let from = format!("from the backup {}", refill.backup);
    let change = if present.is_some() || open_in.is_some() {
        Change::new(Action::Replace, Resource::Volume, file.label())
            .impact(Impact::Destroy)
            .note(format!("{from}; all that it holds now is lost"))
    } else {
        Change::new(Action::Restore, Resource::Volume, file.label()).note(from)
    };
    Some(Target {
        open_in: open_in.map(|vm| vm.name.clone()),
        file,
        change,
    })
}

/// What the user should know of a volume, beside its change.
pub fn note(scope: Scope, host: &HostStatus, refill: &Refill) -> Option<String> {
    let Refill { copy, backup, .. } = refill;
    let name = &copy.name;
    if target(scope, host, refill).is_none() {
        return Some(format!(
            "the volume {name} is kept as it is; `just restore-volume {name} {backup}` replaces it"
        ));
    }
    let owner = copy.owner.as_ref()?;
    let domain = host.own_domain(&owner.node)?;
    (domain.uuid != owner.uuid).then(|| {
        format!(
            "{} had another UUID then, so if {name} is encrypted with a `nodeID` key it will not open",
            owner.node
        )
    })
}
