//! How much memory a plan promises, against what the host has.

use milner_model::host::Domain;
use milner_model::{Code, Error, HostStatus, Result, Scope, Size};

/// What the cluster's VMs are defined with, and what other VMs run with.
fn claim(host: &HostStatus, domain: &Domain) -> u64 {
    let defined = domain.defined.as_ref().filter(|_| host.owns(&domain.owner));
    defined
        .or(domain.live.as_ref())
        .map_or(0, |hardware| hardware.memory.0)
}

/// The note on a plan that changes the total. `after` is the host without the nodes that the plan wipes.
pub fn check(scope: Scope, after: &HostStatus) -> Result<Option<String>> {
    let before = scope.status.host(&scope.host.name).unwrap_or(after);
    let Some(installed) = before.memory else {
        return Ok(None);
    };
    let mut now = 0_u64;
    for domain in &before.domains {
        now = now.saturating_add(claim(before, domain));
    }
    let mut wanted = 0_u64;
    for node in scope.selected_here() {
        wanted = wanted.saturating_add(node.memory.0);
    }
    let mut whose = "the VMs";
    for domain in &after.domains {
        if scope.selected_here().all(|node| node.name != domain.name) {
            wanted = wanted.saturating_add(claim(after, domain));
        }
        if !after.owns(&domain.owner) && domain.live.is_some() {
            whose = "this cluster's VMs and the others that run";
        }
    }

    let total = format!(
        "{whose} get {} of memory in all, and the host has {}",
        Size(wanted).rounded(),
        installed.rounded()
    );
    if wanted > now && wanted > installed.0 && !scope.host.overcommit {
        let hint = "give the nodes less memory, or stop other VMs; `overcommit = true` under [host] allows it, \
                    at the risk that Linux kills a VM";
        return Err(Error::failed(Code::NoMemory, total, hint));
    }
    Ok((wanted != now).then_some(total))
}
