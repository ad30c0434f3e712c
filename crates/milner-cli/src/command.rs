//! The command that runs a recipe: `just` in a checkout, and `milner` once installed.
//!
//! Messages are written for a checkout, and reworded here on their way out.

use std::env;
use std::sync::LazyLock;

static IS_INSTALLED: LazyLock<bool> =
    LazyLock::new(|| env::current_exe().is_ok_and(|tool| tool.with_file_name("milner").is_file()));

/// What the user types before a recipe's name.
pub fn name() -> &'static str {
    if *IS_INSTALLED { "milner" } else { "just" }
}

/// The text, with each command in backticks as this user types it.
pub(crate) fn reword(text: &str) -> String {
    if !*IS_INSTALLED {
        return text.to_owned();
    }
    text.replace("`just ", "`milner ")
        .replace("`scripts/setup ", "`milner setup ")
}
