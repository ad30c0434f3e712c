//! `milner-talos apply`.

use futures::future::try_join_all;
use milner_client::talos::Apply;
use milner_client::{CallResult, Live, Observer, Renderer};
use milner_core::{Change, Error, Node, Resource, Result, Role, Settings, progress};
use milner_machine::MachineConfig;
use milner_plan::cluster::RUNNING;
use milner_plan::{nodes, plan, quorum, settings};

use crate::offline::create_secrets;
use crate::roll::Effect;
use crate::run::{Run, silence, unconfigured};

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

impl Run<'_> {
    pub async fn apply(&mut self, options: Options) -> Result<()> {
        let Some(live) = self.survey(options).await? else {
            return Ok(());
        };
        milner_plan::upgrades::follow_cluster(&mut self.doc, &live.cluster, None);
        let kept = crate::restore::settings(&self.doc)?.or(live.cluster.settings.clone());
        let settings = Renderer::settings(&self.doc, kept.as_ref())?;
        if self.observer.secrets.is_none() {
            self.observer = Observer::new(Some(create_secrets(&mut self.doc)?))?;
        }
        let renderer = Renderer::new(&self.doc, self.secrets()?)?;
        let render = |node| renderer.render(node, &settings).map(|config| (node, config));
        let configs: Vec<(&Node, MachineConfig)> = self.doc.selected().map(render).collect::<Result<_>>()?;
        if !options.skip_unapproved {
            let known = configs.iter().filter_map(|(node, config)| {
                let config = live.at_its_versions(&self.doc, node, &settings, config);
                Some(live.compare(node, &config)?.changes(&node.name))
            });
            self.input.require(&self.doc, &known.flatten().collect::<Vec<_>>())?;
        }
        self.write_credentials(&settings)?;
        try_join_all(configs.iter().map(|(node, config)| self.configure(node, config, &settings, options)))
            .await
            .map(drop)
    }

    /// Looks until it is certain whether there is a cluster already: its settings and secrets must be kept.
    async fn survey(&self, options: Options) -> Result<Option<Live>> {
        let doc = &self.doc;
        let only_workers = doc.selected().all(|node| node.role == Role::Worker);
        let mut patience = self.patience();
        loop {
            let live = self.look().await?;
            let has_disk =
                |name: &&str| milner_plan::rebuild::vm_of(doc, name).is_some_and(|vm| vm.has_disk == Some(true));
            let unsure: Vec<&str> = match (&live.cluster.settings, live.cluster.has_secrets) {
                (Some(_), _) => Vec::new(),
                (None, true) => quorum::control_planes(doc).collect(),
                (None, false) => live.cluster.nodes.keys().map(String::as_str).collect(),
            };
            let unsure: Vec<&str> =
                unsure.into_iter().filter(|name| !quorum::is_blank(doc, &live.cluster, name)).collect();
            if live.cluster.settings.is_some() || (unsure.is_empty() && !only_workers) {
                return Ok(Some(live));
            }
            if options.no_wait || doc.select.is_empty() {
                return Ok(None);
            }
            if only_workers
                && !quorum::control_planes(doc)
                    .any(|name| unsure.contains(&name) && has_disk(&name) && self.not_running(name).is_none())
            {
                return Err(plan::no_control_plane(doc));
            }
            if unsure.iter().all(|name| self.not_running(name).is_some()) {
                self.check_running(unsure.iter().copied(), "it may belong to a cluster whose settings must be kept")?;
            }
            patience.pause(unsure.into_iter().map(|name| (name, silence(&live, name)))).await?;
        }
    }

    fn write_credentials(&self, settings: &Settings) -> Result<()> {
        let (doc, secrets) = (&self.doc, self.secrets()?);
        let written = [
            (Resource::Talosconfig, milner_machine::write_talosconfig(doc, secrets)?),
            (Resource::Kubeconfig, milner_machine::write_kubeconfig(doc, &settings::server(doc, settings), secrets)?),
        ];
        for (resource, _) in written.into_iter().filter(|(_, written)| *written) {
            self.did(nodes::credentials(doc, resource));
        }
        Ok(())
    }

    async fn configure(
        &self,
        node: &Node,
        config: &MachineConfig,
        settings: &Settings,
        options: Options,
    ) -> Result<()> {
        let name = node.name.as_str();
        let mut patience = self.patience();
        loop {
            let live = self.checked(self.observer.ask_talos(&self.doc, &[(name, node.role)]).await)?;
            let outcome = match (live.maintenance.get(name), live.cluster.facts(name)) {
                (Some(client), _) if !options.no_wait => {
                    Renderer::check_installable(&self.doc, settings)?;
                    match retryable(name, client.apply(config).await)? {
                        Ok(()) => return self.see_it_taken(node).await,
                        again => again,
                    }
                }
                (_, Some(facts)) if [RUNNING, "booting"].contains(&facts.stage.as_str()) => {
                    self.update(node, config, settings, &live, options).await?
                }
                _ => Err(silence(&live, name)),
            };
            match outcome {
                Err(obstacle) if !options.no_wait => {
                    self.check_running([name], "so it cannot be configured")?;
                    if node.role == Role::Worker && options.until_bootstrap && self.awaits_bootstrap().await {
                        return Ok(());
                    }
                    patience.pause([(name, obstacle)]).await?;
                }
                _ => return Ok(()),
            }
        }
    }

    /// A worker that already has its config may stay silent until etcd serves the VIP.
    async fn awaits_bootstrap(&self) -> bool {
        let names: Vec<_> = self.doc.control_planes().map(|node| (node.name.as_str(), node.role)).collect();
        let cluster = self.observer.ask_talos(&self.doc, &names).await.cluster;
        names.iter().all(|(name, _)| cluster.etcd(name).is_some_and(|etcd| etcd.has_data == Some(false)))
    }

    /// Waits until the node has left maintenance mode, so that its return there can only mean a failed install.
    async fn see_it_taken(&self, node: &Node) -> Result<()> {
        self.did(nodes::install(node));
        let mut patience = crate::patience::Patience::new(self.input.timeout.min(std::time::Duration::from_secs(30)));
        while !self.observer.ask_talos(&self.doc, &[(&node.name, node.role)]).await.maintenance.is_empty() {
            patience
                .pause([(node.name.as_str(), "Talos is taking its config".into())])
                .await
                .map_err(|_| unconfigured(&node.name))?;
        }
        Ok(())
    }

    /// The inner error is a reason to try again.
    async fn update(
        &self,
        node: &Node,
        config: &MachineConfig,
        settings: &Settings,
        live: &Live,
        options: Options,
    ) -> Result<Result<(), String>> {
        let config = &live.at_its_versions(&self.doc, node, settings, config);
        let (Some(state), Some(client)) = (live.compare(node, config), live.client(&node.name)) else {
            return Ok(Err(silence(live, &node.name)));
        };
        let changes = state.changes(&node.name);
        match self.input.require(&self.doc, &changes) {
            Err(_) if options.skip_unapproved => return Ok(Ok(())),
            consent => consent?,
        }
        if changes.is_empty() {
            return Ok(Ok(()));
        }
        // Staged, the difference stays visible until the node has rebooted, so an interrupted run resumes.
        let mode = if state.needs_reboot() { Apply::Staged } else { Apply::Live };
        let staged = |change: Change| match (mode, change.note.clone()) {
            (Apply::Staged, Some(note)) => change.note(format_args!("saved for its next boot; {note}")),
            (Apply::Staged, None) => change.note("saved for its next boot"),
            _ => change,
        };
        let apply = async || {
            let outcome = retryable(&node.name, client.apply(config, mode).await)?;
            Ok(outcome.map(|()| changes.into_iter().map(staged).for_each(|change| self.did(change))))
        };
        match Effect::of(node, &state).filter(|_| !options.no_wait) {
            Some(effect) => self.roll(node, effect, settings, apply).await,
            None => apply().await,
        }
    }
}

/// Prints Talos's warnings, and tells an error worth another try from a final one.
fn retryable(node: &str, outcome: CallResult<Vec<String>>) -> Result<Result<(), String>> {
    match outcome {
        Ok(warnings) => {
            warnings.iter().for_each(|warning| progress::warn(format!("{node}: {warning}")));
            Ok(Ok(()))
        }
        Err(error) if error.is_transient() => Ok(Err(error.to_string())),
        Err(error) => {
            let error = Error::from(error);
            Err(Error {
                message: format!("{node}: {}", error.message),
                hint: error.hint.replace("NAME", node),
                ..error
            })
        }
    }
}
