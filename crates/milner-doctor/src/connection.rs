//! Connects to libvirt for the checks.

use milner_libvirt::Libvirt;
use milner_model::{Code, Error, HostStatus, Result, Scope, Spec, names, spec};

const SYSTEM_URI: &str = "qemu:///system";

/// A connection, and what was observed through it.
pub struct Observation {
    pub libvirt: Libvirt,
    pub host: HostStatus,
}

pub fn is_session(host: &spec::Host) -> bool {
    let without_query = host.uri.split('?').next().unwrap_or_default();
    without_query.ends_with("/session")
}

/// The spec without what only the doctor lets pass, so that the rest of it can be validated.
pub fn stand_in_for_refusals(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    if is_session(spec.hosts.only()) {
        spec.hosts = spec::Host {
            uri: SYSTEM_URI.into(),
            ..spec.hosts.only().clone()
        }
        .into();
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
pub fn reach(scope: Scope) -> Result<Observation> {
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
    let libvirt = Libvirt::connect(scope.host)?;
    Ok(Observation {
        host: libvirt.observe(scope)?,
        libvirt,
    })
}
