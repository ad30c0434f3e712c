//! Manages the cluster's libvirt network and its DHCP reservations.
fn main() {}
