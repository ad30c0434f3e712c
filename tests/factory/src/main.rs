//! The lab's stand-in for the Talos Image Factory.
fn main() {}
