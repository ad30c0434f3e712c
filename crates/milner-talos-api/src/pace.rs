//! Keeps a wait from slowing the node that it waits for.
//!
//! Each look costs a node a TLS handshake and a dozen calls. That is nothing with KVM, but an emulated control plane
//! that is asked without a break spends half of its time on the answers.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// A node that answers within this needs no rest.
const PROMPT: Duration = Duration::from_millis(250);
/// A slow node rests this many times as long as it has worked.
const REST_FACTOR: u32 = 6;
const LONGEST_REST: Duration = Duration::from_secs(15);

/// How long to leave a node alone whose answers took this long.
fn rest_after(answering: Duration) -> Duration {
    (answering.saturating_sub(PROMPT) * REST_FACTOR).min(LONGEST_REST)
}

/// When the next look may begin. It waits as a whole, so that no answer in it is older than the others.
pub(crate) struct Pace(Mutex<Instant>);

impl Pace {
    pub fn new() -> Self {
        Self(Mutex::new(Instant::now()))
    }

    pub async fn rest(&self) {
        let until = *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sleep_until(until).await;
    }

    pub fn note_answer(&self, took: Duration) {
        let mut until = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *until = (Instant::now() + rest_after(took)).max(*until);
    }
}
