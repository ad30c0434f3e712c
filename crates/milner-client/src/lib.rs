//! Talks to Talos nodes and to Kubernetes. Every call has a deadline.

mod call;
mod configs;
pub mod kubernetes;
mod observe;
mod pace;
pub mod talos;
pub mod upgrades;

pub use call::{CallError, CallResult, Failure};
pub use configs::Renderer;
pub use observe::{Live, Observer};
pub use pace::rest_after;

/// Runs a tool's asynchronous part. Its work is waiting, so one thread is enough.
pub fn block_on<T>(work: impl Future<Output = milner_core::Result<T>>) -> milner_core::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(|cause| {
        milner_core::Error::failed("io", format!("cannot start the event loop: {cause}"), "check `ulimit -n`")
    })?;
    runtime.block_on(work)
}
