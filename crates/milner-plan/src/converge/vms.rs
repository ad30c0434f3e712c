//! What a plan does and says about the nodes of `[vms]`, beyond what their host does for any node.

use milner_model::record::Class;
use milner_model::{Node, names};

use super::configure;
use super::situation::Situation;
use crate::files::cloud_images;
use crate::op::{Op, Planned};
use crate::rebuild::Reason;

pub fn requested(situation: &Situation) -> Vec<Planned> {
    let vms = situation.scope.selected_vms();
    vms.filter_map(|vm| configure::requested(situation, &vm.name))
        .collect()
}

/// Names of VMs, by their place among the steps.
#[derive(Default)]
pub struct Turns<'a> {
    /// They go before anything else, since another node may want their address or their memory.
    pub wiped: Vec<&'a str>,
    pub rebuilt: Vec<&'a str>,
    pub restarted: Vec<&'a str>,
    /// They are made, changed, started or awaited together.
    pub applied: Vec<&'a str>,
}

impl<'a> Turns<'a> {
    pub fn of(situation: &'a Situation, planned: &[Planned]) -> Self {
        let Situation { scope, wipes, .. } = situation;
        let mut turns = Self::default();
        let removals = wipes.removals.iter().filter(|name| scope.is_a_vm(name));
        turns.wiped.extend(removals.map(String::as_str));
        for Node { name, .. } in scope.selected_vms() {
            let own = Vec::from_iter(planned.iter().filter(|it| it.is_for(name)));
            match wipes.rebuilds.get(name) {
                Some(Reason::Network | Reason::System) => {
                    turns.wiped.push(name);
                    turns.applied.push(name);
                }
                Some(_) => turns.rebuilt.push(name),
                None if own
                    .iter()
                    .any(|it| matches!(it.op, Op::Restart | Op::Replace)) =>
                {
                    turns.restarted.push(name)
                }
                None if !own.is_empty() || !scope.status.answers_ssh(name) => {
                    turns.applied.push(name)
                }
                None => {}
            }
        }
        turns
    }
}

/// What the config says and no step brings about, since only a first boot would.
pub fn notes(situation: &Situation) -> Vec<String> {
    let mut notes = Vec::new();
    for (here, host) in situation.each_host() {
        for vm in here.selected_here() {
            let disk = host.find(Class::Disposable, &names::system_disk(&vm.name));
            let Some((system, disk)) = vm.cloud_init().zip(disk) else {
                continue;
            };
            let guest = here.status.guests.get(&vm.name);
            let mut keys = guest.map(|it| it.stale_keys.clone()).unwrap_or_default();
            if cloud_images::is_outdated(here, host, &disk, &system.image) {
                keys.insert(0, "image".into());
            }
            if !keys.is_empty() {
                let (name, keys) = (&vm.name, keys.join(", "));
                notes.push(format!("only a first boot applies the new {keys} of {name}; `just rebuild {name}` gives it one"));
            }
        }
    }
    notes
}
