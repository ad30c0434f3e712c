//! `milner-talos leave`: drains the selected nodes, and takes them out of etcd and Kubernetes.
//!
//! Each part looks before it acts, so an interrupted run resumes.

use milner_model::cluster::Member;
use milner_model::{Action, Change, Layer, Obstacle, Resource, Result, Scope};
use milner_plan::quorum::Voters;
use milner_plan::rebuild;
use milner_talos_api::talos::Client;
use milner_talos_api::{CallResult, Failure, Live};

use crate::attempt::{Attempt, or_wait};
use crate::disruption;
use crate::session::Session;

pub async fn run(session: &mut Session) -> Result<()> {
    let scope = session.scope();
    let removals: Vec<Change> = scope
        .select
        .iter()
        .map(|name| rebuild::removal(scope, name))
        .collect();
    session.require(&removals)?;
    session.secrets()?;
    disruption::settled(session, Voters::remove, scope.select).await?;
    for removal in &removals {
        let name = &removal.name;
        let live = disruption::settled(session, Voters::remove, &[name]).await?;
        // A node that comes back need not wait for a disruption budget that nothing could satisfy.
        if scope.spec.node(name).is_none() || live.cluster.has_room_besides(name) {
            disruption::evict(session, &live, name).await?;
        }
        disruption::forfeit_leadership(&live, name).await;
        take_out(session, removal, live).await?;
    }
    Ok(())
}

/// Removes the etcd member and then the Node. Goes by what a control plane that stays can see.
async fn take_out(session: &Session, removal: &Change, mut live: Live) -> Result<()> {
    let scope = session.scope();
    let name = removal.name.as_str();
    let others: Vec<&str> = scope
        .control_planes()
        .filter(|other| *other != name)
        .collect();
    let mut waiter = session.waiter();
    while !was_never_started(scope, &live) {
        if let Some((survivor, members)) = survivor(&live, &others) {
            if let Some(member) = member_of(scope, name, members) {
                let attempt = remove_member(session, removal, &live, survivor, member).await?;
                waiter.pause_after(name, attempt).await?;
            } else {
                match or_wait(delete_node(session, removal, &live).await)? {
                    Attempt::Done => break,
                    Attempt::Again(obstacle) => waiter.pause_for(name, obstacle).await?,
                }
            }
        } else {
            session.check_any_running(
                &others,
                &format!("it is needed to take {name} out of the cluster"),
            )?;
            let obstacle = Obstacle::other("no other control plane has a healthy etcd");
            waiter.pause_for(name, obstacle).await?;
        }
        live = session.look().await?;
    }
    Ok(())
}

/// Such a cluster has nothing to leave.
fn was_never_started(scope: Scope, live: &Live) -> bool {
    scope
        .control_planes()
        .all(|name| scope.has_data(&live.cluster, name) == Some(false))
}

/// The first of these control planes that can list etcd's members, with its list.
fn survivor<'a>(live: &'a Live, names: &[&str]) -> Option<(&'a Client, &'a [Member])> {
    names.iter().find_map(|name| {
        live.client(name)
            .zip(live.cluster.etcd(name)?.members.as_deref())
    })
}

fn member_of<'a>(scope: Scope, name: &str, members: &'a [Member]) -> Option<&'a Member> {
    if !scope.control_planes().any(|other| other == name) {
        return None;
    }
    let ip = match scope.spec.node(name) {
        Some(node) => Some(node.ip),
        None => scope.status.retired(name)?.ip,
    };
    members.iter().find(|member| member.is(name, ip))
}

async fn remove_member(
    session: &Session,
    removal: &Change,
    live: &Live,
    survivor: &Client,
    member: &Member,
) -> Result<Attempt> {
    let removed = match live.client(&removal.name) {
        Some(itself) if live.cluster.is_healthy_member(&removal.name) => itself.etcd_leave().await,
        _ => survivor.etcd_remove_member(member.id).await,
    };
    match removed {
        Ok(()) => {
            session.did(deletion(removal, "its etcd member"));
            Ok(Attempt::Done)
        }
        Err(error) if error.failure == Failure::Denied => Err(error.into()),
        // etcd refuses membership changes for some seconds after any peer connects.
        Err(error) => Ok(Attempt::Again(
            Layer::Other("it cannot leave etcd yet".into()).because(error.detail),
        )),
    }
}

async fn delete_node(session: &Session, removal: &Change, live: &Live) -> CallResult<Attempt> {
    if let Err(reason) = &live.cluster.kubernetes {
        return Ok(Attempt::Again(Layer::Kubernetes.because(reason)));
    }
    let Some(api) = &live.api else {
        return Ok(Attempt::Again(Layer::Kubernetes.into()));
    };
    if api
        .delete_node(live.cluster.kube_name(&removal.name))
        .await?
    {
        session.did(deletion(removal, "its Kubernetes Node"));
    }
    Ok(Attempt::Done)
}

fn deletion(removal: &Change, part: &str) -> Change {
    Change::new(Action::Delete, Resource::Node, &removal.name)
        .impact(removal.impact)
        .note(part)
}
