//! The look at the published ports. It asks nobody where none is configured and none is left over.

use milner_model::publishing::{Publishing, Service};
use milner_model::{Document, Endpoint, Result, Spec};
use milner_systemd::forwarders::Forwarders;
use milner_systemd::{linger, ports};
use milner_talos_api::kubernetes::Api;
use milner_talos_config::Secrets;

/// Fails if a port cannot be opened, so that nothing is made first.
pub fn look(doc: &mut Document, secrets: Option<&Secrets>) -> Result<()> {
    if !doc.scope().is_whole() || !doc.spec.has_this_machine_as_host() {
        return Ok(());
    }
    let forwarders = Forwarders::of(&doc.spec.cluster.name)?;
    let found = forwarders.look()?;
    let mut publishing = Publishing::default();
    if !found.is_empty() || !doc.spec.publish.is_empty() {
        // A restore opens no port, so a new host need not be ready for them yet.
        if doc.run.restore.is_none() {
            ports::check(&doc.spec, &forwarders, &found)?;
        }
        publishing.forwarders = found;
        publishing.services = services(doc, secrets)?;
        publishing.notes = notes(&doc.spec);
    }
    doc.status = doc.status.with_publishing(publishing).into();
    Ok(())
}

/// A teardown goes by the units' files, so a systemd that does not answer cannot hold up the rest of it.
pub fn look_at_files(doc: &mut Document) -> Result<()> {
    let publishing = Publishing {
        forwarders: Forwarders::of(&doc.spec.cluster.name)?.read()?,
        ..Publishing::default()
    };
    doc.status = doc.status.with_publishing(publishing).into();
    Ok(())
}

/// From the first control plane that answers.
fn services(doc: &Document, secrets: Option<&Secrets>) -> Result<Option<Vec<Service>>> {
    let (Some(secrets), Some(cluster)) = (secrets, doc.status.cluster.as_ref().present()) else {
        return Ok(None);
    };
    milner_talos_api::block_on(async {
        for node in doc.spec.control_planes() {
            if cluster.kubernetes.is_ok() && cluster.is_healthy_member(&node.name) {
                let address = doc.status.address_of(node);
                let api = Api::new(&Endpoint::at(address).to_string(), secrets)?;
                if let Ok(services) = api.services().await {
                    return Ok(Some(services));
                }
            }
        }
        Ok(None)
    })
}

fn notes(spec: &Spec) -> Vec<String> {
    let mut notes = Vec::new();
    for port in &spec.publish {
        let address = port.listen.ip();
        if *address != spec.network.gateway() && !ports::host_has_address(port) {
            let key = port.key();
            notes.push(format!(
                "publish.{key} waits for the address {address}, which this host lacks now"
            ));
        }
    }
    notes.dedup();
    if !spec.publish.is_empty() && !linger::is_on() {
        notes.push(format!(
            "the published ports close at logout until lingering is on; if `up` may not turn it on, run {}",
            linger::command()
        ));
    }
    notes
}
