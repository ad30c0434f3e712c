//! Dials a guest's port from its host, which tells one whose kernel runs from one that is hung or still in the firmware.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use milner_model::spec::Host;

use crate::Shell;

/// Long enough for a second ARP request.
const LIMIT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
pub enum Port {
    Open,
    /// The kernel runs. Talos closes its port while it installs and while it shuts down.
    Closed,
    /// Nothing answers at the address.
    Unreachable,
}

impl Port {
    pub fn probe(host: &Host, ip: Ipv4Addr, port: u16) -> Self {
        if host.remote().is_some() {
            return Self::probe_over_ssh(host, ip, port);
        }
        match TcpStream::connect_timeout(&(ip, port).into(), LIMIT) {
            Ok(_) => Self::Open,
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Self::Closed,
            Err(_) => Self::Unreachable,
        }
    }

    /// A tunnel would not tell a refusal from silence.
    fn probe_over_ssh(host: &Host, ip: Ipv4Addr, port: u16) -> Self {
        let command = format!(
            "timeout {} bash -c ': </dev/tcp/{ip}/{port}'",
            LIMIT.as_secs_f32()
        );
        match Shell::open(host).and_then(|shell| shell.ask(&command)) {
            Ok(answer) if answer.status == 0 => Self::Open,
            Ok(answer) if answer.text.contains("Connection refused") => Self::Closed,
            _ => Self::Unreachable,
        }
    }

    /// `None` if nothing answers.
    pub fn is_open(self) -> Option<bool> {
        (self != Self::Unreachable).then_some(self == Self::Open)
    }
}
