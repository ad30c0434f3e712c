//! Turns the parser's errors into ones that say what to write instead.

use serde_path_to_error::Segment;

use super::keys;
use crate::{Error, files, names};

const EVERY_KEY: &str = "docs/config.md lists every key, and so does `milner-state schema`";

pub(super) fn syntax(place: &str, text: &str, cause: &toml::de::Error) -> Error {
    let hint = cause.span().and_then(|span| files::oddity(text, files::line_at(text, span.start)));
    let hint = hint.unwrap_or_else(|| "correct that line: TOML is `key = value`, and text values need quotes".into());
    Error::input("bad-config", format!("{place}: not TOML: {}", cause.message()), hint)
}

pub(super) fn key(place: &str, cause: &serde_path_to_error::Error<toml::de::Error>) -> Error {
    let (path, problem) = (cause.path(), cause.inner().message());
    let steps: Vec<_> = path.iter().map(Segment::to_string).collect();
    let problem = match (steps.split_last(), problem.rsplit_once(", expected ")) {
        (Some((key, table)), _) if problem.starts_with("unknown field") => {
            format!("unknown key `{key}`{}", advice(table.first().map_or("", String::as_str), key))
        }
        // serde quotes the value, which may be a secret in the wrong place.
        (_, Some((_, expected))) if problem.starts_with("invalid type") || problem.starts_with("invalid value") => {
            format!("expected {}", in_plain_words(expected))
        }
        _ => problem.replace("unknown variant", "unknown value"),
    };
    Error::input("bad-config", format!("{place}: {path}: {problem}"), format!("correct it; {EVERY_KEY}"))
}

fn in_plain_words(expected: &str) -> &str {
    match expected {
        "u32" => "a whole number, without quotes",
        "a string" => "text in quotes",
        "a sequence" => "a list in [ ]",
        "a boolean" => "true or false",
        _ if expected == "a map" || expected.starts_with("struct ") => "a table",
        _ => expected,
    }
}

/// What the unknown `key` in `table` most likely means. The top level is the table "".
fn advice(table: &str, key: &str) -> String {
    let tables = keys::by_table();
    let header = |table: &str| if table == "nodes" { "[nodes.NAME]".to_owned() } else { format!("[{table}]") };
    let mut homes = Vec::new();
    for (home, known) in tables.iter().filter(|(home, _)| !home.is_empty()) {
        // Terraform variables are often named like `network_cidr`.
        let unprefixed = key.strip_prefix(home).and_then(|rest| rest.strip_prefix('_'));
        if let Some(real) = known.iter().find(|real| Some(real.as_str()) == unprefixed) {
            return format!("; did you mean `{real}` under {}?", header(home));
        }
        homes.extend(known.iter().any(|real| real == key).then(|| header(home)));
    }
    if !homes.is_empty() {
        return format!("; it belongs under {}", homes.join(" or "));
    }
    let own = tables.iter().filter(|(home, _)| *home == table).flat_map(|(_, known)| known).map(String::as_str);
    names::nearest(key, own).map(|real| format!("; did you mean `{real}`?")).unwrap_or_default()
}
