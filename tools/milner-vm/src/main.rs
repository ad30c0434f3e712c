//! Manages the cluster's pools, disks and virtual machines.
fn main() {}
