//! A command while it runs and once it has ended, and waiting for a condition.

use std::path::PathBuf;
use std::process::Child;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

/// Only a hang reaches this, however busy the machine is.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    let boots_real_talos = std::env::var("LAB_TIER").is_ok_and(|tier| tier == "talos");
    let builds_milner = std::env::var("MILNER_SCENARIO").is_ok_and(|it| it.contains("::systemd_"));
    Duration::from_secs(if boots_real_talos || builds_milner {
        3600
    } else {
        300
    })
});

/// Polls until `holds` is true, and fails the test if it never is.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < *PATIENCE, "gave up waiting until {what}");
        thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(2), Duration::from_millis(250)),
        );
    }
}

/// A command in a process group of its own, which is killed if it outlives this value.
pub struct Running {
    pub(crate) line: String,
    pub(crate) child: Child,
    /// With the extensions `out` and `err`, the files that take the command's output.
    pub(crate) log: PathBuf,
    pub(crate) started: Instant,
}

impl Running {
    pub fn is_done(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// What it has printed on stdout so far.
    pub fn stdout(&self) -> String {
        self.read("out")
    }

    /// What it has printed on stderr so far.
    pub fn stderr(&self) -> String {
        self.read("err")
    }

    /// Waits until it prints `text` on either stream, and fails if it ends without doing so.
    #[track_caller]
    pub fn until_it_says(&mut self, text: &str) {
        eventually(&format!("`{}` says {text:?}", self.line), || {
            let done = self.is_done();
            let said = self.stderr().contains(text) || self.stdout().contains(text);
            assert!(
                said || !done,
                "it ended without saying {text:?}\n{}",
                self.output()
            );
            said
        });
    }

    #[track_caller]
    pub fn wait(mut self) -> Output {
        eventually(&format!("`{}` ends", self.line), || self.is_done());
        self.output()
    }

    /// Sends SIGKILL to the whole process group.
    pub fn kill(mut self) -> Output {
        self.end();
        self.output()
    }

    /// Sends SIGINT to the whole process group, as Ctrl-C does, and waits.
    pub fn interrupt(mut self) -> Output {
        self.signal(Signal::INT);
        self.wait()
    }

    fn signal(&mut self, signal: Signal) {
        // The group exists only once setsid has run.
        while !self.is_done() && kill_process_group(Pid::from_child(&self.child), signal).is_err() {
            if self.started.elapsed() > *PATIENCE {
                return;
            }
            thread::yield_now();
        }
    }

    fn end(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().unwrap();
    }

    fn read(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.log.with_extension(extension)).unwrap_or_default())
            .into_owned()
    }

    fn output(&mut self) -> Output {
        let code = self
            .child
            .try_wait()
            .unwrap()
            .and_then(|status| status.code());
        Output {
            line: self.line.clone(),
            code,
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.is_done() {
            self.end();
            println!("killed while still running: {}", self.output());
        }
    }
}

/// How a command ended. The checks return it, so that they chain.
#[derive(Debug)]
pub struct Output {
    pub line: String,
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}\n{self}");
        self
    }

    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// Either stream holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stderr.contains(text) || self.stdout.contains(text),
            "expected {text:?}\n{self}"
        );
        self
    }

    /// Stderr holds `text` exactly once: one failure, one message.
    #[track_caller]
    pub fn says_once(self, text: &str) -> Self {
        assert!(
            self.stderr.matches(text).count() == 1,
            "expected {text:?} once on stderr\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(
            !self.stderr.contains(text) && !self.stdout.contains(text),
            "did not expect {text:?}\n{self}"
        );
        self
    }

    /// Stdout is one error document with this exit code and `code`, and stderr tells people the same, once.
    #[track_caller]
    pub fn error(self, exit: i32, code: &str) -> Self {
        let failed = self.any_error(exit);
        assert!(
            failed.json()["code"] == code,
            "expected the error code {code:?}\n{failed}"
        );
        failed
    }

    /// As [`Output::error`], whatever its `code`.
    #[track_caller]
    pub fn any_error(self, exit: i32) -> Self {
        let error = self.json();
        let text = |key: &str| error[key].as_str().unwrap_or_default();
        let complete = ["tool", "code", "message", "hint"]
            .iter()
            .all(|key| !text(key).is_empty());
        assert!(
            complete
                && text("apiVersion") == "milner/v1"
                && text("kind") == "Error"
                && error["exit"] == exit,
            "expected a complete error document with exit {exit}\n{self}"
        );
        self.exits(exit)
            .says_once(text("message").lines().next().unwrap())
            .never_says("panicked")
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("stdout is not one JSON value: {error}\n{self}"),
        }
    }

    /// The part of stdout's JSON at a pointer such as `/image/resolved/path`.
    #[track_caller]
    pub fn at(&self, pointer: &str) -> Value {
        match self.json().pointer(pointer) {
            Some(value) => value.clone(),
            None => panic!("stdout has nothing at {pointer}\n{self}"),
        }
    }

    /// As [`Output::at`], for a string.
    #[track_caller]
    pub fn text_at(&self, pointer: &str) -> String {
        self.at(pointer).as_str().unwrap().to_owned()
    }

    pub fn text(&self) -> String {
        self.stdout.trim().to_owned()
    }

    /// The lines of stdout that are not blank, trimmed and sorted.
    pub fn lines(&self) -> Vec<String> {
        let mut lines: Vec<_> = self
            .stdout
            .lines()
            .map(|line| line.trim().to_owned())
            .filter(|line| !line.is_empty())
            .collect();
        lines.sort();
        lines
    }
}

impl fmt::Display for Output {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let code = self.code.map_or("none".into(), |code| code.to_string());
        write!(
            out,
            "$ {}\n-- exit code: {code}\n-- stdout:\n{}\n-- stderr:\n{}",
            self.line, self.stdout, self.stderr
        )
    }
}
