//! An error in a config, with the keys that caused it, so that it can be traced to their lines.

use std::fmt::Display;

use crate::{Error, Result, Role, names};

pub(crate) type Checked<T = ()> = Result<T, Fault>;

pub(crate) fn ensure(holds: bool, message: impl Display, hint: impl Display) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::input("bad-config", message, hint)) }
}

pub(crate) struct Fault {
    pub error: Box<Error>,
    /// The likeliest first. A key that the config leaves out is passed over.
    pub keys: Vec<Key>,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error: Box::new(error), keys: Vec::new() }
    }
}

/// The paths at which one setting may be written, the one that wins first. A list's entries go by number.
pub(crate) struct Key(pub Vec<Vec<String>>);

impl From<&[&str]> for Key {
    fn from(path: &[&str]) -> Self {
        Self(vec![path.iter().map(ToString::to_string).collect()])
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

/// A node's setting, which is in its own table, under either name, or in its role's. An empty path is the table.
pub(crate) struct NodeKey<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    pub path: &'a [&'a str],
}

impl From<NodeKey<'_>> for Key {
    fn from(NodeKey { cluster, node, path }: NodeKey) -> Self {
        let role = match names::role_of(cluster, node) {
            Role::ControlPlane => "control_plane",
            Role::Worker => "workers",
        };
        let tables: [&[&str]; 3] = [&["nodes", names::short(cluster, node).unwrap_or(node)], &["nodes", node], &[role]];
        Self(tables.iter().map(|table| table.iter().chain(path).map(ToString::to_string).collect()).collect())
    }
}

pub(crate) trait Blame<T> {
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
