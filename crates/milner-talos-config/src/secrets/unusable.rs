//! The error of the readers that import secrets.

const ACCEPTED: &str = "give a talosctl secrets.yaml, a controlplane.yaml, or a Terraform state or other file that holds its machine_secrets";

/// Why a file is of no use. It never quotes the file.
pub(super) struct Unusable {
    pub why: String,
    pub hint: String,
}

impl Unusable {
    /// With the hint that lists what can be imported.
    pub fn because(why: impl ToString) -> Self {
        Self::new(why.to_string(), ACCEPTED)
    }

    pub fn new(why: impl Into<String>, hint: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            hint: hint.into(),
        }
    }
}
