//! Whether two spellings are one value once Talos has decoded and encoded it again.

use crate::fields::is_free_form;
use crate::yaml::{Yaml, boolean};

/// Fields of Go's duration type, which prints `1h` as `1h0m0s`.
const DURATIONS: &[&str] = &["timeout", "interval", "lifetime", "delay", "ttl", "time"];

/// Maps of text, which keeps an unquoted value's spelling: there, 1.10 is not 1.1.
const TEXT_MAPS: &[&str] = &[
    "env",
    "extraArgs",
    "nodeAnnotations",
    "nodeLabels",
    "sysctls",
    "sysfs",
];

pub(super) fn equal(a: &Yaml, b: &Yaml, path: &[String]) -> bool {
    let (left, right) = (a.text().unwrap_or_default(), b.text().unwrap_or_default());
    if left == right {
        // Only in an untyped map do the quotes decide between text and a number or a boolean.
        let untyped = path
            .iter()
            .any(|part| ["extraConfig", "pods"].contains(&part.as_str()));
        let typed = number(left).is_some() || ["true", "false"].contains(&left);
        return a == b || !(untyped && typed);
    }
    let name = path.last().map_or("", String::as_str).to_lowercase();
    if !is_free_form(path)
        && DURATIONS.iter().any(|suffix| name.ends_with(suffix))
        && both(duration, left, right)
    {
        return true;
    }
    let is_text = matches!(path, [.., parent, _] if TEXT_MAPS.contains(&parent.as_str()));
    let bare = matches!((a.unmarked(), b.unmarked()), (Yaml::Bare(_), Yaml::Bare(_)));
    bare && !is_text && (both(boolean, left, right) || both(number, left, right))
}

fn both<T: PartialEq>(parse: fn(&str) -> Option<T>, left: &str, right: &str) -> bool {
    parse(left).is_some_and(|value| parse(right) == Some(value))
}

#[derive(PartialEq)]
enum Number {
    Whole(i128),
    Fraction(f64),
}

fn number(word: &str) -> Option<Number> {
    let word = word.replace('_', "");
    for (prefix, radix) in [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)] {
        if let Some(digits) = word.strip_prefix(prefix)
            && let Ok(whole) = i128::from_str_radix(digits, radix)
        {
            return Some(Number::Whole(whole));
        }
    }
    let value: f64 = word.parse().ok()?;
    match value.to_string().parse() {
        Ok(whole) => Some(Number::Whole(whole)),
        Err(_) => value.is_finite().then_some(Number::Fraction(value)),
    }
}

fn duration(text: &str) -> Option<std::time::Duration> {
    humantime::parse_duration(text).ok()
}
