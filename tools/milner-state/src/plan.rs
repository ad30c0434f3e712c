//! `milner-state plan` and `step`: takes the looks that a request needs, and hands the status to the planner.

use std::collections::BTreeMap;

use milner_cli::{Input, Output};
use milner_libvirt::Libvirt;
use milner_model::cluster::Talos;
use milner_model::configs::Configs;
use milner_model::{
    Code, Document, Error, HostStatus, Plan, Request, Resource, Result, Settings, Step, settings,
};
use milner_plan::upgrades;
use milner_talos_api::{Live, Observer};
use milner_talos_config::{Renderer, Secrets, kubeconfig_is_current, talosconfig_is_current};

use crate::{doctor, show};

#[derive(clap::Args)]
pub struct Options {
    /// Exit 4 if there is any change, or anything that no step can bring about
    #[arg(long)]
    check: bool,
    /// Check the host too: warn on stderr, and fail if the plan is certain to
    #[arg(long)]
    preflight: bool,
    /// Also give the selected nodes new VMs on the same disks
    #[arg(long, group = "request")]
    replace: bool,
    /// Also restart the selected nodes, one at a time
    #[arg(long, group = "request")]
    reboot: bool,
    /// Also wipe the selected nodes' system disks
    #[arg(long, group = "request")]
    rebuild: bool,
    /// Plan only the deletion of this persistent volume
    #[arg(long, group = "request", value_name = "NAME")]
    delete_volume: Option<String>,
    /// Plan only giving up the pools whose drive is missing
    #[arg(long, group = "request")]
    forget_drive: bool,
}

impl Options {
    fn request(&self, doc: &Document) -> Request {
        match self {
            Self {
                delete_volume: Some(name),
                ..
            } => Request::DeleteVolume(name.clone()),
            Self {
                forget_drive: true, ..
            } => Request::ForgetDrive,
            _ if doc.spec.teardown => Request::Down,
            Self { replace: true, .. } => Request::Replace,
            Self { reboot: true, .. } => Request::Reboot,
            Self { rebuild: true, .. } => Request::Rebuild,
            _ => Request::Up,
        }
    }
}

pub fn run(doc: Document, options: &Options, table: bool) -> Result<Output> {
    let request = options.request(&doc);
    let doc = if options.preflight {
        doctor::checked_plan(doc, &request)?
    } else {
        plan(doc, &request)?
    };
    let is_as_asked = doc.plan.changes.is_empty() && doc.plan.unmet.is_empty();
    Ok(crate::print(&doc, table, show::plan)?.check(options.check && !is_as_asked))
}

/// The document of a teardown, which needs only the cluster's name.
pub fn teardown(name: Option<&str>, input: &Input) -> Result<Document> {
    if input.role.is_some() || !input.node.is_empty() {
        let message = "a teardown removes the whole cluster, and takes no --node or --role";
        let hint = "to remove one node, set `absent = true` for it and run `just up`";
        return Err(Error::input(Code::Usage, message, hint));
    }
    Ok(milner_config::load_teardown(name, input.config.as_deref(), &input.set)?.into())
}

pub fn look_at_host(doc: &mut Document) -> Result<HostStatus> {
    let host = Libvirt::connect(doc.spec.hosts.only())?.observe(doc.scope())?;
    Ok(doc.see(host))
}

pub fn plan(mut doc: Document, request: &Request) -> Result<Document> {
    let host = look_at_host(&mut doc)?;
    plan_on(doc, &host, request)
}

/// The same, for a document that has just seen this host.
pub fn plan_on(mut doc: Document, host: &HostStatus, request: &Request) -> Result<Document> {
    match request {
        Request::Up | Request::Reboot | Request::Replace | Request::Rebuild => {
            look_at_nodes(&mut doc, host, request)?
        }
        Request::Down => look_at_control_planes(&mut doc, host)?,
        Request::Stop { .. } | Request::DeleteVolume(_) | Request::ForgetDrive => {}
    }
    doc.plan = milner_plan::plan(doc.scope(), request)?;
    Ok(doc)
}

fn look(doc: &Document, secrets: Option<Secrets>, with_workers: bool) -> Result<Live> {
    let observer = Observer::new(secrets)?;
    milner_talos_api::block_on(async {
        let live = observer.look(doc.scope(), |_| with_workers).await?;
        Ok(live.with_volumes().await)
    })
}

/// The secrets serve only to list the data that is lost, so a teardown does without them.
fn look_at_control_planes(doc: &mut Document, host: &HostStatus) -> Result<()> {
    if let Some(folder) = &host.record.secrets_dir {
        doc.spec.cluster.secrets_dir.clone_from(folder);
    }
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir).ok().flatten();
    let live = look(doc, secrets, false).or_else(|_| look(doc, None, false))?;
    doc.status = doc.status.with_cluster(live.cluster);
    Ok(())
}

fn look_at_nodes(doc: &mut Document, host: &HostStatus, request: &Request) -> Result<()> {
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir)?;
    let mut live = look(doc, secrets.clone(), true)?;
    if secrets.is_none() && Secrets::are_promised(&doc.spec.cluster.secrets_dir) {
        for talos in live
            .cluster
            .nodes
            .values_mut()
            .filter(|talos| matches!(talos, Talos::Silent(_)))
        {
            *talos = Talos::Maintenance(None);
        }
    }
    doc.status = doc.status.with_cluster(live.cluster.clone());
    if let Some(version) = upgrades::version_to_follow(doc.scope(), &live.cluster, Some(host)) {
        doc.use_talos(version);
        // The name of the wanted ISO hangs on the version.
        look_at_host(doc)?;
    }
    // Where there are no settings to render with, the planner says why.
    if let Ok(settings) = milner_plan::settings_for(doc.scope(), request) {
        doc.status =
            doc.status
                .with_configs(compare_configs(doc, &live, secrets.as_ref(), &settings)?);
    }
    Ok(())
}

fn compare_configs(
    doc: &Document,
    live: &Live,
    secrets: Option<&Secrets>,
    settings: &Settings,
) -> Result<Configs> {
    // A bad patch is found before anything is made, with secrets that are then thrown away.
    let trial_secrets = secrets.cloned().map_or_else(Secrets::throwaway, Ok)?;
    let renderer = Renderer::new(doc.scope(), &trial_secrets)?;
    let mut states = BTreeMap::new();
    for node in doc.selected() {
        let wanted = renderer.render(node, settings);
        let state = wanted.map(|wanted| {
            live.compare(
                node,
                &live.at_its_versions(doc.scope(), node, settings, &wanted),
            )
        });
        states.extend(state.transpose().map(|state| (node.name.clone(), state)));
    }

    let server = settings::server(doc.scope(), settings);
    let mut stale_credentials = Vec::new();
    if !secrets.is_some_and(|secrets| talosconfig_is_current(&doc.spec, secrets)) {
        stale_credentials.push(Resource::Talosconfig);
    }
    if !secrets.is_some_and(|secrets| kubeconfig_is_current(&doc.spec, &server, secrets)) {
        stale_credentials.push(Resource::Kubeconfig);
    }
    Ok(Configs {
        states,
        images: live.wanted_images(doc.scope(), &renderer, settings),
        stale_credentials,
        secrets_digest: secrets.map(Secrets::digest),
    })
}

pub fn step_number(doc: &Document, index: usize) -> Result<Document> {
    let missing = || {
        Error::input(
            Code::Usage,
            format!("the plan has no step {index}"),
            "steps count from 0",
        )
    };
    for_step(doc, doc.plan.steps.get(index).ok_or_else(missing)?)
}

/// Selects a step's nodes, and looks at the host again, which earlier steps have changed.
pub fn for_step(doc: &Document, step: &Step) -> Result<Document> {
    let mut doc = Document {
        plan: Plan::default(),
        ..doc.clone()
    };
    doc.run.select.clone_from(&step.select);
    doc.narrow(None, &[])?;
    look_at_host(&mut doc)?;
    Ok(doc)
}
