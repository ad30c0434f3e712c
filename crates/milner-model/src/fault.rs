//! An error in a config, with the keys that caused it, so that it can be traced to their lines.

use std::fmt::Display;

use crate::{Code, Error, Result, Role, names};

pub type Checked<T = ()> = Result<T, Fault>;

pub fn bad_config(message: impl Display, hint: impl Display) -> Error {
    Error::input(Code::BadConfig, message, hint)
}

/// Refuses the config unless a rule holds.
pub fn ensure(holds: bool, message: impl Display, hint: impl Display) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(bad_config(message, hint))
    }
}

pub struct Fault {
    pub error: Box<Error>,
    /// The likeliest first. A key that the config leaves out is passed over.
    pub keys: Vec<Key>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self {
            error: Box::new(error),
            keys: Vec::new(),
        }
    }
}

/// The paths at which one setting may be written, the one that wins first. A list's entries go by number.
pub struct Key(pub Vec<Vec<String>>);

impl From<&[&str]> for Key {
    fn from(path: &[&str]) -> Self {
        Self(vec![owned(path)])
    }
}

impl From<&str> for Key {
    fn from(dotted: &str) -> Self {
        dotted.split('.').collect::<Vec<_>>()[..].into()
    }
}

/// An entry of a list.
impl From<(&str, usize)> for Key {
    fn from((list, index): (&str, usize)) -> Self {
        format!("{list}.{index}").as_str().into()
    }
}

impl Key {
    /// A node's setting, which is in its own table, under either name, or in its role's. An empty
    /// path is the table.
    pub(crate) fn of_node(cluster: &str, node: &str, path: &[&str]) -> Self {
        let short = names::short(cluster, node).unwrap_or(node);
        let group = short.rsplit_once('-').map_or(short, |(group, _)| group);
        let is_control_plane = names::role_of(cluster, node) == Role::ControlPlane;
        let role = if is_control_plane {
            "control_plane"
        } else {
            "workers"
        };
        Self(vec![
            owned(&[&["nodes", short], path].concat()),
            owned(&[&["nodes", node], path].concat()),
            owned(&[&["vms", group], path].concat()),
            owned(&[&[role], path].concat()),
        ])
    }
}

fn owned(path: &[&str]) -> Vec<String> {
    path.iter().map(ToString::to_string).collect()
}

pub trait Blame<T> {
    /// Adds a key that may have caused the error.
    fn at(self, key: impl Into<Key>) -> Checked<T>;
}

impl<T, E: Into<Fault>> Blame<T> for Result<T, E> {
    fn at(self, key: impl Into<Key>) -> Checked<T> {
        self.map_err(|error| {
            let mut fault = error.into();
            fault.keys.push(key.into());
            fault
        })
    }
}
