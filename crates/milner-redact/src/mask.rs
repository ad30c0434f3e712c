//! Hides known values wherever a text has them.

use aho_corasick::{AhoCorasick, AhoCorasickKind};

/// Stands for a value that is known to be secret, or not known to be harmless.
pub const MASK: &str = "(hidden)";

/// Holds secrets, so it has no `Debug`.
pub struct Mask {
    /// `None` if the values are too many to search for. All of a text is hidden then.
    search: Option<AhoCorasick>,
}

impl Mask {
    pub fn new(values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        // Keys are kilobytes long, and make the default kind slow to build.
        let search = AhoCorasick::builder()
            .kind(Some(AhoCorasickKind::NoncontiguousNFA))
            .build(values);
        Self {
            search: search.ok(),
        }
    }

    /// Values that overlap or touch become one [`MASK`].
    pub fn hide(&self, text: &str) -> String {
        let Some(search) = &self.search else {
            return MASK.into();
        };
        let mut matches: Vec<_> = search.find_overlapping_iter(text).collect();
        matches.sort_unstable_by_key(aho_corasick::Match::start);

        let mut shown = String::new();
        let mut done = 0;
        for found in matches {
            if found.start() > done || done == 0 {
                shown += &text[done..found.start()];
                shown += MASK;
            }
            done = done.max(found.end());
        }
        shown + &text[done..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_overlapping_values_is_left() {
        let mask = Mask::new(["abcdef", "defghi", "cd"]);
        assert_eq!(mask.hide("abcdefghi é abcdef"), "(hidden) é (hidden)");
    }
}
