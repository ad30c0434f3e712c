//! What the stand-in nodes know about themselves, and their faults.

use std::fs;

use serde_json::Value;

use crate::Lab;

pub(crate) const FOLDER: &str = "/run/lab/nodes";

impl Lab {
    /// The facts of a domain's stand-in node; `null` until it has started.
    pub fn node(&self, domain: &str) -> Value {
        fs::read(format!("{FOLDER}/{domain}.json")).map_or(Value::Null, |json| serde_json::from_slice(&json).unwrap())
    }
}
