//! Connects to libvirt for the checks.

use milner_libvirt::{Hosts, Libvirt};
use milner_model::{Code, Document, Error, HostStatus, Result, Spec, names, spec};

const SYSTEM_URI: &str = "qemu:///system";

/// A connection, and what was observed through it.
#[derive(Clone, Copy)]
pub(crate) struct Observation<'a> {
    pub libvirt: &'a Libvirt,
    pub host: &'a HostStatus,
}

pub fn is_session(host: &spec::Host) -> bool {
    let without_query = host.uri.split('?').next().unwrap_or_default();
    without_query.ends_with("/session")
}

/// The spec without what only the doctor lets pass, so that the rest of it can be validated.
pub fn stand_in_for_refusals(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    if is_session(&spec.host) {
        spec.host.uri = SYSTEM_URI.into();
    }
    spec.network.bridge = spec
        .network
        .bridge
        .chars()
        .take(names::BRIDGE_MAX)
        .collect();
    spec
}

/// Connects and observes. A session is never opened, since that would start a daemon.
pub fn reach(hosts: &mut Hosts, doc: &mut Document) -> Result<()> {
    let scope = doc.scope();
    if is_session(scope.host) {
        let message = format!(
            "host.uri is {}, which cannot create a NAT network",
            scope.host.uri
        );
        return Err(Error::input(
            Code::BadConfig,
            message,
            format!("set host.uri = \"{SYSTEM_URI}\""),
        ));
    }
    hosts.look_again(doc)
}
