//! The changes that an adoption lists, and the consent that they need.

use milner_model::host::{Domain, Hardware, Network, Pool};
use milner_model::record::{Adopted, File};
use milner_model::{Action, Change, Code, Error, Exit, HostStatus, Resource, Result, Run, Scope};

use super::found;

/// All that an adoption would claim.
pub fn changes(scope: Scope, host: &HostStatus) -> Result<Vec<Change>> {
    let mut claims = Vec::new();
    for network in found::networks(scope, host)? {
        claims.push(network_claim(network));
    }
    claims.extend(found::pools(scope, host).map(pool_claim));
    for (file, kind) in found::files(scope, host) {
        claims.push(file_claim(&file, &kind));
    }
    for domain in found::domains(scope, host) {
        claims.push(domain_claim(host, domain));
    }
    Ok(claims)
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
