//! Turns the parser's errors into ones that say what to write instead.

use milner_model::fault::bad_config;
use milner_model::{Error, names};
use serde_path_to_error::Segment;

use crate::keys;

pub fn syntax(place: &str, text: &str, cause: &toml::de::Error) -> Error {
    let oddity = cause
        .span()
        .and_then(|span| milner_files::oddity(text, milner_files::line_at(text, span.start)));
    let usual = "correct that line: TOML is `key = value`, and text values need quotes";
    bad_config(
        format!("{place}: not TOML: {}", cause.message()),
        oddity.as_deref().unwrap_or(usual),
    )
}

pub fn key(place: &str, cause: &serde_path_to_error::Error<toml::de::Error>) -> Error {
    let path = cause.path();
    let steps: Vec<_> = path.iter().map(Segment::to_string).collect();
    bad_config(
        format!(
            "{place}: {path}: {}",
            reword(cause.inner().message(), &steps)
        ),
        "correct it; docs/reference/config.md lists every key, and so does `milner-state schema`",
    )
}

fn reword(problem: &str, path: &[String]) -> String {
    if problem.starts_with("unknown field")
        && let [tables @ .., key] = path
    {
        let table = tables.first().map_or("", String::as_str);
        return format!("unknown key `{key}`{}", advice(table, key));
    }
    // serde quotes the value, which may be a secret in the wrong place.
    let quotes_value = problem.starts_with("invalid type") || problem.starts_with("invalid value");
    if quotes_value && let Some((_, expected)) = problem.rsplit_once(", expected ") {
        return format!("expected {}", in_plain_words(expected));
    }
    problem.replace("unknown variant", "unknown value")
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
    let mut homes = Vec::new();
    for home in keys::of_table("") {
        let header = if ["nodes", "vms", "hosts", "charts", "publish"].contains(&home.as_str()) {
            format!("[{home}.NAME]")
        } else {
            format!("[{home}]")
        };
        for real in keys::of_table(&home) {
            // Terraform variables are often named like `network_cidr`.
            if key == format!("{home}_{real}") {
                return format!("; did you mean `{real}` under {header}?");
            }
            if key == real {
                homes.push(header.clone());
            }
        }
    }
    if !homes.is_empty() {
        return format!("; it belongs under {}", homes.join(" or "));
    }
    let known = keys::of_table(table);
    match names::nearest(key, known.iter().map(String::as_str)) {
        Some(real) => format!("; did you mean `{real}`?"),
        None => format!("; the keys here are {}", known.join(", ")),
    }
}
