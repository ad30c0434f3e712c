//! Shows the config, the live state and the plan; changes nothing.
fn main() {}
