//! Whether this user can listen where the config asks.

use std::io::{self, ErrorKind};
use std::net::{TcpListener, UdpSocket};

use milner_model::publishing::Forwarder;
use milner_model::spec::Published;
use milner_model::{Code, Error, Result, Spec};

use crate::forwarders::Forwarders;

/// Fails with all that stands in the way of the ports that do not listen yet.
pub fn check(spec: &Spec, forwarders: &Forwarders, found: &[Forwarder]) -> Result<()> {
    let mut errors = Vec::new();
    for port in &spec.publish {
        let own = found.iter().find(|own| own.name == port.name);
        if !own.is_some_and(|own| own.is_intact) {
            forwarders.check_can_start(&port.name)?;
        }
        let Err(cause) = TcpListener::bind(port.listen) else {
            continue;
        };
        let is_harmless = match cause.kind() {
            ErrorKind::AddrInUse => is_held_by_us(port, found),
            ErrorKind::AddrNotAvailable => may_come_later(spec, port, found),
            _ => own.is_some_and(|own| own.is_listening && own.listen == Some(port.listen)),
        };
        if !is_harmless {
            errors.push(refusal(spec, port, &cause));
        }
    }
    Error::gather(errors)
}

pub fn host_has_address(port: &Published) -> bool {
    UdpSocket::bind((*port.listen.ip(), 0)).is_ok()
}

/// A forwarder that is in another's way is stopped first.
fn is_held_by_us(port: &Published, found: &[Forwarder]) -> bool {
    for own in found {
        if own.is_listening && own.listen.is_some_and(|listen| port.clashes_with(listen)) {
            return true;
        }
    }
    false
}

/// An address that is published on already is no slip of the fingers. The bridge's comes with the network.
fn may_come_later(spec: &Spec, port: &Published, found: &[Forwarder]) -> bool {
    let address = port.listen.ip();
    let mut known = found.iter().filter_map(|own| own.listen);
    *address == spec.network.gateway() || known.any(|listen| listen.ip() == address)
}

fn refusal(spec: &Spec, port: &Published, cause: &io::Error) -> Error {
    let (key, listen) = (port.key(), port.listen);
    let (why, hint) = match cause.kind() {
        ErrorKind::PermissionDenied => {
            let numbers = spec.publish.iter().map(|port| port.listen.port());
            let lowest = numbers.min().unwrap_or(listen.port());
            (
                "the port needs privilege".to_owned(),
                format!(
                    "use a port from 1024 on, or let every user listen from {lowest} on: \
                     `echo net.ipv4.ip_unprivileged_port_start={lowest} | sudo tee /etc/sysctl.d/50-milner.conf \
                     && sudo sysctl -p /etc/sysctl.d/50-milner.conf`"
                ),
            )
        }
        ErrorKind::AddrInUse => (
            "the port is in use".to_owned(),
            format!(
                "`sudo ss -ltnp sport = :{}` shows by what; stop that, or change publish.{key}",
                listen.port()
            ),
        ),
        ErrorKind::AddrNotAvailable => (
            "this host has no such address".to_owned(),
            "`ip -4 -brief address` lists its addresses; `sudo tailscale up` brings Tailscale's"
                .to_owned(),
        ),
        _ => (cause.to_string(), format!("change publish.{key}")),
    };
    let message = format!("publish.{key} cannot listen on {listen}: {why}");
    Error::failed(Code::CannotListen, message, hint)
}
