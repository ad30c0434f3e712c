//! `milner-vm watch`: shows each guest's rung, and notices a stuck one long before a wait on its API would time out.

mod feed;
mod sentry;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use milner_core::pipe::{Input, Output};
use milner_core::{Error, Result};
use milner_host::Libvirt;
use milner_ladder::{Board, code};
use sentry::Sentry;
use signal_hook::consts::{SIGINT, SIGTERM};

const TICK: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Options {
    /// Go on until killed, instead of ending once every node has booted
    #[arg(long)]
    follow: bool,
    /// How long a guest may stay off the network with no sign of progress [default: 2m, or 8m when emulated]
    #[arg(long, env = "MILNER_BOOT_TIMEOUT", value_name = "TIME", value_parser = parse_time)]
    boot_timeout: Option<Duration>,
}

fn parse_time(text: &str) -> Result<Duration, &'static str> {
    humantime::parse_duration(text).map_err(|_| "write a time such as 90s or 15m")
}

/// Holds a signal back while a console's pool is open, so that the pool does not outlive the watch.
struct Signals {
    is_idle: Arc<AtomicBool>,
    has_come: Arc<AtomicBool>,
}

impl Signals {
    fn catch() -> Self {
        let signals = Self { is_idle: Arc::new(true.into()), has_come: Arc::default() };
        for signal in [SIGTERM, SIGINT] {
            // Without a handler the signal still ends the watch, and the next run removes the pool.
            let _ = signal_hook::flag::register_conditional_default(signal, signals.is_idle.clone())
                .and_then(|_| signal_hook::flag::register(signal, signals.has_come.clone()))
                // A second signal does not wait.
                .and_then(|_| signal_hook::flag::register(signal, signals.is_idle.clone()));
        }
        signals
    }

    fn hold<T>(&self, work: impl FnOnce() -> T) -> T {
        self.is_idle.store(false, Ordering::SeqCst);
        let outcome = work();
        self.is_idle.store(true, Ordering::SeqCst);
        if self.has_come.load(Ordering::SeqCst) {
            let _ = signal_hook::low_level::raise(SIGTERM);
        }
        outcome
    }
}

/// Ends well once every selected node has logged the end of its boot, or after `--timeout`.
pub fn run(input: &Input, options: &Options) -> Result<Output> {
    // A recipe runs this in the background, and may be killed.
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::TERM));
    let (doc, signals) = (input.read()?, Signals::catch());
    let mut board = Board::new(doc.nodes.iter().map(|node| node.name.as_str()));
    let mut sentries: Vec<Sentry> =
        doc.selected().map(|node| Sentry::new(&doc, node, options, input.timeout)).collect();
    let (began, mut libvirt) = (Instant::now(), Some(Libvirt::connect(&doc)?));
    loop {
        // Guests outlive a restart of libvirt, so the watch does too.
        libvirt = libvirt
            .or_else(|| Libvirt::connect(&doc).ok())
            .filter(|libvirt| sentries.iter_mut().all(|sentry| sentry.look(libvirt, &signals).is_ok()));
        if libvirt.is_some() {
            Error::gather(sentries.iter_mut().filter_map(|sentry| sentry.judge(&mut board)).map(code::end_of_watch))?;
        }
        let is_over = sentries.iter().all(Sentry::has_booted) || began.elapsed() > input.timeout;
        if is_over && (!options.follow || sentries.is_empty()) {
            return Output::json(&doc);
        }
        thread::sleep(TICK);
    }
}
