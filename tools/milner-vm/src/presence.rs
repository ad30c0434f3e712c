//! Tells a guest whose kernel runs from one that is hung or still in the firmware.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

const TALOS_PORT: u16 = 50000;
/// Long enough for a second ARP request.
const LIMIT: Duration = Duration::from_millis(1500);

/// Whether the port is open; `None` if nothing answers at the address.
pub fn talos_port(ip: Ipv4Addr) -> Option<bool> {
    match TcpStream::connect_timeout(&(ip, TALOS_PORT).into(), LIMIT) {
        Ok(_) => Some(true),
        Err(cause) => (cause.kind() == ErrorKind::ConnectionRefused).then_some(false),
    }
}

/// A refusal counts too: Talos closes its port while it installs and while it shuts down.
pub fn is_on_the_network(ip: Ipv4Addr) -> bool {
    talos_port(ip).is_some()
}
