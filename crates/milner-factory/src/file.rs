//! Reads a schematic file, and repairs what the Factory would misread in it.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{Error, Spanned};

use crate::flaw::{DEEPEST, Flaw, MOST_ALIASES, MOST_VALUES, explain};
use crate::yaml::Content;
use crate::{OFFICIAL, Recipe};

/// The way to the extensions, past any key that milner does not know.
#[derive(Deserialize)]
struct Outline {
    customization: Option<Customization>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Customization {
    system_extensions: Option<Extensions>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Extensions {
    official_extensions: Option<Vec<Spanned<String>>>,
}

impl Recipe {
    /// The text is kept as written, line for line, but for what the Factory would misread.
    pub fn parse(text: String) -> Result<Self, Flaw> {
        Self::repaired(&text).map_err(|flaw| flaw.with_oddity(&text))
    }

    fn repaired(text: &str) -> Result<Self, Flaw> {
        let yaml = without_empty_start(with_full_names(text.to_owned(), &extensions(text)?));
        let (canonical, unknown) = match documents::<Content>(&yaml) {
            Ok(contents) => (contents.first().map(Content::canonical), None),
            Err(cause) if may_be_new(&cause) => (None, Some(explain(&cause))),
            Err(cause) => return Err(explain(&cause)),
        };
        let (lines, extensions) = extensions(&yaml)?
            .into_iter()
            .map(|name| (name.referenced.line(), name.value))
            .unzip();
        Ok(Self {
            yaml,
            canonical,
            unknown,
            lines,
            extensions,
        })
    }
}

/// The documents that are not empty.
fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, Box<Error>> {
    let options = serde_saphyr::options! {
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_aliases: MOST_ALIASES,
            max_nodes: MOST_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(Box::new)
}

fn extensions(text: &str) -> Result<Vec<Spanned<String>>, Flaw> {
    let mut outlines = documents::<Spanned<Outline>>(text)
        .map_err(|cause| explain(&cause))?
        .into_iter();
    let outline = outlines.next().ok_or(Flaw::new(None, "it is empty"))?.value;
    if let Some(second) = outlines.next() {
        return Err(Flaw::new(
            Some(second.referenced.line()),
            "a second document, which the Factory would not read",
        ));
    }
    Ok(outline
        .customization
        .and_then(|customization| customization.system_extensions?.official_extensions)
        .unwrap_or_default())
}

/// The Factory knows extensions by their full names only.
fn with_full_names(mut text: String, names: &[Spanned<String>]) -> String {
    // A set, since an alias starts where its anchor does.
    let mut starts = BTreeSet::new();
    for name in names {
        if !name.value.contains('/') {
            starts.extend(start_of(name, &text));
        }
    }
    for start in starts.into_iter().rev() {
        text.insert_str(start, OFFICIAL);
    }
    text
}

/// Where a name's own letters start. The parser's span starts at its quote, if it has one.
fn start_of(name: &Spanned<String>, text: &str) -> Option<usize> {
    let offset = usize::try_from(name.defined.span().byte_offset()?).ok()?;
    Some(offset + text.get(offset..)?.lines().next()?.find(&name.value)?)
}

/// The Factory reads the first document only, and takes an empty one for a schematic without extensions.
fn without_empty_start(text: String) -> String {
    let mut start_lines = Vec::new();
    for (event, span) in Parser::new_from_str(&text).map_while(Result::ok) {
        match event {
            Event::DocumentStart { .. } => start_lines.push(span.start.line()),
            Event::MappingStart { .. } => break,
            _ => {}
        }
    }
    let [_, .., last] = start_lines[..] else {
        return text;
    };
    let blanked = last.saturating_sub(1);
    "\n".repeat(blanked) + &String::from_iter(text.split_inclusive('\n').skip(blanked))
}

/// An unknown key is the Factory's to judge, as it may be newer than milner, unless it is a slip for a known one.
fn may_be_new(cause: &Error) -> bool {
    let Error::SerdeUnknownField {
        field, expected, ..
    } = cause
    else {
        return false;
    };
    expected
        .iter()
        .all(|known| strsim::osa_distance(&field.to_lowercase(), &known.to_lowercase()) > 2)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    const EMPTY: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

    fn flaw(text: &str) -> String {
        Recipe::parse(text.into())
            .unwrap_err()
            .in_file(Path::new("s"))
    }

    #[test]
    fn keys_without_values_are_empty() {
        for text in [
            "overlay:\ncustomization:\n  extraKernelArgs:\n  meta: ~\n  bootloader:\n  secureboot:\n  diskImage: null",
            "customization:\n  systemExtensions:\n    officialExtensions:\n      # - siderolabs/nfsd\n",
            "customization: {bootloader: None}",
        ] {
            assert_eq!(
                Recipe::parse(text.into()).unwrap().computed_id(),
                EMPTY,
                "{text}"
            );
        }
    }

    #[test]
    fn only_short_names_and_an_empty_start_are_rewritten() {
        let list = |names: &str| {
            format!("customization: {{systemExtensions: {{officialExtensions: [{names}]}}}}\n---\n")
        };
        let recipe = Recipe::parse(format!(
            "---\n# none\n--- # caf\u{e9}\n{}",
            list("'nfsd', me/x, &i i915, *i")
        ))
        .unwrap();
        let full = list("'siderolabs/nfsd', me/x, &i siderolabs/i915, *i");
        assert_eq!(recipe.yaml, format!("\n\n--- # caf\u{e9}\n{full}"));
        assert_eq!(
            recipe.extensions(),
            [
                "siderolabs/nfsd",
                "me/x",
                "siderolabs/i915",
                "siderolabs/i915"
            ]
        );
        assert_eq!(recipe.line_of("me/x"), Some(4));
    }

    #[test]
    fn a_key_that_may_be_new_is_kept_and_never_gives_another_schematics_id() {
        let recipe = Recipe::parse("customization:\n  hologram: true\n".into()).unwrap();
        assert!(recipe.yaml.contains("hologram") && recipe.computed_id() != EMPTY);
    }

    #[test]
    fn a_flaw_is_named_with_its_line_and_without_its_value() {
        for (text, says) in [
            ("# nothing\n---\n", "s: it is empty"),
            ("hunter2", "s:1: expected a mapping"),
            (
                "customization:\n  meta: hunter2",
                "s:2: expected a sequence",
            ),
            (
                "customization:\n  meta:\n  - key: hunter2",
                "s:3: expected a number",
            ),
            (
                "customization:\n  secureboot: {includeWellKnownCertificates: hunter2}",
                "s:2: expected true or false",
            ),
            ("customization:\n\tmeta: []", "s:2: not YAML: tab"),
            ("\na: [hunter2", "s:2: not YAML"),
            (
                "customization:\n  metta: []",
                "s:2: unknown key `metta`; did you mean `meta`?",
            ),
            (
                "customization: {}\n---\ncustomization: {}",
                "s:3: a second document",
            ),
            (
                "customization: {}\ncustomization: {}",
                "s:2: a key is there twice",
            ),
        ] {
            assert!(
                flaw(text).starts_with(says) && !flaw(text).contains("hunter2"),
                "{}",
                flaw(text)
            );
        }
        assert!(flaw("customization:\n  meta:\u{a0}[]\n  bootloader: grub").contains("U+00A0"));
    }

    #[test]
    fn what_is_past_a_limit_is_refused() {
        let doubling: String = (1..40)
            .map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1))
            .collect();
        for (text, says) in [
            (
                format!("a: {}{}", "[".repeat(70), "]".repeat(70)),
                "limit of 64",
            ),
            (format!("a: {}", "[".repeat(100_000)), "limit of 64"),
            (
                format!("a: &a x\nb: [{}]", "*a, ".repeat(1001)),
                "limit of 1000",
            ),
            (format!("a0: &a0 x\n{doubling}"), "limit of 100000 values"),
            (
                format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(999)),
                "or 64MiB",
            ),
        ] {
            assert!(flaw(&text).contains(says), "{says}: {}", flaw(&text));
        }
    }
}
