//! Whether a node can be brought up on the host that the config gives it.

use milner_model::record::Class;
use milner_model::spec::Host;
use milner_model::{Action, Change, Code, Error, Impact, Node, Resource, Result, Scope};

use crate::{pools, roster};

/// Refuses to act while nothing tells what the silent hosts hold.
pub fn check_cluster_is_found(scope: Scope) -> Result<()> {
    if scope.status.may_be_elsewhere() {
        scope.status.check_hosts_answer()?;
    }
    Ok(())
}

/// Whether the host that it is on, or is to go to, does not answer.
pub fn is_out_of_reach(scope: Scope, node: &str) -> bool {
    let wanted = scope.spec.node(node).map(|node| node.host.as_str());
    let home = scope.home_of(node).name.as_str();
    let mut silent = scope.status.silent_hosts();
    silent.any(|(name, _)| name == home || Some(name) == wanted)
}

/// Fails if a host does not answer, unless a filter has left its nodes out.
pub fn check_selection_is_in_reach(scope: Scope) -> Result<()> {
    if scope.filtered && !scope.select.iter().any(|node| is_out_of_reach(scope, node)) {
        return Ok(());
    }
    scope.status.check_hosts_answer()
}

/// The host that a node must leave before it is made on its own.
pub fn former_host<'a>(scope: Scope<'a>, node: &Node) -> Option<&'a Host> {
    Some(scope.home_of(&node.name)).filter(|home| home.name != node.host)
}

/// Refuses a node that would start with an empty or an old volume in the place of its own.
pub fn check_volumes(scope: Scope, node: &Node) -> Result<()> {
    let here = scope.on(scope.spec.host_of(node));
    let Some(seen) = scope
        .status
        .host(&node.host)
        .filter(|_| !node.volumes.is_empty())
    else {
        return Ok(());
    };
    let roster = roster::current(scope);
    let mut errors = Vec::new();
    for file in node.volume_files() {
        let Some(number) = roster.volumes.get(&file) else {
            continue;
        };
        // The diff of its disks knows what to do about a volume that this host's record tells of.
        let is_recorded = seen.record.ready(Class::Persistent, &file).is_some()
            || seen.record.awaited.contains(&file);
        let place = match roster.member(*number) {
            Some(_)
                if *number == here.host.number
                    && (is_recorded || pools::hides_files(here, seen)) =>
            {
                continue;
            }
            Some(member) if *number != here.host.number => {
                let home = scope.spec.hosts().find(|host| host.number == *number);
                format!(
                    "is on the host {}",
                    home.map_or(&member.name, |it| &it.name)
                )
            }
            _ => "was lost with its host".into(),
        };
        let name = file.trim_end_matches(".qcow2");
        errors.push(Error::failed(
            Code::VolumeElsewhere,
            format!(
                "{} does not start on the host {}: its volume {name} {place}",
                node.name, node.host
            ),
            format!(
                "`just restore-volume {name}` brings it over, and `just up` then goes on; \
                 `just delete-volume {name}` gives it up for an empty one"
            ),
        ));
    }
    Error::gather(errors)
}

/// The guard of the verbs that make or start a node, whatever plan has led to them.
pub fn check(scope: Scope, node: &Node) -> Result<()> {
    if is_out_of_reach(scope, &node.name) {
        scope.status.check_hosts_answer()?;
    }
    if let Some(former) = former_host(scope, node) {
        return Err(Error::new(
            milner_model::Exit::NoConsent,
            Code::NeedsRebuild,
            format!(
                "{} must be rebuilt: it is on the host {}",
                node.name, former.name
            ),
            "run `just up`, which shows the plan and asks",
        ));
    }
    check_volumes(scope, node)
}

/// Whether this host has an old copy of a node that lives on another, as when it comes back after it was given up.
pub fn is_a_stray(scope: Scope, node: &str) -> bool {
    let is_here = scope
        .status
        .host(&scope.host.name)
        .is_some_and(|it| it.node_names().contains(node));
    let home = &scope.home_of(node).name;
    let lives_elsewhere =
        *home != scope.host.name && scope.status.host(home).is_some_and(|it| it.has_disk(node));
    is_here && lives_elsewhere && scope.spec.node(node).is_some()
}

pub fn stray_removal(scope: Scope, node: &str) -> Change {
    Change::new(Action::Delete, Resource::Domain, node)
        .impact(Impact::Destroy)
        .note(format!("only its old copy on the host {}", scope.host.name))
}

/// The selected nodes that a wipe takes from this host. Of one that has an old copy, it takes only that.
pub fn to_wipe_here(scope: Scope) -> Vec<String> {
    let mut names = scope.select.to_vec();
    names.retain(|name| {
        is_a_stray(scope, name) || !scope.each_host().any(|(other, _)| is_a_stray(other, name))
    });
    names
}

/// Where the nodes are on several hosts, those whose loss would leave etcd without a majority.
pub fn quorum_notes(scope: Scope) -> Vec<String> {
    let spec = scope.spec;
    let all = spec.control_planes().count();
    let mut notes = Vec::new();
    for host in spec.hosts() {
        let here = spec
            .control_planes()
            .filter(|node| node.host == host.name)
            .count();
        let spans_several = spec.nodes.iter().any(|node| node.host != host.name);
        if spans_several && here > 0 && all - here <= all / 2 {
            notes.push(format!(
                "the host {} has {here} of {all} control planes, so its loss would take etcd's quorum and the API",
                host.name
            ));
        }
    }
    notes
}
