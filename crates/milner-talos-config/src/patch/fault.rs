//! The error that the steps of applying a patch share.

/// What is wrong in one document of a patch, and at which field.
pub(super) struct Fault {
    pub why: String,
    pub path: Vec<String>,
}

impl Fault {
    pub fn at(path: &[String], why: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            path: path.to_vec(),
        }
    }
}

impl From<String> for Fault {
    fn from(why: String) -> Self {
        Self::at(&[], why)
    }
}

pub(super) type Outcome<T = ()> = Result<T, Fault>;
