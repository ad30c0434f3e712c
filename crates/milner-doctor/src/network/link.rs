//! The link between the hosts: whether it may run, and what gets across.

use milner_model::Finding;
use milner_plan::link;

use crate::context::{Checked, Context, Purpose};

pub(crate) fn check(context: &Context) -> Checked {
    // A plan refuses the same, and `milner-net apply` tries the link.
    if !context.scope.spec.has_several_hosts() || context.purpose == Purpose::Preflight {
        return Ok(Vec::new());
    }
    let seen = context.observation()?;
    let faults = match link::wanted(context.scope, seen.host) {
        Ok(_) => seen.libvirt.try_link(context.scope, seen.host)?,
        Err(refusal) => vec![refusal],
    };
    Ok(faults.into_iter().map(Finding::from).collect())
}
