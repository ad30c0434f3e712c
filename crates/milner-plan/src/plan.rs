//! The entry point: which part of the planner answers which request.

use milner_model::{Plan, Request, Result, Scope};

pub use crate::converge::settings_for;
pub use crate::nodes::no_control_plane;
pub use crate::op::Draft;
use crate::{converge, down, op, seen, stop, teardown};

/// The plan for a request.
///
/// The status must hold the host. `Down` needs the cluster too, and the requests that converge
/// also need the configs, rendered with [`settings_for`] the request.
pub fn plan(scope: Scope, request: &Request) -> Result<Plan> {
    let draft = draft(scope, request)?;
    Ok(Plan {
        changes: op::changes(&draft.planned).cloned().collect(),
        steps: draft.steps,
        notes: draft.notes,
        unmet: draft.unmet,
    })
}

/// The same, with the operation behind each change.
pub fn draft(scope: Scope, request: &Request) -> Result<Draft> {
    let host = seen::host(scope)?;
    let planned = match request {
        Request::Up | Request::Reboot | Request::Replace | Request::Rebuild => {
            return converge::draft(scope, host, request);
        }
        Request::Down => return down::draft(scope, host),
        Request::Stop { force } => {
            if !force && let Some(cluster) = scope.status.cluster.as_ref().present() {
                stop::check_learners(scope, cluster)?;
            }
            stop::nodes(scope, host, *force)
        }
        Request::DeleteVolume(name) => vec![teardown::volume(host, name)?],
        Request::ForgetDrive => teardown::missing_drives(host),
    };
    Ok(Draft {
        planned,
        ..Draft::default()
    })
}
