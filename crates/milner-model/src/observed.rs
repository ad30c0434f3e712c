//! The three answers that a look at anything can give.

use std::fmt;

/// What cannot be seen is unknown, and never absent. Nothing is created or deleted on a guess.
#[derive(Clone, Debug, PartialEq)]
pub enum Observed<T> {
    Unknown(Unseen),
    Absent,
    Present(T),
}

/// Why something is unknown.
#[derive(Clone, Debug, PartialEq)]
pub enum Unseen {
    /// No stage of the pipe has looked yet.
    NotAsked,
    /// A look failed, with this message.
    Failed(String),
}

impl fmt::Display for Unseen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotAsked => f.write_str("nothing has looked at it"),
            Self::Failed(message) => f.write_str(message),
        }
    }
}

impl<T> Default for Observed<T> {
    fn default() -> Self {
        Self::Unknown(Unseen::NotAsked)
    }
}

impl<T> Observed<T> {
    /// The outcome of a look that succeeded.
    pub fn seen(found: Option<T>) -> Self {
        found.map_or(Self::Absent, Self::Present)
    }

    pub fn as_ref(&self) -> Observed<&T> {
        match self {
            Self::Unknown(reason) => Observed::Unknown(reason.clone()),
            Self::Absent => Observed::Absent,
            Self::Present(thing) => Observed::Present(thing),
        }
    }

    /// `None` says nothing of whether it exists.
    pub fn present(self) -> Option<T> {
        match self {
            Self::Present(thing) => Some(thing),
            _ => None,
        }
    }

    pub fn is_present(&self) -> bool {
        matches!(self, Self::Present(_))
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown(_))
    }
}
