//! The lab's stand-in for a Talos node.
fn main() {}
