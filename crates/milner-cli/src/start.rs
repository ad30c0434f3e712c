//! The whole of a tool's `main`: parse the arguments, run the verb, report the outcome.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use milner_model::document::json::Header;
use milner_model::{Code, Error, Exit, Result};
use serde::Serialize;

use crate::output::print;
use crate::{Output, board, command, manual, progress};

pub fn main<Cli: clap::Parser>(
    tool: &str,
    examples: &str,
    run: impl FnOnce(Cli) -> Result<Output>,
) -> ExitCode {
    let command = || manual::complete(Cli::command(), examples);
    let outcome = match command().try_get_matches() {
        Err(cause) => usage_error(tool, &cause),
        Ok(matches) => match (manual::Verb::of(&matches), Cli::from_arg_matches(&matches)) {
            (Some(verb), _) => verb.run(command()),
            (None, Ok(cli)) => run(cli),
            (None, Err(cause)) => usage_error(tool, &cause),
        },
    };
    board::clear();
    let exit = match outcome.and_then(|output| print(&output.text).map(|()| output.exit)) {
        Ok(exit) => exit,
        Err(error) => Some(report(tool, error)),
    };
    ExitCode::from(exit.map_or(0, u8::from))
}

/// What clap has to say of `command`'s arguments. For it `--help` and `--version` are errors too.
pub fn usage_error(command: &str, cause: &clap::Error) -> Result<Output> {
    let text = cause.to_string();
    if !cause.use_stderr() {
        return Ok(Output::text(command::reword(&text)));
    }
    let mut message = text.strip_prefix("error: ").unwrap_or("a verb is missing");
    for rest in ["\n\nUsage:", "\n\nFor more"] {
        message = message.split_once(rest).map_or(message, |(start, _)| start);
    }
    Err(Error::input(
        Code::Usage,
        message.replace("\n\n", "\n"),
        format!("see `{command} --help`"),
    ))
}

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    error: &'a Error,
}

/// One failure gets one message on stderr, from the first stage that has it, and JSON for whoever reads on.
fn report(tool: &str, mut error: Error) -> Exit {
    if error.tool.is_none() {
        let indent = |text: &str| text.trim_end().replace('\n', "\n        ");
        progress::say(format_args!(
            "error:  {}\nhint:   {}",
            indent(&error.message),
            indent(&error.hint)
        ));
        error.tool = Some(tool.to_owned());
    }
    let is_read_by_a_person = io::stdout().is_terminal() && io::stderr().is_terminal();
    if !is_read_by_a_person
        && let Ok(json) = serde_json::to_string(&Report {
            header: Header::of("Error"),
            error: &error,
        })
    {
        let _ = print(&(command::reword(&json) + "\n"));
    }
    error.exit
}
