//! `milner-net publish` and `milner-net unpublish`: open and close the host's ports that lead into the cluster.

use std::path::Path;

use milner_cli::{RecordChange, progress};
use milner_model::publishing::Forwarder;
use milner_model::spec::Published;
use milner_model::{Code, Document, Error, Result};
use milner_plan::publish;
use milner_systemd::forwarders::Forwarders;
use milner_systemd::{linger, ports};

pub fn publish(doc: &mut Document) -> Result<()> {
    let Some(targets) = doc.run.targets.clone() else {
        return Err(Error::input(
            Code::Usage,
            "the document does not say where the ports lead",
            "run `milner-state | milner-talos expose | milner-net publish`",
        ));
    };
    let spec = doc.spec.clone();
    let forwarders = Forwarders::of(&spec.cluster.name)?;
    let found = forwarders.look()?;
    ports::check(&spec, &forwarders, &found)?;

    for change in publish::removals(&spec, &found) {
        forwarders.remove(&change.name)?;
        doc.did(change);
    }
    // All are stopped first, since one may take another's port.
    let mut due = Vec::new();
    for port in &spec.publish {
        if let Some(&target) = targets.get(&port.name)
            && let Some(change) = publish::change(port, Some(target), &found)
        {
            forwarders.stop(&port.name)?;
            due.push((port, target, change));
        }
    }
    if !due.is_empty() {
        keep_systemd_running();
    }
    for (port, target, change) in due {
        forwarders.start(&port.name, port.listen, target)?;
        doc.did(change);
        mention_firewalld(port, &found);
    }
    Ok(())
}

pub fn unpublish(doc: &mut Document) -> Result<()> {
    let forwarders = Forwarders::of(&doc.spec.cluster.name)?;
    for own in forwarders.read()? {
        forwarders.remove(&own.name)?;
        doc.did(publish::removal(&own));
    }
    Ok(())
}

fn keep_systemd_running() {
    if linger::is_on() {
        return;
    }
    if linger::turn_on() {
        progress::say("turned lingering on, so that the ports are open without a login");
    } else {
        progress::warn(format!(
            "the ports are open only while you are logged in, until you run {}",
            linger::command()
        ));
    }
}

/// Only root may ask firewalld what it lets in. So this is said once, when a port is new.
fn mention_firewalld(port: &Published, found: &[Forwarder]) {
    let is_new = found.iter().all(|own| own.listen != Some(port.listen));
    if is_new && !port.listen.ip().is_loopback() && Path::new("/run/firewalld").exists() {
        progress::say(format!(
            "if firewalld blocks it: `sudo firewall-cmd --permanent --add-port={}/tcp && sudo firewall-cmd --reload`",
            port.listen.port()
        ));
    }
}
