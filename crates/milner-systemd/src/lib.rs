//! Units of the user's own systemd, and the ports that they forward.

mod addresses;
pub mod forwarders;
pub mod linger;
pub mod ports;
mod units;

pub use addresses::api_address;
pub use units::{Systemd, quoted};
