//! What every tool shares: its flags, stdin and stdout, the lock, progress and the printing of errors.

pub mod board;
pub mod command;
mod input;
pub mod lock;
mod manual;
mod output;
pub mod progress;
pub mod relay;
mod start;
pub mod text;

use std::time::SystemTime;

pub use input::Input;
use milner_model::{Change, Document, Done, Timestamp};
pub use output::{Output, reader_leaves_within};
pub use start::{main, usage_error};

/// Tells the user of a change that has just been made.
pub fn announce(change: Change) -> Done {
    progress::say(&change);
    Done {
        change,
        at: Timestamp(SystemTime::now()),
    }
}

pub trait RecordChange {
    /// Records a change that was made, and tells the user.
    fn did(&mut self, change: Change);
}

impl RecordChange for Document {
    fn did(&mut self, change: Change) {
        self.run.done.push(announce(change));
    }
}
