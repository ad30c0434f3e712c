//! The VMs that have no node's name and stand in an adoption's way, each with the commands that get it out.

use milner_model::host::{Domain, HostStatus};
use milner_model::names::shell_word;
use milner_model::{Error, Result, Scope, names};

use super::found::{self, refusal};
use crate::network::is_on;

pub fn check_none_is_in_the_way(scope: Scope, host: &HostStatus) -> Result<()> {
    let cluster = &scope.spec.cluster.name;
    let mut free_names = (1_u32..)
        .map(|number| format!("{cluster}-worker-{number}"))
        .filter(|name| scope.spec.node(name).is_none())
        .filter(|name| host.domains.iter().all(|domain| domain.name != *name));
    let mut refusals = Vec::new();
    for domain in found::strangers(scope, host) {
        if let Some(share) = share_of(scope, host, domain)
            && let Some(new_name) = free_names.next()
        {
            let name = &domain.name;
            refusals.push(refusal(
                format!("the VM {name} {share}, and is not a node of cluster {cluster}"),
                ways_out(scope, domain, &new_name),
            ));
        }
    }
    Error::gather(refusals)
}

/// What a VM has of the things that the cluster needs for itself.
fn share_of(scope: Scope, host: &HostStatus, domain: &Domain) -> Option<String> {
    let hardware = domain.hardware()?;
    if let Some(network) = found::networks(scope, host).find(|network| is_on(hardware, network)) {
        return Some(format!("is on the network {} too", network.name));
    }
    for pool in found::pools(scope, host) {
        for node in &scope.spec.nodes {
            let disk = pool.folder.join(names::system_disk(&node.name));
            if domain.uses(&disk) {
                return Some(format!("has the disk {}", disk.display()));
            }
        }
    }
    None
}

fn ways_out(scope: Scope, domain: &Domain, new_name: &str) -> String {
    let cluster = &scope.spec.cluster.name;
    let name = shell_word(&domain.name);
    let virsh = |verb: &str| scope.host.virsh(format!("{verb} {name}"));
    let mut commands = Vec::new();
    if domain.live.is_some() {
        commands.push(virsh("destroy"));
    }
    if domain.saved {
        commands.push(virsh("managedsave-remove"));
    }
    if domain.defined.is_some() {
        commands.push(scope.host.virsh(format!("domrename {name} {new_name}")));
    }
    format!(
        "if {name} is a leftover, run {}; `just adopt` and `just down` then clear it away\n\
         if it is a node that is in use, shut it down, rename it to {cluster}-cp-N or {cluster}-worker-N, and start it\n\
         otherwise give it a network and disks of its own with {}",
        commands.join(" and "),
        virsh("edit")
    )
}
