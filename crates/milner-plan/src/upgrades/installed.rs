//! What both kinds of upgrade start from.

use milner_model::Node;
use milner_model::cluster::Facts;
use milner_model::images::Images;

/// A node that answers and keeps its system disk.
pub struct Installed<'a> {
    pub node: &'a Node,
    pub facts: &'a Facts,
    pub wanted: &'a Images,
}

/// The minor releases after `from` and before `to`, as the way there.
pub fn releases_between(from: u64, to: u64) -> String {
    if to - from > 4 {
        return format!("each minor release from v1.{} to v1.{}", from + 1, to - 1);
    }
    let releases = (from + 1..to).map(|minor| format!("a v1.{minor} release"));
    Vec::from_iter(releases).join(", then ")
}
