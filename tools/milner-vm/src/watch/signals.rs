//! Holds a signal back while a console's pool is open, so that the pool does not outlive the watch.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

pub struct Signals {
    is_idle: Arc<AtomicBool>,
    has_come: Arc<AtomicBool>,
}

impl Signals {
    pub fn catch() -> Self {
        let signals = Self {
            is_idle: Arc::new(true.into()),
            has_come: Arc::default(),
        };
        // Without a handler the signal still ends the watch, and the next run removes the pool.
        let _ = signals.register(SIGTERM);
        let _ = signals.register(SIGINT);
        signals
    }

    fn register(&self, signal: i32) -> io::Result<()> {
        flag::register_conditional_default(signal, self.is_idle.clone())?;
        flag::register(signal, self.has_come.clone())?;
        // A second signal does not wait.
        flag::register(signal, self.is_idle.clone())?;
        Ok(())
    }

    /// Lets `work` finish before a signal ends the process.
    pub fn defer_during(&self, work: impl FnOnce()) {
        self.is_idle.store(false, Ordering::SeqCst);
        work();
        self.is_idle.store(true, Ordering::SeqCst);
        if self.has_come.load(Ordering::SeqCst) {
            let _ = low_level::raise(SIGTERM);
        }
    }
}
