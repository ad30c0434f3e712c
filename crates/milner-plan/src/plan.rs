//! The entry point: which part of the planner answers which request.

use milner_model::{Plan, Request, Result, Role, Scope};

pub use crate::converge::settings_for;
pub use crate::nodes::no_control_plane;
pub use crate::op::Draft;
use crate::{converge, down, forget, op, seen, stop, teardown};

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
    seen::check_any_host(scope)?;
    let mut planned = Vec::new();
    match request {
        Request::Up | Request::Reboot | Request::Replace | Request::Rebuild => {
            return converge::draft(scope, request);
        }
        Request::Down => return down::draft(scope),
        Request::ForgetHost(name) => return forget::draft(scope, name),
        Request::Stop { force } => {
            if !force && let Some(cluster) = scope.status.cluster.as_ref().present() {
                stop::check_learners(scope, cluster)?;
            }
            for role in [Role::Worker, Role::ControlPlane] {
                for (here, host) in scope.each_host() {
                    planned.extend(stop::nodes(here, host, role, *force));
                }
            }
        }
        Request::DeleteVolume(name) => planned.push(teardown::find_volume(scope, name)?.1),
        Request::ForgetDrive => {
            for (here, host) in scope.each_host() {
                planned.extend(op::on_host(here, teardown::missing_drives(host)));
            }
        }
    }
    Ok(Draft {
        planned,
        ..Draft::default()
    })
}
