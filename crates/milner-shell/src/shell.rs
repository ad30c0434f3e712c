//! A bash on a host, which stays open so that a question costs one round trip.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use milner_model::spec::Host;
use milner_model::{Code, Error, Result};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::ssh;

const BASH: [&str; 3] = ["bash", "--norc", "-s"];
const PREAMBLE: &str = "export LC_ALL=C PATH=$PATH:/usr/sbin:/sbin";
/// It ends each answer, with the exit status.
const END: &str = "\u{1e}milner ";
const LOGIN_LIMIT: i64 = 8;
const HEARTBEAT: Duration = Duration::from_secs(5);
const SILENCE_LIMIT: Duration = Duration::from_secs(45);

/// What a command printed on stdout and stderr, without the last line end.
pub struct Answer {
    pub status: i32,
    pub text: String,
}

impl Answer {
    /// `None` if the command has failed.
    pub fn ok(self) -> Option<String> {
        (self.status == 0).then_some(self.text)
    }
}

pub struct Shell {
    host: Host,
    process: Mutex<(Child, BufReader<ChildStdout>)>,
}

impl Shell {
    pub fn open(host: &Host) -> Result<Self> {
        let mut command = ssh::command(host, &[]).unwrap_or(Command::new("env"));
        let started = command
            .args(BASH)
            .env_remove("BASH_ENV")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = started.map_err(|cause| lost(host, &format!("cannot run ssh: {cause}")))?;
        let stdout = child
            .stdout
            .take()
            .ok_or_else(|| lost(host, "it has no output"))?;
        let shell = Self {
            host: host.clone(),
            process: Mutex::new((child, BufReader::new(stdout))),
        };
        if !shell.speaks_in_time() {
            return Err(lost(host, &format!("no login within {LOGIN_LIMIT} s")));
        }
        shell.ask(PREAMBLE)?;
        Ok(shell)
    }

    /// ssh's own limit does not hold on a shared connection whose host has just vanished.
    fn speaks_in_time(&self) -> bool {
        self.send("echo");
        let (_, stdout) = &*self.process.lock().unwrap_or_else(PoisonError::into_inner);
        let limit = Timespec {
            tv_sec: LOGIN_LIMIT,
            tv_nsec: 0,
        };
        let limit = self.host.remote().and(Some(&limit));
        poll(&mut [PollFd::new(stdout.get_ref(), PollFlags::IN)], limit) != Ok(0)
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Fails only if the host does not answer.
    pub fn ask(&self, command: &str) -> Result<Answer> {
        self.ask_all([command]).map(|[answer]| answer)
    }

    /// Sends the commands together.
    pub fn ask_all<const N: usize>(&self, commands: [&str; N]) -> Result<[Answer; N]> {
        let mut process = self.process.lock().unwrap_or_else(PoisonError::into_inner);
        let (child, stdout) = &mut *process;
        let mut exchange = || {
            let mut script = String::new();
            for command in commands {
                script += &format!("{{ {command}\n}} </dev/null 2>&1; printf '\\n{END}%s\\n' $?\n");
            }
            child.stdin.as_mut()?.write_all(script.as_bytes()).ok()?;
            let answers: io::Result<Vec<_>> =
                commands.iter().map(|_| read_answer(stdout)).collect();
            answers.ok()?.try_into().ok()
        };
        exchange().ok_or_else(|| lost(&self.host, &last_words(child)))
    }
}

/// A shell that only keeps its open files, until this is dropped.
pub struct Hold(Arc<Shell>);

impl Shell {
    /// sshd may take hours to notice a client that has vanished, so the shell ends once it misses a heartbeat.
    pub fn hold(self) -> Hold {
        self.send(&format!(
            "while read -r -t {}; do :; done; exit",
            SILENCE_LIMIT.as_secs()
        ));
        let shell = Arc::new(self);
        let beating = Arc::downgrade(&shell);
        thread::spawn(move || {
            while beating.upgrade().is_some_and(|shell| shell.send("")) {
                thread::sleep(HEARTBEAT);
            }
        });
        Hold(shell)
    }

    /// Says whether the shell is still there to take it.
    fn send(&self, line: &str) -> bool {
        let (child, _) = &mut *self.process.lock().unwrap_or_else(PoisonError::into_inner);
        child
            .stdin
            .as_mut()
            .is_some_and(|stdin| writeln!(stdin, "{line}").is_ok())
    }
}

impl Hold {
    /// The host's name, if the shell has ended.
    pub fn lost_host(&self) -> Option<&str> {
        (!self.0.send("")).then_some(&self.0.host.name)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let (child, _) = self
            .process
            .get_mut()
            .unwrap_or_else(PoisonError::into_inner);
        let _ = child.kill();
        let _ = child.wait();
    }
}

fn read_answer(stdout: &mut impl BufRead) -> io::Result<Answer> {
    let mut text = String::new();
    loop {
        let mut line = Vec::new();
        if stdout.read_until(b'\n', &mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let line = String::from_utf8_lossy(&line);
        let Some(status) = line.strip_prefix(END) else {
            text += &line;
            continue;
        };
        return Ok(Answer {
            status: status.trim().parse().map_err(io::Error::other)?,
            text: text.trim_end_matches('\n').into(),
        });
    }
}

/// Why ssh has ended.
fn last_words(child: &mut Child) -> String {
    let _ = child.kill();
    let mut said = [0; 4096];
    let length = child
        .stderr
        .take()
        .and_then(|mut it| it.read(&mut said).ok());
    let said = String::from_utf8_lossy(&said[..length.unwrap_or(0)]);
    said.trim()
        .lines()
        .last()
        .unwrap_or("the connection has ended")
        .into()
}

fn lost(host: &Host, why: &str) -> Error {
    let Some(url) = host.remote() else {
        return Error::failed(Code::Io, format!("cannot run bash: {why}"), "install bash");
    };
    let machine = url.host_str().unwrap_or_default();
    Error::failed(
        Code::HostUnreachable,
        format!("the host {} does not answer: {why}", host.name),
        format!("`ssh {machine} true` must work without a prompt, with a key in your agent"),
    )
}
