//! What every tool has besides its own verbs: examples in its help, shell completions and man pages.

use std::path::PathBuf;

use clap::{ArgMatches, Command, FromArgMatches, Subcommand};
use milner_model::{Error, Result};

use crate::Output;

const MOST_EXAMPLES: usize = 3;

#[derive(Subcommand)]
pub(crate) enum Verb {
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    Man { folder: PathBuf },
}

impl Verb {
    pub fn of(matches: &ArgMatches) -> Option<Self> {
        matches
            .subcommand_name()
            .filter(|name| Self::has_subcommand(name))
            .and_then(|_| Self::from_arg_matches(matches).ok())
    }

    pub fn run(self, mut command: Command) -> Result<Output> {
        let mut script = Vec::new();
        match self {
            Self::Completions { shell } => {
                let name = command.get_name().to_owned();
                clap_complete::generate(shell, &mut command, name, &mut script);
            }
            Self::Man { folder } => {
                clap_mangen::generate_to(command, &folder)
                    .map_err(|cause| Error::io("write into", &folder, cause))?;
            }
        }
        Ok(Output::text(String::from_utf8_lossy(&script)))
    }
}

/// Adds those verbs, and gives each verb the lines of `examples` that use it.
pub(crate) fn complete(command: Command, examples: &str) -> Command {
    let (tool, about) = (
        command.get_name().to_owned(),
        command.get_about().cloned().unwrap_or_default(),
    );
    let long_about = command
        .get_long_about()
        .cloned()
        .unwrap_or_else(|| about.clone());
    let examples =
        format!("{examples}source <({tool} completions bash)\n{tool} man ~/.local/share/man/man1");
    with_examples(
        Verb::augment_subcommands(command)
            .about(about)
            .long_about(long_about),
        &tool,
        &examples,
    )
}

fn with_examples(command: Command, words: &str, examples: &str) -> Command {
    let uses = |line: &&str| {
        line.split(words)
            .skip(1)
            .any(|rest| rest.is_empty() || rest.starts_with([' ', ')']))
    };
    let lines: String = examples
        .lines()
        .filter(uses)
        .take(MOST_EXAMPLES)
        .map(|line| format!("\n  {line}"))
        .collect();
    command
        .after_help(format!("Examples:{lines}"))
        .mut_subcommands(|verb| {
            let words = format!("{words} {}", verb.get_name());
            with_examples(verb, &words, examples)
        })
}
