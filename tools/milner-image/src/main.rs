//! Fetches, verifies and caches the Talos ISO.
fn main() {}
