//! The changes that an adoption lists, and the consent that they need.

use milner_model::host::{Domain, Hardware, Network, Pool};
use milner_model::record::{Adopted, File};
use milner_model::{Action, Change, Code, Error, Exit, HostStatus, Resource, Result, Run, Scope};

use super::found;
use super::strangers::check_none_is_in_the_way;

/// All that an adoption would claim.
pub fn changes(scope: Scope, host: &HostStatus) -> Result<Vec<Change>> {
    check_none_is_in_the_way(scope, host)?;
    let mut claims = Vec::new();
    claims.extend(found::networks(scope, host).map(network_claim));
    claims.extend(found::pools(scope, host).map(pool_claim));
    for (file, kind) in found::files(scope, host) {
        claims.push(file_claim(&file, &kind));
    }
    for domain in found::domains(scope, host) {
        check_has_no_other_disk(host, domain)?;
        claims.push(domain_claim(host, domain));
    }
    Ok(claims)
}

/// Of two system disks of one node, the one that no VM names would pass for the leftover of a move.
fn check_has_no_other_disk(host: &HostStatus, domain: &Domain) -> Result<()> {
    let name = &domain.name;
    for disk in host.record.system_disks(name) {
        if !domain.uses(&disk.path()) {
            return Err(found::refusal(
                format!("the VM {name} has the name of a node whose system disk is {disk}"),
                "give the VM a name that no node has, with `virsh domrename`",
            ));
        }
    }
    Ok(())
}

pub fn claim(resource: Resource, name: impl std::fmt::Display) -> Change {
    Change::new(Action::Adopt, resource, name)
}

fn network_claim(network: &Network) -> Change {
    let change = claim(Resource::Network, &network.name);
    if let Some(wiring) = network.wiring()
        && let Some(address) = wiring.addresses.first()
    {
        return change.note(format!("{} on {}", address.trunc(), wiring.bridge));
    }
    change
}

fn pool_claim(pool: &Pool) -> Change {
    let mut note = pool.folder.display().to_string();
    if pool.volumes.is_none() {
        note += ", with the Talos ISOs and system disks in it";
    }
    claim(Resource::Pool, &pool.name).note(note)
}

pub fn file_claim(file: &File, kind: &Adopted) -> Change {
    let change = claim(file.resource(), file);
    match kind {
        Adopted::Disk { sole: false, .. } => {
            change.note("its VM has other disks, so milner never deletes any of them")
        }
        _ => change,
    }
}

fn domain_claim(host: &HostStatus, domain: &Domain) -> Change {
    let Hardware { memory, vcpus, .. } = domain.hardware().cloned().unwrap_or_default();
    let mut note = format!("{}, memory {memory}, vcpus {vcpus}", domain.state);
    if let Some(address) = found::address(host, domain) {
        note += &format!(", ip {}", address.addr());
    }
    claim(Resource::Domain, &domain.name).note(note)
}

/// A claim stops nothing, but it lets `just down` delete what it names, so it needs consent all the same.
pub fn require(run: &Run, yes: bool, claims: impl IntoIterator<Item = Change>) -> Result<()> {
    let hint = "run `just adopt`, which shows what it claims and asks, or give this tool --yes";
    let mut refusals = Vec::new();
    for claim in claims {
        if !yes && !run.has_approved(&claim) {
            let message = format!("not approved: {claim}");
            refusals.push(Error::new(
                Exit::NoConsent,
                Code::NeedsConsent,
                message,
                hint,
            ));
        }
    }
    Error::gather(refusals)
}
