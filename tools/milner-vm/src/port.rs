//! Dials Talos's port, which tells a guest whose kernel runs from one that is hung or still in the
//! firmware.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

use milner_talos_api::talos::PORT;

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
    pub fn probe(ip: Ipv4Addr) -> Self {
        match TcpStream::connect_timeout(&(ip, PORT).into(), LIMIT) {
            Ok(_) => Self::Open,
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => Self::Closed,
            Err(_) => Self::Unreachable,
        }
    }

    /// `None` if nothing answers.
    pub fn is_open(self) -> Option<bool> {
        (self != Self::Unreachable).then_some(self == Self::Open)
    }
}
