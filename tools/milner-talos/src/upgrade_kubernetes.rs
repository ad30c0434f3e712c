//! `milner-talos upgrade-kubernetes`: replaces one component on one node at a time, and then the manifests.
//!
//! It walks through every part each time, so an interrupted run resumes.

use futures::future::try_join_all;
use milner_cli::progress;
use milner_model::images::Component;
use milner_model::{Action, Change, Code, Error, Impact, Resource, Result};
use milner_plan::nodes;
use milner_plan::upgrades::{KubernetesUpgrade, Replacement};
use milner_talos_api::kubernetes::{Workload, deprecated_apis};
use milner_talos_api::talos::Apply;
use milner_talos_api::{CallResult, Failure, Live};

use crate::attempt::{Attempt, or_wait};
use crate::session::Session;
use crate::{disruption, upgrading};

/// What is waited for, where that is no single node.
const KUBERNETES: &str = "Kubernetes";
const NO_ANSWER: &str = "it does not answer";

pub async fn run(session: &mut Session) -> Result<()> {
    if !session.scope().selects_all() {
        let message = "Kubernetes is upgraded on every node or none";
        return Err(Error::input(
            Code::Usage,
            message,
            "leave out --node and --role",
        ));
    }
    let (live, left) = upgrading::find_left(session).await?;
    let Some(upgrade) = &left.kubernetes else {
        return Ok(());
    };
    if let Some(refusal) = left.kubernetes_must_wait {
        return Err(refusal);
    }
    let change = upgrade.change(session.scope());
    session.require([&change])?;
    let requested = deprecated_apis(&session.doc.spec, session.secrets()?).await?;
    upgrade.check_apis(&live.cluster, &requested)?;

    // Before anything changes, so that a version that does not exist costs nothing.
    progress::say(format!("pulling the images of Kubernetes {}", upgrade.to));
    let pulls = live
        .cluster
        .nodes
        .keys()
        .map(|node| pull_images(session, &live, node, upgrade));
    try_join_all(pulls)
        .await
        .map_err(|cause| not_begun(upgrade, &cause))?;

    roll_out(session, upgrade)
        .await
        .map_err(|cause| halted(upgrade, &cause))?;
    session.did(change);
    Ok(())
}

async fn pull_images(
    session: &Session,
    live: &Live,
    name: &str,
    upgrade: &KubernetesUpgrade,
) -> Result<()> {
    let Some(client) = live.client(name) else {
        return Ok(());
    };
    for Replacement {
        node,
        component,
        from,
        to,
    } in &upgrade.replacements
    {
        if node == name && from != to {
            let call = || client.pull_component(*component, to, session.input.timeout);
            upgrading::pull(session, name, call).await?;
        }
    }
    Ok(())
}

async fn roll_out(session: &Session, upgrade: &KubernetesUpgrade) -> Result<()> {
    until_done(session, KUBERNETES, async |live| mark(live, true).await).await?;
    for replacement in &upgrade.replacements {
        let name = &replacement.node;
        if replacement.needs_drain() {
            let all_ready = until_done(session, name, async |_| Ok(Attempt::Done)).await?;
            disruption::clear(session, &all_ready, name).await?;
        }
        let part = async |live: &Live| replace(session, live, replacement).await;
        until_done(session, name, part).await?;
    }

    let mut rollouts = Vec::new();
    let part = async |live: &Live| apply_manifests(session, live, upgrade, &mut rollouts).await;
    until_done(session, KUBERNETES, part).await?;
    let change = Change::new(
        Action::Update,
        Resource::Cluster,
        &session.doc.spec.cluster.name,
    );
    session.did(change.note("its bootstrap manifests"));
    until_done(session, KUBERNETES, async |live| {
        check_rollouts(live, &rollouts).await
    })
    .await?;

    until_done(session, KUBERNETES, async |live| mark(live, false).await).await?;
    Ok(())
}

/// Tries `part` whenever every node is ready, until it is done. Returns the last look.
async fn until_done(
    session: &Session,
    subject: &str,
    mut part: impl AsyncFnMut(&Live) -> CallResult<Attempt>,
) -> Result<Live> {
    let mut waiter = session.waiter();
    loop {
        let live = session.look_at_all().await?;
        let mut obstacles = upgrading::unready(&session.doc.spec, &live.cluster);
        if obstacles.is_empty() {
            match or_wait(part(&live).await)? {
                Attempt::Done => return Ok(live),
                Attempt::Again(obstacle) => obstacles.push((subject, obstacle)),
            }
        }
        waiter.pause(obstacles).await?;
    }
}

/// The nodes' configs do not show whether the last component has started, or the manifests were applied.
async fn mark(live: &Live, upgrading: bool) -> CallResult<Attempt> {
    let (Some(api), Ok(kubernetes)) = (&live.api, &live.cluster.kubernetes) else {
        return Ok(Attempt::again(NO_ANSWER));
    };
    for node in kubernetes.nodes.values() {
        if node.upgrading != upgrading {
            api.mark_upgrading(&node.name, upgrading).await?;
        }
    }
    Ok(Attempt::Done)
}

/// Puts the new image in the node's config. It is done once the component runs it, and our cordon is lifted.
async fn replace(session: &Session, live: &Live, replacement: &Replacement) -> CallResult<Attempt> {
    let Replacement {
        node,
        component,
        from,
        to,
    } = replacement;
    let (Some(api), Some(client), Some(facts)) =
        (&live.api, live.client(node), live.cluster.facts(node))
    else {
        return Ok(Attempt::again(NO_ANSWER));
    };
    let had_old_image = facts.images.components.get(component) != Some(to);
    if had_old_image && let Some(config) = live.with_image(node, *component, to) {
        client.apply(&config, Apply::Live).await?;
        let change = Change::new(Action::Update, Resource::MachineConfig, node);
        session.did(change.field(component, from, to).impact(Impact::Restart));
    }
    let trouble = match component {
        // It is a DaemonSet, which the manifests replace.
        Component::Proxy => None,
        Component::Kubelet => {
            let reported = live
                .cluster
                .kube_node(node)
                .and_then(|node| node.version.as_ref()?.parse().ok());
            (reported != to.kubernetes_version())
                .then_some(format!("its kubelet does not run {to} yet"))
        }
        // The nodes were last seen ready before the change.
        _ if had_old_image => Some(format!("{component} does not run {to} yet")),
        _ => {
            api.static_pod_trouble(live.cluster.kube_name(node), *component, to)
                .await?
        }
    };
    if let Some(trouble) = trouble {
        return Ok(Attempt::again(trouble));
    }
    if *component == Component::Kubelet
        && let Some(wanted) = session.doc.spec.node(node)
        && api.uncordon(live.cluster.kube_name(node)).await?
    {
        session.did(nodes::uncordon(wanted));
    }
    Ok(Attempt::Done)
}

/// Applies the manifests that Talos renders, and leaves in `rollouts` those that this starts.
async fn apply_manifests(
    session: &Session,
    live: &Live,
    upgrade: &KubernetesUpgrade,
    rollouts: &mut Vec<Workload>,
) -> CallResult<Attempt> {
    let proxy = upgrade
        .replacements
        .iter()
        .find(|replacement| replacement.component == Component::Proxy);
    let source = match proxy {
        Some(proxy) => live.client(&proxy.node),
        None => session
            .doc
            .spec
            .control_planes()
            .next()
            .and_then(|first| live.client(&first.name)),
    };
    let (Some(api), Some(client)) = (&live.api, source) else {
        return Ok(Attempt::again(NO_ANSWER));
    };
    let manifests = client.manifests().await?;
    let has_old_proxy = manifests
        .proxy_image()
        .zip(proxy)
        .is_some_and(|(image, proxy)| image != proxy.to.0);
    if manifests.is_empty() || has_old_proxy {
        return Ok(Attempt::again(
            "Talos has not rendered the new manifests yet",
        ));
    }
    match api.apply_manifests(&manifests).await {
        // A kind is unknown for a moment after its definition is applied.
        Err(error) if error.failure == Failure::NotFound => {
            return Ok(Attempt::Again(error.into()));
        }
        outcome => *rollouts = outcome?,
    }
    Ok(Attempt::Done)
}

async fn check_rollouts(live: &Live, rollouts: &[Workload]) -> CallResult<Attempt> {
    let Some(api) = &live.api else {
        return Ok(Attempt::again(NO_ANSWER));
    };
    for workload in rollouts {
        if let Some(trouble) = api.workload_trouble(workload).await? {
            let cause = trouble.cause;
            return Ok(Attempt::again(format!(
                "{workload} is rolling out: {cause}"
            )));
        }
    }
    Ok(Attempt::Done)
}

fn not_begun(upgrade: &KubernetesUpgrade, cause: &Error) -> Error {
    let message = format!("Kubernetes was not upgraded to {}: {cause}", upgrade.to);
    let hint = "check that kubernetes_version names a release, and that the nodes can reach their registries";
    Error::failed(Code::UpgradeFailed, message, hint)
}

fn halted(upgrade: &KubernetesUpgrade, cause: &Error) -> Error {
    let hint = match cause.code {
        Code::DrainTimeout => &cause.hint,
        _ => {
            "`kubectl -n kube-system get pods` and `just logs NODE kubelet` show why; a patch may set a flag that this \
              release has dropped\n`just up` applies a corrected patch and carries on from here"
        }
    };
    Error::failed(
        Code::UpgradeFailed,
        format!(
            "the upgrade of Kubernetes to {} stops here, and what comes later is not touched: {cause}",
            upgrade.to
        ),
        hint,
    )
}
