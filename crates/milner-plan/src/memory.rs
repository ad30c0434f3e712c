//! How much memory a plan promises, against what the host has.

use milner_core::{Document, Error, Result, Size};

use crate::Host;
use crate::host::Domain;

/// What the cluster's VMs are defined with, and what other VMs run with.
fn claim(host: &Host, domain: &Domain) -> u64 {
    let defined = domain.defined.as_ref().filter(|_| host.owns(&domain.owner));
    defined.or(domain.live.as_ref()).map_or(0, |hardware| hardware.memory.0)
}

fn sum(sizes: impl Iterator<Item = u64>) -> Size {
    Size(sizes.fold(0, u64::saturating_add))
}

/// The note on a plan that changes the total. `after` is the host without the nodes that the plan wipes.
pub(crate) fn check(doc: &Document, before: &Host, after: &Host) -> Result<Option<String>> {
    let Some(installed) = before.memory else {
        return Ok(None);
    };
    let now = sum(before.domains.iter().map(|domain| claim(before, domain)));
    let untouched = after.domains.iter().filter(|domain| doc.selected().all(|node| node.name != domain.name));
    let wanted = sum(untouched.map(|domain| claim(after, domain)).chain(doc.selected().map(|node| node.memory.0)));

    let others = after.domains.iter().any(|domain| !after.owns(&domain.owner) && domain.live.is_some());
    let whose = if others { "this cluster's VMs and the others that run" } else { "the VMs" };
    let total = format!("{whose} get {} of memory in all, and the host has {}", wanted.rounded(), installed.rounded());
    if wanted > now && wanted > installed && !doc.host.overcommit {
        let hint = "give the nodes less memory, or stop other VMs; `overcommit = true` under [host] allows it, \
                    at the risk that Linux kills a VM";
        return Err(Error::failed("no-memory", total, hint));
    }
    Ok((wanted != now).then_some(total))
}
