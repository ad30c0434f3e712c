//! The roster that the hosts should have.

use milner_model::record::File;
use milner_model::roster::{Member, Roster};
use milner_model::spec::Host;
use milner_model::{HostStatus, Scope};

use crate::{link, placement, teardown};

/// The newest roster, brought up to date with what the hosts show and what the config is about to make.
pub fn current(scope: Scope) -> Roster {
    let mut roster = scope.status.roster();
    let mut members = Vec::new();
    for host in scope.spec.hosts() {
        let earlier = roster.member(host.number);
        match scope.status.host(&host.name) {
            Some(seen) if host.is_retired && holds_nothing(seen) => {}
            Some(seen) => members.push(member(scope.on(host), seen, earlier)),
            None => members.extend(earlier.cloned()),
        }
    }
    members.sort_by_key(|member| member.number);
    roster.members = members;

    // A volume's first copy is its current one. So is one that turns up where a lost volume is wanted.
    for (here, seen) in scope.each_host() {
        for file in teardown::kept_volumes(seen) {
            let is_wanted_here = here
                .nodes_here()
                .any(|node| node.volume_files().any(|it| it == file.name));
            let home = roster.volumes.get(&file.name);
            if home.is_none_or(|number| is_wanted_here && roster.member(*number).is_none()) {
                roster.volumes.insert(file.name, here.host.number);
            }
        }
    }
    roster
}

/// The volumes whose current copy is on this host. Any other that it has is an old one.
pub fn current_volumes(scope: Scope, host: &HostStatus) -> Vec<File> {
    let homes = current(scope).volumes;
    let mut files = teardown::kept_volumes(host);
    files.retain(|file| homes.get(&file.name) == Some(&scope.host.number));
    files
}

/// The host that has the current copy of a volume, by the name of its file.
pub fn home_of_volume<'a>(scope: Scope<'a>, file: &str) -> Option<&'a Host> {
    let roster = current(scope);
    let member = roster.member(*roster.volumes.get(file)?)?;
    scope.spec.hosts().find(|host| host.number == member.number)
}

fn holds_nothing(host: &HostStatus) -> bool {
    host.record.pools.is_empty()
        && host.own_networks().next().is_none()
        && host.node_names().is_empty()
}

fn member(scope: Scope, seen: &HostStatus, earlier: Option<&Member>) -> Member {
    let mut nodes = std::collections::BTreeMap::new();
    for name in seen.node_names() {
        nodes.insert(name.clone(), seen.address_of(&name));
    }
    nodes.extend(
        scope
            .nodes_here()
            .map(|node| (node.name.clone(), Some(node.ip))),
    );
    nodes.retain(|name, _| !placement::is_a_stray(scope, name));
    if let Some(earlier) = earlier.filter(|_| scope.is_given_up()) {
        return Member {
            nodes,
            ..earlier.clone()
        };
    }
    let address = link::address(scope);
    let uri = match (scope.host.remote(), address) {
        (None, Some(address)) => format!("qemu+ssh://{address}/system"),
        _ => scope.host.uri.clone(),
    };
    Member {
        number: scope.host.number,
        name: scope.host.name.clone(),
        uri,
        address,
        nodes,
    }
}

/// The copy that a host should have of this roster. None is kept where there is nothing to tell.
pub fn copy_for(scope: Scope, roster: &Roster, host: &Host) -> Roster {
    let mut numbers = roster
        .members
        .iter()
        .map(|it| &it.number)
        .chain(roster.volumes.values());
    // A roster stays once there is one, since it must outdate the copy on a host that was given up.
    let stored = scope.status.roster();
    let has_had_one_host = stored.is_empty() && numbers.all(|number| *number == 0);
    let is_all_gone = scope.spec.teardown
        && scope.status.silent_hosts().next().is_none()
        && scope.status.answering_hosts().all(holds_nothing);
    if has_had_one_host || is_all_gone || roster.member(host.number).is_none() {
        return Roster::default();
    }
    Roster {
        revision: stored.revision + u64::from(*roster != stored),
        ..roster.clone()
    }
}

/// Whether a host lacks its copy.
pub fn is_due(scope: Scope) -> bool {
    let roster = current(scope);
    let mut hosts = scope.each_host();
    hosts.any(|(here, seen)| seen.record.roster != copy_for(scope, &roster, here.host))
}
