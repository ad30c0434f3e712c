//! A node's whole config: generated, patched, and checked for what no patch may change.

use milner_core::{Document, Error, Node, Result, Settings};

use crate::generate::{EXCLUDE_FROM_LOAD_BALANCERS, Generator, install_disk, machine_type};
use crate::{MachineConfig, Secrets, patch};

/// The same arguments and patch files always give the same config.
pub fn render(
    doc: &Document,
    node: &Node,
    settings: &Settings,
    secrets: &Secrets,
    installer_image: &str,
) -> Result<MachineConfig> {
    let mut config =
        MachineConfig { documents: Generator { doc, node, settings, secrets, installer_image }.documents() };
    // A later patch may put right what an earlier one broke, so only the result is judged.
    let mut refusal = None;
    for source in &node.patches {
        let refuse = |why: &str, hint: &str| {
            Error::input("bad-patch", format!("cannot apply {source} to {}: {why}", node.name), hint)
        };
        patch::apply(&mut config.documents, &source.read()?)
            .map_err(|why| refuse(&why, "correct the patch; docs/machine-config.md has the rules"))?;
        refusal = violation(&config, node, secrets).map(|(why, hint)| refusal.unwrap_or_else(|| refuse(why, hint)));
    }
    // Dropped only now, so that a patch that deletes it still applies once the last worker is gone.
    if !doc.has_workers() && !node.labels.contains_key(EXCLUDE_FROM_LOAD_BALANCERS) {
        for labels in config.documents.iter_mut().filter_map(|document| document.at_mut("machine.nodeLabels")) {
            labels.remove(EXCLUDE_FROM_LOAD_BALANCERS);
        }
    }
    refusal.map_or(Ok(config), Err)
}

/// The cause and the fix.
fn violation(config: &MachineConfig, node: &Node, secrets: &Secrets) -> Option<(&'static str, &'static str)> {
    if config.text("machine.type") != Some(machine_type(node.role)) {
        return Some(("it changes machine.type", "remove that from the patch: a node's name decides its role"));
    }
    if config.text("machine.ca.crt") != Some(secrets.os.certificate.encoded()) {
        return Some((
            "it changes machine.ca, which would lock milner out of the node",
            "remove that from the patch; to use secrets of your own, put them in secrets.yaml",
        ));
    }
    let names = [config.text("machine.network.hostname"), config.text_in("HostnameConfig", "hostname")];
    let automatic = config.text_in("HostnameConfig", "auto").is_some_and(|auto| auto != "off");
    if automatic || !names.into_iter().flatten().eq([node.hostname()]) {
        return Some(("it sets or removes the hostname", "remove that from the patch: nodes are found by their names"));
    }
    let disk = config.text("machine.install.disk");
    let selector = config.main().and_then(|main| main.at("machine.install.diskSelector"));
    let selects = selector.is_some_and(|selector| !selector.entries().is_empty())
        || config.document("UnattendedInstallConfig").is_some();
    if !node.volumes.is_empty() && (selects || disk != Some(&install_disk(node))) {
        return Some((
            "it changes the install disk, and the installer could overwrite a persistent volume",
            "remove the install disk from the patch: milner names the system disk by its serial",
        ));
    }
    (disk.is_none() && !selects).then_some(("it removes the install disk", "leave machine.install.disk in place"))
}
