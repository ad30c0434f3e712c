//! The plan of `just down`. It has no steps, since its two halves carry on past each other's failure.

use std::collections::BTreeSet;

use milner_model::{Code, Error, HostStatus, Result, Scope, names};

use crate::op::{self, Draft, Op};
use crate::{adopt, losses, pools, publish, seen, teardown};

pub fn draft(scope: Scope) -> Result<Draft> {
    // The others' records are all that tells of a silent host's nodes.
    scope.status.check_hosts_answer()?;
    let cluster = seen::cluster(scope)?;
    let nodes = BTreeSet::from_iter(
        scope
            .status
            .answering_hosts()
            .flat_map(HostStatus::node_names),
    );
    let losses = losses::of_nodes(scope, cluster, &nodes);
    let mut notes = losses.notes;
    let mut planned = Vec::new();
    for (here, host) in scope.each_host() {
        notes.extend(
            what_stays(host)
                .into_iter()
                .map(|note| here.about_host(note)),
        );
        planned.extend(op::on_host(here, teardown::everything(here, host)));
    }
    if cluster.has_secrets {
        let folder = scope.spec.cluster.secrets_dir.display();
        notes.push(format!("keeps the secrets in {folder}"));
    }

    if let Some(publishing) = scope.status.publishing.as_ref().present() {
        for own in &publishing.forwarders {
            planned.push(Op::Publish.makes(publish::removal(own)));
        }
    }
    if let Some(host) = scope
        .status
        .host(&scope.host.name)
        .filter(|_| planned.is_empty())
    {
        notes.extend(what_may_be_meant(scope, host)?);
    }
    planned.extend(Op::Lose.makes_each(losses.changes));
    Ok(Draft {
        planned,
        notes,
        ..Draft::default()
    })
}

/// For a cluster of which nothing is found.
fn what_may_be_meant(scope: Scope, host: &HostStatus) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if !host.neighbours.is_empty() {
        check_is_no_node(host)?;
        let others = Vec::from_iter(host.neighbours.keys().cloned()).join(", ");
        notes.push(format!(
            "other clusters on this host: {others}; `just down NAME` removes one"
        ));
    }
    if !adopt::changes(scope, host).is_ok_and(|claims| claims.is_empty()) {
        notes.push(
            "what has this cluster's names is not milner's; `just adopt` claims it for the next `just down`"
                .into(),
        );
    }
    Ok(notes)
}

/// The missing drives, the persistent volumes, the images that others need, and the folders that hold someone else's files.
fn what_stays(host: &HostStatus) -> Vec<String> {
    let mut notes = Vec::new();
    for folder in host.record.pools.keys() {
        if let Err(missing) = host.check_drive(folder) {
            notes.push(missing.message);
        }
    }
    for file in teardown::kept_volumes(host) {
        notes.push(format!(
            "keeps the volume {} at {}",
            file.label(),
            file.path().display()
        ));
    }
    for (image, user) in teardown::kept_images(host) {
        notes.push(format!(
            "keeps {image} and its pool, because {user} needs it; a later `just down` removes them"
        ));
    }
    for folder in host.record.pools.keys() {
        notes.extend(pools::kept_folder(host, folder));
    }
    notes
}

/// `just down worker-1` reads as the removal of a cluster that does not exist.
fn check_is_no_node(host: &HostStatus) -> Result<()> {
    for domain in &host.domains {
        let Some(owner) = &domain.owner else { continue };
        let short = names::short(owner, &domain.name).unwrap_or(&domain.name);
        if [short, &domain.name].contains(&host.cluster.as_str()) {
            return Err(Error::input(
                Code::Usage,
                format!(
                    "{} is a node of the cluster {owner}, and `down` removes whole clusters",
                    host.cluster
                ),
                format!(
                    "to remove that node, set `absent = true` under [nodes.{short}] and run `just up`"
                ),
            ));
        }
    }
    Ok(())
}
