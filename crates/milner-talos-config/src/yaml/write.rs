//! Prints [`Yaml`] so that YAML 1.1 and 1.2 readers see the same text values.

use super::{Yaml, is_ambiguous, is_word};

pub(crate) fn write(documents: &[Yaml]) -> String {
    let mut out = String::new();
    for document in documents {
        if !out.is_empty() {
            out += "---\n";
        }
        block(&mut out, document, 0);
    }
    out
}

/// Writes a value whose first line is already indented.
fn block(out: &mut String, value: &Yaml, indent: usize) {
    let margin = |index| " ".repeat(if index == 0 { 0 } else { indent });
    match value {
        Yaml::Map(entries) if !entries.is_empty() => {
            for (index, (key, child)) in entries.iter().enumerate() {
                *out += &format!("{}{}:", margin(index), inline(key));
                if child.has_children() {
                    out.push_str(&format!("\n{}", " ".repeat(indent + 2)));
                } else {
                    out.push(' ');
                }
                block(out, child, indent + 2);
            }
        }
        Yaml::List(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                *out += &format!("{}- ", margin(index));
                block(out, item, indent + 2);
            }
        }
        Yaml::Map(_) => *out += "{}\n",
        Yaml::List(_) => *out += "[]\n",
        Yaml::Decrypted(value) => block(out, value, indent),
        Yaml::Null => *out += "null\n",
        Yaml::Bare(word) => *out += &format!("{word}\n"),
        Yaml::Text(text) if fits_literal(text) => {
            *out += if text.ends_with('\n') { "|\n" } else { "|-\n" };
            for line in text.lines() {
                let margin = " ".repeat(if line.is_empty() { 0 } else { indent });
                *out += &format!("{margin}{line}\n");
            }
        }
        Yaml::Text(text) => *out += &format!("{}\n", inline(text)),
    }
}

fn fits_literal(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with([' ', '\n'])
        && !text.ends_with("\n\n")
        && text
            .split('\n')
            .all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(
            c,
            '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
}

fn inline(text: &str) -> String {
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/');
    if starts_well && is_word(text) && !is_ambiguous(text) && !text.eq_ignore_ascii_case("null") {
        return text.to_owned();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            '\n' => quoted.push_str("\\n"),
            _ if needs_escape(c) => quoted.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}
