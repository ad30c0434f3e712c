//! Black-box scenarios that drive the tools in the lab.
