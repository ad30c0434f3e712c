//! What a verb prints on stdout.

use std::io::{self, Write};
use std::time::Duration;

use console::Term;
use milner_model::{Code, Error, Exit, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::Serialize;

use crate::{command, text};

/// What a verb prints, and how the tool then exits.
#[derive(Debug, Default)]
pub struct Output {
    pub(crate) text: String,
    pub(crate) exit: Option<Exit>,
}

impl Output {
    /// Text that is printed as it is, such as YAML or a log.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            exit: None,
        }
    }

    /// Text that is fitted to the terminal.
    pub fn for_people(text: impl AsRef<str>) -> Self {
        Self::text(text::fit(&command::reword(text.as_ref()), &Term::stdout()))
    }

    pub fn json(value: &impl Serialize) -> Result<Self> {
        Ok(Self::text(
            serde_json::to_string_pretty(value).map_err(not_json)? + "\n",
        ))
    }

    /// JSON with fixes in it, which name the command that this user has.
    pub fn report(value: &impl Serialize) -> Result<Self> {
        Ok(Self::text(command::reword(&Self::json(value)?.text)))
    }

    /// Exits 4 after printing, if `found`.
    pub fn check(self, found: bool) -> Self {
        Self {
            exit: found.then_some(Exit::CheckFound),
            ..self
        }
    }
}

pub(crate) fn not_json(cause: serde_json::Error) -> Error {
    Error::input(
        Code::BadOutput,
        format!("cannot write JSON: {cause}"),
        "use UTF-8 paths",
    )
}

pub(crate) fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        // A reader that has seen enough, such as `head`, is not a failure.
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("write to", "stdout".as_ref(), cause))
        }
        _ => Ok(()),
    }
}

/// Pauses for this long, unless the program that reads stdout ends first. Says whether it has.
pub fn reader_leaves_within(pause: Duration) -> bool {
    let (stdout, pause) = (io::stdout(), Timespec::try_from(pause).ok());
    poll(
        &mut [PollFd::new(&stdout, PollFlags::empty())],
        pause.as_ref(),
    )
    .is_ok_and(|ready| ready > 0)
}
