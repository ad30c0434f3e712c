//! What a check of the host or a diagnosis of a node has found.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Code, Error, Spec};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Severity {
    /// The check could not be made.
    Unchecked,
    Warning,
    /// It is certain to fail.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub code: Code,
    pub severity: Severity,
    pub node: Option<String>,
    pub message: String,
    /// What was seen: a line of a console or a log, a route, a figure.
    pub evidence: Vec<String>,
    pub fix: String,
}

impl Finding {
    pub fn new(severity: Severity, code: Code, message: impl Display, fix: impl Display) -> Self {
        let (message, fix) = (message.to_string(), fix.to_string());
        Self {
            code,
            severity,
            node: None,
            message,
            evidence: Vec::new(),
            fix,
        }
    }

    pub fn on(self, node: &str) -> Self {
        Self {
            node: Some(node.to_owned()),
            ..self
        }
    }

    /// As [`Error::on_host`].
    pub fn on_host(self, spec: &Spec, name: &str) -> Self {
        let Error { message, hint, .. } =
            Error::failed(self.code, self.message, self.fix).on_host(spec, name);
        Self {
            message,
            fix: hint,
            ..self
        }
    }

    pub fn seen(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Self {
        self.evidence
            .extend(evidence.into_iter().map(|line| line.to_string()));
        self
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        let evidence: String = finding
            .evidence
            .iter()
            .map(|line| format!("\n  {line}"))
            .collect();
        Error::failed(finding.code, finding.message + &evidence, finding.fix)
    }
}

/// What a plan or a tool refuses, in its own words.
impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        error.code.error(error.message, error.hint)
    }
}

impl Code {
    pub fn error(self, message: impl Display, fix: impl Display) -> Finding {
        Finding::new(Severity::Error, self, message, fix)
    }

    pub fn warning(self, message: impl Display, fix: impl Display) -> Finding {
        Finding::new(Severity::Warning, self, message, fix)
    }

    pub fn unchecked(self, reason: impl Display, fix: impl Display) -> Finding {
        Finding::new(Severity::Unchecked, self, reason, fix)
    }
}
