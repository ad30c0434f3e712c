//! Dials a guest's port from its host, which tells one whose kernel runs from one that is hung or still in the firmware.

use std::io::{ErrorKind, Read};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use milner_model::spec::Host;

use crate::Shell;

/// Long enough for a second ARP request.
const LIMIT: Duration = Duration::from_millis(1500);
const GREETING_LIMIT: Duration = Duration::from_secs(5);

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
        Self::dial(host, ip, port, "")
    }

    /// Open only once sshd greets. systemd may listen in its place long before.
    pub fn probe_ssh(host: &Host, ip: Ipv4Addr) -> Self {
        Self::dial(host, ip, 22, "SSH-")
    }

    fn dial(host: &Host, ip: Ipv4Addr, port: u16, greeting: &str) -> Self {
        if host.remote().is_some() {
            return Self::dial_over_ssh(host, ip, port, greeting);
        }
        match TcpStream::connect_timeout(&(ip, port).into(), LIMIT) {
            Ok(mut stream) => {
                let mut said = vec![0; greeting.len()];
                let read = stream
                    .set_read_timeout(Some(GREETING_LIMIT))
                    .and_then(|()| stream.read_exact(&mut said));
                if read.is_ok() && said == greeting.as_bytes() {
                    Self::Open
                } else {
                    Self::Closed
                }
            }
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Self::Closed,
            Err(_) => Self::Unreachable,
        }
    }

    /// A tunnel would not tell a refusal from silence.
    fn dial_over_ssh(host: &Host, ip: Ipv4Addr, port: u16, greeting: &str) -> Self {
        let limit = if greeting.is_empty() {
            LIMIT
        } else {
            GREETING_LIMIT
        }
        .as_secs_f32();
        let read = format!(
            "exec </dev/tcp/{ip}/{port} && echo connected && head -c {}",
            greeting.len()
        );
        match Shell::open(host)
            .and_then(|shell| shell.ask(&format!("timeout {limit} bash -c '{read}'")))
        {
            Ok(answer) if answer.status == 0 && answer.text.ends_with(greeting) => Self::Open,
            Ok(answer)
                if answer.text.starts_with("connected")
                    || answer.text.contains("Connection refused") =>
            {
                Self::Closed
            }
            _ => Self::Unreachable,
        }
    }

    /// `None` if nothing answers.
    pub fn is_open(self) -> Option<bool> {
        (self != Self::Unreachable).then_some(self == Self::Open)
    }
}
