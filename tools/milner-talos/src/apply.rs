//! `milner-talos apply`: gives the selected nodes their machine configs, side by side.

mod restarts;
mod roll;
mod trial;

use std::time::Duration;

use futures::future::try_join_all;
use milner_cli::progress;
use milner_diagnose::talos;
use milner_model::cluster::Cluster;
use milner_model::{
    Change, Error, Node, Obstacle, Resource, Result, Role, Scope, Settings, readiness, settings,
};
use milner_plan::{nodes, plan};
use milner_talos_api::talos::Apply;
use milner_talos_api::{CallResult, Live, Observer};
use milner_talos_config::{MachineConfig, write_kubeconfig, write_talosconfig};
use restarts::Effect;

use crate::attempt::{Attempt, or_wait};
use crate::session::Session;
use crate::stored_secrets;

/// How long a node that has accepted its first config gets to leave maintenance mode.
const MAINTENANCE_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// Pass over a node whose change needs a reboot that is not approved, instead of refusing
    #[arg(long)]
    skip_unapproved: bool,
    /// Wait neither for a node that does not answer or has no config yet, nor for what a change restarts
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting for silent workers once the control planes are waiting for `bootstrap`
    #[arg(long)]
    until_bootstrap: bool,
}

pub async fn run(session: &mut Session, options: Options) -> Result<()> {
    let Some(live) = find_the_cluster(session, options).await? else {
        return Ok(());
    };
    session.follow_the_cluster(&live);
    let kept = match &session.doc.run.restore {
        Some(restore) => Some(&restore.settings),
        None => live.cluster.settings.as_ref(),
    };
    let settings = &settings::resolve(session.scope(), kept)?;
    if session.observer.secrets.is_none() {
        session.observer = Observer::new(Some(stored_secrets::create(&mut session.doc)?))?;
    }

    let renderer = session.renderer()?;
    renderer.check_cluster(&live.member_configs(session.scope()), settings)?;
    let mut jobs = Vec::new();
    for node in session.doc.selected() {
        let config = renderer.render(node, settings)?;
        jobs.push(Job {
            session,
            node,
            config,
            settings,
            options,
        });
    }
    if !options.skip_unapproved {
        let changes: Vec<Change> = jobs.iter().flat_map(|job| job.changes(&live)).collect();
        session.require(&changes)?;
    }
    write_credentials(session, settings)?;
    try_join_all(jobs.iter().map(Job::configure)).await?;
    Ok(())
}

/// Looks until it is certain whether there is a cluster already: its settings and secrets must be kept.
///
/// `None` where there is no telling yet, and no reason to wait.
async fn find_the_cluster(session: &Session, options: Options) -> Result<Option<Live>> {
    let scope = session.scope();
    let only_workers = scope.selected().all(|node| node.role == Role::Worker);
    let mut waiter = session.waiter();
    loop {
        let live = session.look().await?;
        let unsure = possible_members(scope, &live.cluster);
        if live.cluster.settings.is_some() || (unsure.is_empty() && !only_workers) {
            return Ok(Some(live));
        }
        if options.no_wait || scope.select.is_empty() {
            return Ok(None);
        }
        let may_come_up = |name| {
            unsure.contains(&name) && scope.status.disk(name).is_present() && !session.is_off(name)
        };
        if only_workers && !scope.control_planes().any(may_come_up) {
            return Err(plan::no_control_plane(scope));
        }
        session.check_any_running(
            &unsure,
            "it may belong to a cluster whose settings must be kept",
        )?;
        waiter.pause_for_answers(&unsure, &live.cluster).await?;
    }
}

/// The nodes that may yet show a cluster. Without secrets a worker counts too, since it may have the lost ones.
fn possible_members<'a>(scope: Scope<'a>, cluster: &'a Cluster) -> Vec<&'a str> {
    let mut names: Vec<&str> = if cluster.has_secrets {
        scope.control_planes().collect()
    } else {
        cluster.nodes.keys().map(String::as_str).collect()
    };
    names.retain(|name| !scope.is_blank(cluster, name));
    names
}

fn write_credentials(session: &Session, settings: &Settings) -> Result<()> {
    let scope = session.scope();
    let secrets = session.secrets()?;
    if write_talosconfig(scope.spec, secrets)? {
        session.did(nodes::credentials(scope, Resource::Talosconfig));
    }
    if write_kubeconfig(scope.spec, &settings::server(scope, settings), secrets)? {
        session.did(nodes::credentials(scope, Resource::Kubeconfig));
    }
    Ok(())
}

/// One node, and the config that it is to get.
struct Job<'a> {
    session: &'a Session,
    node: &'a Node,
    config: MachineConfig,
    settings: &'a Settings,
    options: Options,
}

impl Job<'_> {
    /// The config for a node that has one already. It leaves Kubernetes' versions to `upgrade-kubernetes`.
    fn updated_config(&self, live: &Live) -> MachineConfig {
        live.at_its_versions(self.session.scope(), self.node, self.settings, &self.config)
    }

    /// Empty for a node that has not shown its config.
    fn changes(&self, live: &Live) -> Vec<Change> {
        match live.compare(self.node, &self.updated_config(live)) {
            Some(state) => state.changes(&self.node.name),
            None => Vec::new(),
        }
    }

    async fn configure(&self) -> Result<()> {
        let Self {
            session,
            node,
            options,
            ..
        } = *self;
        let mut waiter = session.waiter();
        while let Attempt::Again(obstacle) = self.attempt().await? {
            if options.no_wait {
                break;
            }
            session.check_running([&node.name], "so it cannot be configured")?;
            if node.role == Role::Worker
                && options.until_bootstrap
                && awaits_bootstrap(session).await
            {
                break;
            }
            waiter.pause_for(&node.name, obstacle).await?;
        }
        Ok(())
    }

    async fn attempt(&self) -> Result<Attempt> {
        let Self { session, node, .. } = *self;
        let name = &node.name;
        let mut live = session.checked(session.ask_talos(node).await)?;
        // Whether that needs a reboot hangs on the address that etcd has.
        let is_pinned = |config: &MachineConfig| config.pins_etcd_to(node.ip);
        if is_pinned(&self.config) && live.config(name).is_some_and(|it| !is_pinned(it)) {
            live = session.look().await?;
        }
        if let Some(client) = live.maintenance.get(name)
            && !self.options.no_wait
        {
            settings::check_installable(session.scope(), self.settings)?;
            let attempt = report(name, client.apply(&self.config).await)?;
            if let Attempt::Done = attempt {
                session.did(nodes::install(node));
                await_install(session, node).await?;
            }
            Ok(attempt)
        } else if live
            .cluster
            .facts(name)
            .is_some_and(|facts| facts.stage.is_up())
        {
            self.update(&live).await
        } else {
            Ok(Attempt::Again(readiness::silence(&live.cluster, name)))
        }
    }

    /// Changes the config of a node that is up.
    async fn update(&self, live: &Live) -> Result<Attempt> {
        let Self {
            session,
            node,
            options,
            ..
        } = *self;
        let name = &node.name;
        let config = &self.updated_config(live);
        let (Some(state), Some(mut client), Some(running)) = (
            live.compare(node, config),
            live.client(name),
            live.config(name),
        ) else {
            return Ok(Attempt::Again(readiness::silence(&live.cluster, name)));
        };
        let mut changes = state.changes(name);
        let consent = session.require(&changes);
        if changes.is_empty() || (consent.is_err() && options.skip_unapproved) {
            return Ok(Attempt::Done);
        }
        consent?;
        session.renderer()?.check_volumes(node, running, config)?;

        // A node that is to get another address would not answer at this one.
        let keeps_its_address = session.doc.status.other_address(name).is_none();
        let tried;
        if state.is_risky() && keeps_its_address {
            tried = trial::survive(session, node, client, running, config).await?;
            match tried.as_ref().and_then(|live| live.client(name)) {
                Some(fresh) => client = fresh,
                None => return Ok(Attempt::again("Talos has not taken the change yet")),
            }
        }

        let mut mode = Apply::Live;
        // Staged, the difference stays visible until the node has rebooted, so an interrupted run resumes.
        if state.needs_reboot() {
            mode = Apply::Staged;
            changes = changes.into_iter().map(staged).collect();
        }
        let apply = async {
            let attempt = report(name, client.apply(config, mode).await)?;
            if let Attempt::Done = attempt {
                for change in changes {
                    session.did(change);
                }
            }
            Ok(attempt)
        };
        match Effect::of(node, &state) {
            Some(effect) if !options.no_wait => {
                roll::in_turn(session, node, effect, self.settings, apply).await
            }
            _ => apply.await,
        }
    }
}

fn staged(change: Change) -> Change {
    match change.note.clone() {
        Some(note) => change.note(format!("saved for its next boot; {note}")),
        None => change.note("saved for its next boot"),
    }
}

/// A worker that already has its config may stay silent until etcd serves the VIP.
async fn awaits_bootstrap(session: &Session) -> bool {
    let scope = session.scope();
    let asked: Vec<_> = scope
        .spec
        .control_planes()
        .map(|node| (node.name.as_str(), node.role))
        .collect();
    let cluster = session.observer.ask_talos(scope, &asked).await.cluster;
    asked.iter().all(|(name, _)| {
        cluster
            .etcd(name)
            .is_some_and(|etcd| etcd.has_data == Some(false))
    })
}

/// Waits until the node has left maintenance mode, so that its return there can only mean a failed install.
async fn await_install(session: &Session, node: &Node) -> Result<()> {
    let mut waiter = session.short_waiter(MAINTENANCE_LIMIT);
    while !session.ask_talos(node).await.maintenance.is_empty() {
        let pause = waiter.pause_for(&node.name, Obstacle::other("Talos is taking its config"));
        pause.await.map_err(|_| talos::unconfigured(&node.name))?;
    }
    Ok(())
}

/// Prints Talos's warnings about a config, and names the node in an error.
fn report(node: &str, outcome: CallResult<Vec<String>>) -> Result<Attempt> {
    for warning in outcome.iter().flatten() {
        progress::warn(format!("{node}: {warning}"));
    }
    or_wait(outcome.and(Ok(Attempt::Done))).map_err(|error| Error {
        message: format!("{node}: {}", error.message),
        hint: error.hint.replace("NAME", node),
        ..error
    })
}
