//! Talks to Talos nodes and to Kubernetes. Every call has a deadline.

mod call;
pub mod kubernetes;
pub mod talos;

pub use call::{CallError, CallResult, Failure};
