//! Takes the looks that a request needs, and hands the status to the planner.

mod apps;
mod publish;
pub mod vms;

use std::collections::BTreeMap;

use milner_libvirt::Hosts;
use milner_model::cluster::Talos;
use milner_model::configs::Configs;
use milner_model::{Document, Request, Resource, Result, Settings, Step, settings};
use milner_plan::upgrades;
use milner_talos_api::kubernetes::deprecated_apis;
use milner_talos_api::{Live, Observer, block_on};
use milner_talos_config::{Renderer, Secrets, kubeconfig_is_current, talosconfig_is_current};

pub fn plan(mut doc: Document, request: &Request) -> Result<Document> {
    let hosts = Hosts::look(&mut doc)?;
    plan_on(doc, &hosts, request)
}

/// The same, for a document that has just seen the hosts.
pub fn plan_on(mut doc: Document, hosts: &Hosts, request: &Request) -> Result<Document> {
    match request {
        Request::Up | Request::Reboot | Request::Replace | Request::Rebuild => {
            vms::look(&mut doc, hosts)?;
            look_at_nodes(&mut doc, request)?
        }
        Request::Down => {
            look_at_control_planes(&mut doc)?;
            publish::look_at_files(&mut doc)?;
        }
        Request::Stop { force: false } | Request::ForgetHost(_) => {
            look_at_control_planes(&mut doc)?
        }
        Request::Stop { force: true } | Request::DeleteVolume(_) | Request::ForgetDrive => {}
    }
    doc.plan = milner_plan::plan(doc.scope(), request)?.into();
    Ok(doc)
}

/// Its connections end with the runtime that it ran in.
async fn look(doc: &Document, secrets: Option<Secrets>, with_workers: bool) -> Result<Live> {
    let observer = Observer::new(secrets)?;
    let live = observer.look(doc.scope(), |_| with_workers).await?;
    Ok(live.with_volumes().await)
}

/// A teardown and a stop only look for reasons to be careful, so they do without the secrets.
fn look_at_control_planes(doc: &mut Document) -> Result<()> {
    doc.use_recorded_secrets_dir();
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir).ok().flatten();
    let live = block_on(look(doc, secrets, false)).or_else(|_| block_on(look(doc, None, false)))?;
    doc.status = doc.status.with_cluster(live.cluster).into();
    Ok(())
}

fn look_at_nodes(doc: &mut Document, request: &Request) -> Result<()> {
    let secrets = Secrets::load(&doc.spec.cluster.secrets_dir)?;
    let (mut live, apps) = block_on(async {
        let live = look(doc, secrets.clone(), true).await?;
        let apps = apps::look(doc, &live, secrets.as_ref()).await?;
        Ok((live, apps))
    })?;
    doc.status = doc.status.with_apps(apps).into();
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
    if let (Some(secrets), Some(running)) = (&secrets, &live.cluster.settings)
        && let Some(wanted) = &doc.spec.cluster.kubernetes_version
        && wanted.0.minor > running.kubernetes_version.0.minor
        && let Ok(kubernetes) = &mut live.cluster.kubernetes
    {
        // Where an API server does not answer now, the upgrade asks it again.
        let asked = async { Ok(deprecated_apis(&doc.spec, secrets).await.ok()) };
        kubernetes.deprecated_apis = block_on(asked)?;
    }
    doc.status = doc.status.with_cluster(live.cluster.clone()).into();
    let host = doc
        .status
        .answering_hosts()
        .find(|host| !host.record.pools.is_empty());
    if let Some(version) = upgrades::version_to_follow(doc.scope(), &live.cluster, host) {
        doc.use_talos(version);
        // The name of the wanted ISO hangs on the version.
        Hosts::look(doc)?;
    }
    // Where there are no settings to render with, the planner says why.
    if let Ok(settings) = milner_plan::settings_for(doc.scope(), request) {
        let configs = compare_configs(doc, &live, secrets.as_ref(), &settings)?;
        doc.status = doc.status.with_configs(configs).into();
    }
    publish::look(doc, secrets.as_ref())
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
        let state = renderer.render(node, settings).map(|wanted| {
            let wanted = live.at_its_versions(doc.scope(), node, settings, &wanted);
            let mut state = live.compare(node, &wanted)?;
            let running = live.config(&node.name)?;
            state.refusal = renderer.check_volumes(node, running, &wanted).err();
            Some(state)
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
        refusal: renderer
            .check_cluster(&live.member_configs(doc.scope()), settings)
            .err(),
        images: live.wanted_images(doc.scope(), &renderer, settings),
        stale_credentials,
        secrets_digest: secrets.map(Secrets::digest),
    })
}

/// Selects a step's nodes, and looks at the host again, which earlier steps have changed.
pub fn for_step(doc: &Document, step: &Step) -> Result<Document> {
    let mut doc = Document {
        plan: Default::default(),
        ..doc.clone()
    };
    doc.run.select.clone_from(&step.select);
    doc.narrow(None, &[])?;
    Hosts::look(&mut doc)?;
    Ok(doc)
}
