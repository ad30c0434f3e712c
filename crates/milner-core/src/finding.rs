//! What a check of the host or a diagnosis of a node has found.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The check could not be made.
    Unchecked,
    Warning,
    /// It is certain to fail.
    Error,
}

crate::display_as_serialized!(Severity);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// Stable. docs/findings.md lists them all.
    pub code: String,
    pub severity: Severity,
    pub node: Option<String>,
    pub message: String,
    /// What was seen: a line of a console or a log, a route, a figure.
    pub evidence: Vec<String>,
    pub fix: String,
}

impl Finding {
    pub fn new(severity: Severity, code: &str, message: impl Display, fix: impl Display) -> Self {
        let (message, fix) = (message.to_string(), fix.to_string());
        Self { code: code.to_owned(), severity, node: None, message, evidence: Vec::new(), fix }
    }

    pub fn on(self, node: &str) -> Self {
        Self { node: Some(node.to_owned()), ..self }
    }

    pub fn seen(mut self, evidence: impl IntoIterator<Item = impl Display>) -> Self {
        self.evidence.extend(evidence.into_iter().map(|line| line.to_string()));
        self
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        let evidence: String = finding.evidence.iter().map(|line| format!("\n  {line}")).collect();
        Error::failed(&finding.code, finding.message + &evidence, finding.fix)
    }
}
