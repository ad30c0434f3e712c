//! Runs commands on a host, and reaches its nodes. Another machine is reached through the user's own `ssh`,
//! and needs nothing of milner's.

mod port;
mod shell;
mod ssh;
pub mod tunnel;

use std::{panic, thread};

pub use port::Port;
pub use shell::{Answer, Hold, Shell};
pub use ssh::{proxy_command, wrapper as ssh_wrapper};

/// Works on all items at once, and returns the outcomes in their order.
pub fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    let mut items = items.into_iter();
    let first = items.next();
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.map(|item| scope.spawn(|| work(item))));
        let mut outcomes = Vec::from_iter(first.map(&work));
        for thread in threads {
            outcomes.push(thread.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        }
        outcomes
    })
}
