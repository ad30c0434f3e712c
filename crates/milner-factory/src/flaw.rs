//! What is wrong with a schematic file. It never quotes a value: an embedded machine config may hold secrets.

use std::fmt;
use std::path::Path;

use milner_model::names;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, ExternalMessageSource};

pub(crate) const DEEPEST: usize = 64;
pub(crate) const MOST_ALIASES: usize = 1000;
pub(crate) const MOST_VALUES: usize = 100_000;

/// What is wrong with a schematic, and where.
#[derive(Clone, Debug)]
pub struct Flaw {
    line: Option<u64>,
    problem: String,
}

impl Flaw {
    pub(crate) fn new(line: Option<u64>, problem: impl fmt::Display) -> Self {
        Self {
            line,
            problem: problem.to_string(),
        }
    }

    /// Adds what the line has that an editor would hide.
    pub(crate) fn with_oddity(mut self, text: &str) -> Self {
        if let Some(line) = self.line
            && let Some(oddity) = milner_files::oddity(text, line as usize)
        {
            self.problem += &format!("; {oddity}");
        }
        self
    }

    pub fn in_file(&self, path: &Path) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", path.display(), self.problem)
    }
}

pub(crate) fn explain(cause: &Error) -> Flaw {
    let too_deep = || format!("it is nested deeper than the limit of {DEEPEST}");
    let problem = match cause {
        Error::AliasError { error, .. } => explain(error).problem,
        Error::SerdeUnknownField {
            field, expected, ..
        } => match names::nearest(field, expected.iter().copied()) {
            Some(real) => format!("unknown key `{field}`; did you mean `{real}`?"),
            None => format!("unknown key `{field}`"),
        },
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => too_deep(),
        Error::ExternalMessage { source, .. } => match &**source {
            // The scanner reads ahead through brackets, and so meets a limit of its own first.
            ExternalMessageSource::Parser(scan) if scan.info().contains("recursion limit") => {
                too_deep()
            }
            ExternalMessageSource::Parser(scan) => format!("not YAML: {}", scan.info()),
            _ => "not YAML".into(),
        },
        Error::InvalidScalar { ty: "boolean", .. } => "expected true or false".into(),
        Error::InvalidScalar { ty: "u8", .. } => {
            "expected a number from 0 to 255, without quotes".into()
        }
        Error::InvalidScalar { .. } => "expected a number, without quotes".into(),
        Error::Budget {
            breach: BudgetBreach::Aliases { .. },
            ..
        } => {
            format!("it has more aliases than the limit of {MOST_ALIASES}")
        }
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            format!(
                "with its aliases written out, it is past the limit of {MOST_VALUES} values or 64MiB"
            )
        }
        Error::DuplicateMappingKey { .. } => "a key is there twice".into(),
        Error::Unexpected { expected, .. } => {
            format!("expected a {}", expected.trim_end_matches(" start"))
        }
        _ => "this does not fit a schematic".into(),
    };
    Flaw::new(cause.location().map(|at| at.line()), problem)
}
