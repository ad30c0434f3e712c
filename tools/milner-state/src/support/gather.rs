//! What goes into the archive. A log goes in only if every secret that it could hold is known.

use milner_cli::Input;
use milner_libvirt::Hosts;
use milner_model::cluster::Talos;
use milner_model::{Document, Error, Node, Patch, Request, Result, Spec};
use milner_redact::MASK;
use milner_talos_api::Live;
use milner_talos_api::talos::logs::Log;
use milner_talos_config::secret_values::{Which, learn};

use super::archive::Archive;
use super::{secrets, xml};
use crate::doctor::Examination;
use crate::{doctor, live, look};

/// Of each service's log.
const MOST_LINES: u32 = 2000;

pub fn everything(archive: &mut Archive, mut doc: Document) -> Result<()> {
    let public = without_patch_text(doc.clone());
    archive.secrets.public = serde_json::to_string(&public).unwrap_or_default();
    archive.add("spec.json", Result::<_>::Ok(public));
    let learned = secrets::learn_all(&mut archive.secrets, &doc.spec);
    if let Err(error) = &learned {
        withhold_logs(archive, "logs", error);
    }

    let mut withheld = Vec::new();
    let Examination { report, hosts, .. } = milner_talos_api::block_on(async {
        let examination = doctor::examine(&mut doc).await;
        let live = examination.live.as_ref();
        for node in doc.selected() {
            let name = &node.name;
            if let Err(error) = learn_active_config(archive, name, live).await {
                withhold_logs(archive, &format!("logs/{name}"), &error);
                withheld.push(name.clone());
            } else if learned.is_ok() {
                let console = console_log(&doc, node, examination.hosts.as_ref());
                let console = console.map(|log| milner_diagnose::console::readable(&log));
                archive.add(&format!("logs/{name}/console.log"), console);
                add_talos_logs(archive, name, live).await;
            }
        }
        Ok(examination)
    })?;

    let report = report
        .without_evidence(|node| learned.is_err() || withheld.iter().any(|name| name == node));
    archive.add("findings.json", Result::<_>::Ok(report));
    let plan = hosts.and_then(|hosts| look::plan_on(doc.clone(), &hosts, &Request::Up));
    archive.add("plan.json", plan.map(without_patch_text));
    if milner_doctor::is_session(&doc.spec.host) {
        for file in ["state.json", "xml"] {
            archive.leave_out(file, "host.uri is a session's");
        }
    } else {
        xml::add_all(archive, &doc.spec);
        archive.add("state.json", live::observe(without_patch_text(doc)));
    }
    Ok(())
}

fn console_log(doc: &Document, node: &Node, hosts: Result<&Hosts, &Error>) -> Result<Vec<u8>> {
    let home = doc.scope().home_of(&node.name);
    match hosts.map_err(Error::clone)?.get(&home.name) {
        Some(libvirt) => libvirt.console_log(doc.scope(), node),
        None => doc.status.check_hosts_answer().map(|()| Vec::new()),
    }
}

/// The cluster's name and URI may still be legible, and are all that the XML needs.
pub fn without_config(archive: &mut Archive, input: &Input, error: &Error) {
    // The error may quote a value.
    learn(&mut archive.secrets, &error.message, Which::ByName);
    for file in ["spec.json", "state.json", "plan.json", "findings.json"] {
        archive.leave_out(file, error);
    }
    withhold_logs(archive, "logs", error);
    match milner_config::load_teardown(None, input.config.as_deref(), &input.set) {
        Ok(spec) => xml::add_all(archive, &spec),
        Err(error) => archive.leave_out("xml", error),
    }
}

fn withhold_logs(archive: &mut Archive, folder: &str, cause: &Error) {
    let reason = format!("not every secret is known, so they cannot be cleaned: {cause}");
    archive.leave_out(folder, reason);
}

/// A patch that is typed into `--set` is the one kind that a document holds, rather than points to.
fn without_patch_text(mut doc: Document) -> Document {
    let mut spec = Spec::clone(&doc.spec);
    for patch in spec.nodes.iter_mut().flat_map(|node| &mut node.patches) {
        if let Patch::Text { text } = patch {
            *text = MASK.into();
        }
    }
    for set in &mut spec.sets {
        if set.contains("patches") {
            *set = format!("{}={MASK}", set.split('=').next().unwrap_or_default());
        }
    }
    doc.spec = spec.into();
    doc
}

/// A node's config may still hold a password that the patches have dropped.
async fn learn_active_config(
    archive: &mut Archive,
    node: &str,
    live: Result<&Live, &Error>,
) -> Result<()> {
    if let Ok(live) = live
        && let Some(client) = live.client(node)
    {
        let config = client.active_config().await?;
        learn(
            &mut archive.secrets,
            &String::from_utf8_lossy(&config),
            Which::ByName,
        );
    }
    Ok(())
}

async fn add_talos_logs(archive: &mut Archive, node: &str, live: Result<&Live, &Error>) {
    let kernel = format!("logs/{node}/kernel.log");
    let live = match live {
        Ok(live) => live,
        Err(error) => return archive.leave_out(&kernel, error),
    };
    let Some(client) = live.client(node) else {
        return match live.cluster.nodes.get(node) {
            Some(Talos::Silent(reason)) => archive.leave_out(&kernel, reason),
            Some(Talos::Maintenance(_)) => archive.leave_out(&kernel, "it is in maintenance mode"),
            _ => archive.leave_out(&kernel, "it does not take this cluster's certificate"),
        };
    };
    archive.add(&kernel, client.log(Log::Kernel).await);
    let services = match client.services().await {
        Ok(services) => services,
        Err(error) => return archive.leave_out(&format!("logs/{node}"), error),
    };
    for service in services {
        let log = client
            .log(Log::Service(&service.id, Some(MOST_LINES)))
            .await;
        archive.add(
            &format!("logs/{node}/{}.log", service.id.replace('/', "-")),
            log,
        );
    }
}
