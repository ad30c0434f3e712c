//! What goes into the archive.

use std::fs;

use milner_client::Live;
use milner_client::talos::logs::Log;
use milner_core::document::Schematic;
use milner_core::pipe::Input;
use milner_core::{Document, Error, Patch, Result, config, files, names};
use milner_host::{Explain, Libvirt};
use milner_machine::{KUBECONFIG_FILE, MASK, TALOSCONFIG_FILE};
use milner_plan::cluster::Talos;

use super::archive::Archive;
use super::secrets::Which;
use crate::doctor::{self, Examination};
use crate::{live, plan};

/// Of each service's log.
const MOST_LINES: u32 = 2000;
/// libvirt's VIR_DOMAIN_XML_INACTIVE.
const AS_DEFINED: u32 = 2;

pub fn everything(archive: &mut Archive, mut doc: Document) -> Result<()> {
    let spec = without_patch_text(doc.clone());
    archive.secrets.public = serde_json::to_string(&spec).unwrap_or_default();
    archive.json("spec.json", Ok(spec));
    let all_known = learn_secrets(archive, &doc);
    if let Err(error) = &all_known {
        withhold_logs(archive, "logs", error);
    }
    let mut withheld = Vec::new();

    let Examination { report, sight, .. } = milner_client::block_on(async {
        let examination = doctor::examine(&mut doc).await;
        for wanted in doc.selected() {
            let node = &wanted.name;
            let live = examination.live.as_ref();
            if let Some(client) = live.ok().and_then(|live| live.client(node)) {
                // It may still hold a password that the patches have dropped.
                match client.active_config().await {
                    Ok(config) => archive.secrets.learn(&String::from_utf8_lossy(&config), Which::ByName),
                    Err(error) => {
                        withhold_logs(archive, &format!("logs/{node}"), &error.into());
                        withheld.push(node.clone());
                        continue;
                    }
                }
            }
            if all_known.is_ok() {
                let console = examination
                    .sight
                    .as_ref()
                    .map_err(Error::clone)
                    .and_then(|it| it.libvirt.console_log(&doc, wanted));
                archive.text(&format!("logs/{node}/console.log"), console);
                talos_logs(archive, node, live).await;
            }
        }
        Ok(examination)
    })?;
    let report = report.without_evidence(|node| all_known.is_err() || withheld.iter().any(|it| it == node));
    archive.json("findings.json", Ok(report));
    let plan = sight.and_then(|sight| plan::plan_on(doc.clone(), &sight.host, &plan::Aim::default()));
    archive.json("plan.json", plan.map(without_patch_text));
    if milner_doctor::is_session(&doc) {
        ["state.json", "xml"].into_iter().for_each(|file| archive.lack(file, "host.uri is a session's"));
    } else {
        xml(archive, &doc);
        archive.json("state.json", live::observe(doc).and_then(live::State::into_document).map(without_patch_text));
    }
    Ok(())
}

/// The cluster's name and URI may still be legible, and are all that the XML needs.
pub fn without_config(archive: &mut Archive, input: &Input, error: &Error) {
    // The error may quote a value.
    archive.secrets.learn(&error.message, Which::ByName);
    for file in ["spec.json", "state.json", "plan.json", "findings.json"] {
        archive.lack(file, error);
    }
    withhold_logs(archive, "logs", error);
    match config::load_teardown(None, input.config.as_deref(), &input.set) {
        Ok(doc) => xml(archive, &doc),
        Err(error) => archive.lack("xml", error),
    }
}

fn withhold_logs(archive: &mut Archive, folder: &str, cause: &Error) {
    archive.lack(folder, format!("not every secret is known, so they cannot be cleaned: {cause}"));
}

/// A patch that is typed into `--set` is the one kind that a document holds, rather than points to.
fn without_patch_text(mut doc: Document) -> Document {
    for patch in doc.nodes.iter_mut().flat_map(|node| &mut node.patches) {
        if let Patch::Text { text } = patch {
            *text = MASK.into();
        }
    }
    for set in doc.sets.iter_mut().filter(|set| set.contains("patches")) {
        *set = format!("{}={MASK}", set.split('=').next().unwrap_or_default());
    }
    doc
}

/// Fails if a patch, a manifest or the schematic cannot be read. What is in the secrets folder can also be told by its shape.
fn learn_secrets(archive: &mut Archive, doc: &Document) -> Result<()> {
    for file in fs::read_dir(&doc.cluster.secrets_dir).into_iter().flatten().flatten() {
        let which = match file.file_name().to_string_lossy().as_ref() {
            TALOSCONFIG_FILE | KUBECONFIG_FILE => Which::ByName,
            name if name.starts_with("secrets") => Which::All,
            _ => continue,
        };
        archive.secrets.learn(&String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()), which);
    }
    doc.image.kernel_args.iter().for_each(|argument| archive.secrets.learn(argument, Which::ByName));

    let mut patches: Vec<&Patch> = Vec::new();
    for patch in doc.nodes.iter().flat_map(|node| &node.patches) {
        if !patches.contains(&patch) {
            patches.push(patch);
        }
    }
    let mut errors: Vec<Error> = patches
        .iter()
        .filter_map(|patch| patch.read().map(|text| archive.secrets.learn(&text, Which::All)).err())
        .collect();
    for path in &doc.cluster.manifests {
        let learned = files::yaml_tree(path).and_then(|files| {
            files.iter().try_for_each(|file| files::read_text(file).map(|text| archive.secrets.learn_manifests(&text)))
        });
        errors.extend(learned.err().map(|cause| Error::io("read", path, cause)));
    }
    if let Some(Schematic::File(path)) = &doc.image.schematic {
        let learned = files::read_text(path).map(|text| archive.secrets.learn(&text, Which::ByName));
        errors.extend(learned.err().map(|cause| Error::io("read", path, cause)));
    }
    Error::gather(errors)
}

async fn talos_logs(archive: &mut Archive, node: &str, live: Result<&Live, &Error>) {
    let kernel = format!("logs/{node}/kernel.log");
    let client = match live.map(|live| (live.client(node), live.cluster.nodes.get(node))) {
        Ok((Some(client), _)) => client,
        Ok((None, Some(Talos::Silent(reason)))) => return archive.lack(&kernel, reason),
        Ok((None, Some(Talos::Maintenance(_)))) => return archive.lack(&kernel, "it is in maintenance mode"),
        Ok(_) => return archive.lack(&kernel, "it does not take this cluster's certificate"),
        Err(error) => return archive.lack(&kernel, error),
    };
    archive.text(&kernel, client.log(Log::Kernel).await);
    match client.services().await {
        Ok(services) => {
            for id in services.into_iter().map(|service| service.id) {
                let file = format!("logs/{node}/{}.log", id.replace('/', "-"));
                archive.text(&file, client.log(Log::Service(&id, Some(MOST_LINES))).await);
            }
        }
        Err(error) => archive.lack(&format!("logs/{node}"), error),
    }
}

/// Every network and pool, since any can be in the way, but only the VMs that have this cluster's names.
fn xml(archive: &mut Archive, doc: &Document) {
    let connection = match Libvirt::connect(doc) {
        Ok(libvirt) => libvirt.connection,
        Err(error) => return archive.lack("xml", error),
    };
    archive.libvirt = connection.lib_version().ok();
    archive.text("xml/capabilities.xml", connection.capabilities().to("read the host's capabilities"));

    let domains = connection.list_all_domains(0).map(|all| {
        let named = all.iter().filter_map(|domain| Some((domain.name().ok()?, domain)));
        let ours = named.filter(|(name, _)| names::short(&doc.cluster.name, name).is_some());
        let both = ours.flat_map(|(name, domain)| {
            let live = domain.is_active().unwrap_or_default().then(|| (format!("{name}.live"), domain.xml_desc(0)));
            live.into_iter().chain([(name, domain.xml_desc(AS_DEFINED))])
        });
        both.collect::<Vec<_>>()
    });
    let networks = connection.list_all_networks(0);
    let networks = networks.map(|all| all.iter().filter_map(|it| Some((it.name().ok()?, it.xml_desc(0)))).collect());
    let pools = connection.list_all_storage_pools(0);
    let pools = pools.map(|all| all.iter().filter_map(|it| Some((it.name().ok()?, it.xml_desc(0)))).collect());
    for (kind, objects) in [("domains", domains), ("networks", networks), ("pools", pools)] {
        match objects.to(format!("list the {kind}")) {
            Ok(objects) => objects.into_iter().for_each(|(name, xml)| {
                archive.text(&format!("xml/{kind}/{name}.xml"), xml.to(format!("read {name}")))
            }),
            Err(error) => archive.lack(&format!("xml/{kind}"), error),
        }
    }
}
