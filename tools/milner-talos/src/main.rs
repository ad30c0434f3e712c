//! Configures, bootstraps, drains and retires Talos nodes.
fn main() {}
