//! What the node logs in one boot: the kernel's ring, and a log for each service.

use futures::Stream;
use serde_json::json;
use time::OffsetDateTime;

use super::Node;
use crate::sys;

#[derive(Clone)]
pub struct Entry {
    pub at: OffsetDateTime,
    /// The service in whose log the line is.
    pub source: &'static str,
    /// The line is in the kernel's log too.
    pub kernel: bool,
    pub text: String,
}

impl Node {
    pub fn record(&self, source: &'static str, kernel: bool, text: String) {
        self.journal.send_modify(|all| {
            all.push(Entry {
                at: OffsetDateTime::now_utc(),
                source,
                kernel,
                text,
            })
        });
    }

    /// A line from machined.
    pub fn say(&self, line: &str) {
        sys::log(line);
        self.record("machined", true, format!("[talos] {line}"));
    }

    pub fn controller_says(&self, controller: &str, message: &str, error: Option<&str>) {
        let error = error
            .map(|error| format!(", \"error\": {}", json!(error)))
            .unwrap_or_default();
        let line = format!(
            "{message} {{\"component\": \"controller-runtime\", \"controller\": {controller:?}{error}}}"
        );
        sys::log(&line);
        self.record("controller-runtime", true, format!("[talos] {line}"));
    }

    /// Logs an error, unless it is the one that `source` gave last time.
    pub fn note(&self, source: &'static str, error: &anyhow::Error) {
        let text = format!("{error:#}");
        if self
            .last_notes
            .lock()
            .is_ok_and(|mut last| last.insert(source, text.clone()).as_ref() != Some(&text))
        {
            sys::log(format_args!("{source}: {text}"));
            self.record(source, false, text);
        }
    }

    /// The entries so far, and then each batch of new ones.
    pub fn entries(&self) -> (Vec<Entry>, impl Stream<Item = Vec<Entry>> + use<>) {
        let mut journal = self.journal.subscribe();
        let past = journal.borrow_and_update().clone();
        let future = futures::stream::unfold((journal, past.len()), async |(mut journal, seen)| {
            journal.changed().await.ok()?;
            let new = journal.borrow_and_update()[seen..].to_vec();
            let seen = seen + new.len();
            Some((new, (journal, seen)))
        });
        (past, future)
    }
}
