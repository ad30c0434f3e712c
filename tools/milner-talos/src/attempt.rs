//! The outcome of a step that is repeated until it is done.

use milner_model::{Obstacle, Result};
use milner_talos_api::CallResult;

/// A step that has failed for good is an `Err` instead.
#[must_use]
pub enum Attempt {
    Done,
    /// It is to be tried again, because of this.
    Again(Obstacle),
}

impl Attempt {
    /// To be tried again, for a reason in the verb's own words.
    pub fn again(reason: impl std::fmt::Display) -> Self {
        Self::Again(Obstacle::other(reason))
    }
}

impl From<Obstacle> for Attempt {
    fn from(obstacle: Obstacle) -> Self {
        Self::Again(obstacle)
    }
}

/// Turns an error that may pass into an obstacle to wait for. Any other error ends the verb.
pub fn or_wait<T: From<Obstacle>>(outcome: CallResult<T>) -> Result<T> {
    match outcome {
        Err(error) if error.is_transient() => Ok(Obstacle::from(error).into()),
        other => Ok(other?),
    }
}
