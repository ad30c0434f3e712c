//! Talks to Talos nodes and to Kubernetes. Every call has a deadline.

mod call;
pub mod kubernetes;
mod live;
mod observe;
mod pace;
pub mod talos;

pub use call::{CallError, CallResult, Failure};
pub use live::Live;
use milner_model::{Code, Error, Result};
pub use observe::Observer;

/// Runs a tool's asynchronous part. Its work is waiting, so one thread is enough.
pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|cause| {
            Error::failed(
                Code::Io,
                format!("cannot start the event loop: {cause}"),
                "check `ulimit -n`",
            )
        })?;
    runtime.block_on(work)
}
