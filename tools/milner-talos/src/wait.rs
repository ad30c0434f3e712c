//! `milner-talos wait`: waits until the selected nodes are ready, and taints, labels and uncordons them.

use std::time::{Duration, Instant};

use milner_cli::progress;
use milner_diagnose::talos;
use milner_model::{
    Code, Document, Error, Exit, Layer, Node, Obstacle, Result, Role, labels, readiness, settings,
};
use milner_plan::{domains, nodes, taints};
use milner_talos_api::kubernetes::Api;
use milner_talos_api::{CallResult, Live};

use crate::attempt::{Attempt, or_wait};
use crate::restoring;
use crate::session::Session;

/// How long a node that is otherwise ready gets to format and mount a volume.
const MOUNT_LIMIT: Duration = Duration::from_secs(120);
/// The same where Talos has an error for it, which it may get past at its next try.
const FAILED_MOUNT_LIMIT: Duration = Duration::from_secs(10);
/// A kubelet that is trying to register its Node does so at least every seven seconds.
const REGISTRATION_LIMIT: Duration = Duration::from_secs(20);

pub async fn run(session: &mut Session) -> Result<()> {
    let doc = &session.doc;
    let mut watches: Vec<Watch> = doc.selected().map(|node| Watch::new(doc, node)).collect();
    if watches.is_empty() {
        return Ok(());
    }
    session.secrets()?;
    session.check_running(
        doc.selected().map(|node| &node.name),
        "so it cannot become ready",
    )?;
    let mut waiter = session.waiter();
    loop {
        let live = session.look().await?;
        session.show(&live);
        let faults = doc
            .selected()
            .filter_map(|node| talos::fault(&live.cluster, node));
        Error::gather(faults.map(Error::from))?;

        let mut obstacles = Vec::new();
        for watch in &mut watches {
            if !restoring::is_to_go_back(doc, &live.cluster, &watch.node.name)
                && let Some(obstacle) = watch.advance(session, &live).await?
            {
                obstacles.push((watch.node.name.as_str(), obstacle));
            }
        }
        if !obstacles.is_empty() {
            waiter.pause(obstacles).await?;
        } else if let Some(trouble) = endpoint_trouble(session, &live).await? {
            waiter.pause_for("the endpoint", trouble).await?;
        } else {
            for node in doc.selected() {
                if !restoring::is_to_go_back(doc, &live.cluster, &node.name) {
                    announce(doc, &live, node);
                }
            }
            return restoring::end_if_serving(doc, &live.cluster);
        }
    }
}

/// What is remembered of a node from one look to the next.
struct Watch<'a> {
    node: &'a Node,
    /// A kubelet seen without a certificate registers by itself; so does that of a node that this run restarts.
    will_register: bool,
    unregistered_since: Option<Instant>,
    ready_since: Option<Instant>,
}

impl<'a> Watch<'a> {
    fn new(doc: &Document, node: &'a Node) -> Self {
        Self {
            node,
            will_register: doc.run.restore.is_some()
                || doc.run.has_approved(&domains::restart(&node.name)),
            unregistered_since: None,
            ready_since: None,
        }
    }

    /// Does what the node needs of milner, and returns what it still waits for.
    async fn advance(&mut self, session: &Session, live: &Live) -> Result<Option<Obstacle>> {
        let node = self.node;
        if let Some(facts) = live.cluster.facts(&node.name) {
            self.will_register |= !facts.kubelet_running || facts.has_joined == Some(false);
        }
        // Before the Node is Ready if possible, since pods may land on it from then on.
        if let Attempt::Again(obstacle) = or_wait(taint(session, live, node).await)? {
            return Ok(Some(obstacle));
        }
        if let Some(obstacle) = readiness::obstacle(&live.cluster, node) {
            if !self.will_register && nodes::is_unregistered(&live.cluster, node) {
                self.register(session, live).await?;
            }
            return Ok(Some(obstacle));
        }
        let ready_for = self.ready_since.get_or_insert_with(Instant::now).elapsed();
        Ok(
            match or_wait(label_and_uncordon(session, live, node).await)? {
                Attempt::Done => late_volume(live, node, ready_for),
                Attempt::Again(obstacle) => Some(obstacle),
            },
        )
    }

    /// Reboots a node whose Node is gone, if the plan has foreseen that. Otherwise the next plan must.
    async fn register(&mut self, session: &Session, live: &Live) -> Result<()> {
        let name = &self.node.name;
        let change = nodes::register(self.node);
        let since = self.unregistered_since.get_or_insert_with(Instant::now);
        if session.doc.run.has_approved(&change)
            && let Some(client) = live.client(name)
        {
            if let Attempt::Done = or_wait(client.reboot().await.map(|()| Attempt::Done))? {
                self.will_register = true;
                session.did(change);
            }
        } else if since.elapsed() > REGISTRATION_LIMIT {
            return Err(Error::new(
                Exit::NoConsent,
                Code::NeedsReboot,
                format!("the Node of {name} is gone, and only a reboot registers it again"),
                "`just up` plans that",
            ));
        }
        Ok(())
    }
}

/// A taint that evicts pods needs consent, unless this run has installed the node. Without it, the next plan asks.
async fn taint(session: &Session, live: &Live, node: &Node) -> CallResult<Attempt> {
    let Session { input, doc, .. } = session;
    let changes = taints::changes(&live.cluster, node);
    let install = nodes::install(node);
    let is_allowed = doc.run.done.iter().any(|done| done.change == install)
        || changes.iter().all(|change| input.allows(doc, change));
    let name = live.cluster.kube_name(&node.name);
    if let Some(api) = &live.api
        && !changes.is_empty()
        && is_allowed
        && api.set_taints(name, &node.taints).await?
    {
        for change in changes {
            session.did(change);
        }
    }
    Ok(Attempt::Done)
}

/// Sets the labels that a kubelet may not, and lifts our own cordon.
async fn label_and_uncordon(session: &Session, live: &Live, node: &Node) -> CallResult<Attempt> {
    let Some(api) = &live.api else {
        return Ok(Attempt::Done);
    };
    let name = live.cluster.kube_name(&node.name);
    let changes = nodes::label_changes(&live.cluster, node);
    if !changes.is_empty()
        && api
            .set_labels(name, &labels::restricted(&node.labels))
            .await?
    {
        for change in changes {
            session.did(change);
        }
    }
    if let Some(kube_node) = live.cluster.kube_node(&node.name)
        && kube_node.cordoned_by_us
        && api.uncordon(name).await?
    {
        session.did(nodes::uncordon(node));
    }
    Ok(Attempt::Done)
}

/// A volume that may yet be mounted. One that stays unmounted must not hold up the steps that may cure it.
fn late_volume(live: &Live, node: &Node, ready_for: Duration) -> Option<Obstacle> {
    for (volume, error) in &live.cluster.facts(&node.name)?.unmounted {
        let limit = if error.is_some() {
            FAILED_MOUNT_LIMIT
        } else {
            MOUNT_LIMIT
        };
        if ready_for < limit {
            return Some(Obstacle::other(format!(
                "its volume {volume} is not mounted yet"
            )));
        }
    }
    None
}

/// Checks the address in kubeconfig. One outside the subnet is the user's to provide.
async fn endpoint_trouble(session: &Session, live: &Live) -> Result<Option<Obstacle>> {
    let scope = session.scope();
    let Some(current) = &live.cluster.settings else {
        return Ok(None);
    };
    if scope.selected().all(|node| node.role == Role::Worker) {
        return Ok(None);
    }
    let server = settings::server(scope, &settings::resolve(scope, Some(current))?);
    // Until a control plane has been given the VIP, nobody can answer there.
    if server.ip().is_none() || server.ip() != current.vip {
        return Ok(None);
    }
    let api = Api::new(&server.to_string(), session.secrets()?)?;
    let error = api.ready().await.err();
    Ok(error.map(|error| Layer::Other("the VIP does not answer".into()).because(error)))
}

fn announce(doc: &Document, live: &Live, node: &Node) {
    match talos::caveats(&live.cluster, node).as_slice() {
        [] => progress::say(format!("{} is ready", node.name)),
        [only] if only.code == Code::NoCni && doc.spec.may_supply_cni() => {
            progress::say(format!("{} is ready for its CNI", node.name));
        }
        caveats => caveats.iter().for_each(progress::finding),
    }
}
