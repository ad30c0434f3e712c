//! Reads a schematic file. An error never quotes a value: an embedded machine config may hold secrets.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use milner_core::{files, names};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{Event, Parser};
use serde_saphyr::{Error, ExternalMessageSource, Spanned};

use crate::yaml::Content;
use crate::{OFFICIAL, Recipe};

const DEEPEST: usize = 64;
const MOST_ALIASES: usize = 1000;
const MOST_VALUES: usize = 100_000;

/// What is wrong with a schematic, and where.
#[derive(Clone, Debug)]
pub struct Flaw {
    line: Option<u64>,
    problem: String,
}

impl Flaw {
    fn new(line: Option<u64>, problem: impl fmt::Display) -> Self {
        Self { line, problem: problem.to_string() }
    }

    pub fn in_file(&self, path: &Path) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {}", path.display(), self.problem)
    }
}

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
        Self::repaired(&text).map_err(|flaw| {
            match flaw.line.and_then(|line| files::oddity(&text, line.try_into().ok()?)) {
                Some(oddity) => Flaw::new(flaw.line, format!("{}; {oddity}", flaw.problem)),
                None => flaw,
            }
        })
    }

    fn repaired(text: &str) -> Result<Self, Flaw> {
        let yaml = without_empty_start(with_full_names(text.to_owned(), &extensions(text)?));
        let (canonical, unknown) = match documents::<Content>(&yaml) {
            Ok(contents) => (contents.first().map(Content::canonical), None),
            Err(cause) if may_be_new(&cause) => (None, Some(explain(&cause))),
            Err(cause) => return Err(explain(&cause)),
        };
        let (lines, extensions) =
            extensions(&yaml)?.into_iter().map(|name| (name.referenced.line(), name.value)).unzip();
        Ok(Self { yaml, canonical, unknown, lines, extensions })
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
    let mut outlines = documents::<Spanned<Outline>>(text).map_err(|cause| explain(&cause))?.into_iter();
    let outline = outlines.next().ok_or_else(|| Flaw::new(None, "it is empty"))?.value;
    if let Some(second) = outlines.next() {
        return Err(Flaw::new(Some(second.referenced.line()), "a second document, which the Factory would not read"));
    }
    Ok(outline.customization.and_then(|it| it.system_extensions?.official_extensions).unwrap_or_default())
}

/// The Factory knows extensions by their full names only.
fn with_full_names(mut text: String, names: &[Spanned<String>]) -> String {
    let start = |name: &Spanned<String>| {
        let offset = usize::try_from(name.defined.span().byte_offset()?).ok()?;
        Some(offset + text.get(offset..)?.lines().next()?.find(&name.value)?)
    };
    let found: BTreeMap<_, _> = names.iter().filter_map(|name| Some((start(name)?, &name.value))).collect();
    for (start, _) in found.into_iter().rev().filter(|(_, name)| !name.contains('/')) {
        text.insert_str(start, OFFICIAL);
    }
    text
}

/// The Factory reads the first document only, and takes an empty one for a schematic without extensions.
fn without_empty_start(text: String) -> String {
    let events = Parser::new_from_str(&text).map_while(Result::ok);
    let before = events.take_while(|(event, _)| !matches!(event, Event::MappingStart { .. }));
    let starts = before.filter(|(event, _)| matches!(event, Event::DocumentStart { .. }));
    match starts.skip(1).last().map(|(_, span)| span.start.line().saturating_sub(1)) {
        Some(empty) => "\n".repeat(empty) + &text.split_inclusive('\n').skip(empty).collect::<String>(),
        None => text,
    }
}

/// An unknown key is the Factory's to judge, as it may be newer than milner, unless it is a slip for a known one.
fn may_be_new(cause: &Error) -> bool {
    let Error::SerdeUnknownField { field, expected, .. } = cause else { return false };
    expected.iter().all(|known| strsim::osa_distance(&field.to_lowercase(), &known.to_lowercase()) > 2)
}

fn explain(cause: &Error) -> Flaw {
    let too_deep = || format!("it is nested deeper than the limit of {DEEPEST}");
    let problem = match cause {
        Error::AliasError { error, .. } => explain(error).problem,
        Error::SerdeUnknownField { field, expected, .. } => match names::nearest(field, expected.iter().copied()) {
            Some(real) => format!("unknown key `{field}`; did you mean `{real}`?"),
            None => format!("unknown key `{field}`"),
        },
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::ExternalMessage { source, .. } => match &**source {
            // The scanner reads ahead through brackets, and so meets a limit of its own first.
            ExternalMessageSource::Parser(scan) if scan.info().contains("recursion limit") => too_deep(),
            ExternalMessageSource::Parser(scan) => format!("not YAML: {}", scan.info()),
            _ => "not YAML".into(),
        },
        Error::InvalidScalar { ty: "boolean", .. } => "expected true or false".into(),
        Error::InvalidScalar { ty: "u8", .. } => "expected a number from 0 to 255, without quotes".into(),
        Error::InvalidScalar { .. } => "expected a number, without quotes".into(),
        Error::Budget { breach: BudgetBreach::Aliases { .. }, .. } => {
            format!("it has more aliases than the limit of {MOST_ALIASES}")
        }
        Error::Budget { .. } | Error::AliasReplayLimitExceeded { .. } | Error::AliasReplayStackDepthExceeded { .. } => {
            format!("with its aliases written out, it is past the limit of {MOST_VALUES} values or 64MiB")
        }
        Error::DuplicateMappingKey { .. } => "a key is there twice".into(),
        Error::Unexpected { expected, .. } => format!("expected a {}", expected.trim_end_matches(" start")),
        _ => "this does not fit a schematic".into(),
    };
    Flaw::new(cause.location().map(|at| at.line()), problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    const EMPTY: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

    fn flaw(text: &str) -> String {
        Recipe::parse(text.into()).unwrap_err().in_file(Path::new("s"))
    }

    #[test]
    fn keys_without_values_are_empty() {
        for text in [
            "overlay:\ncustomization:\n  extraKernelArgs:\n  meta: ~\n  bootloader:\n  secureboot:\n  diskImage: null",
            "customization:\n  systemExtensions:\n    officialExtensions:\n      # - siderolabs/nfsd\n",
            "customization: {bootloader: None}",
        ] {
            assert_eq!(Recipe::parse(text.into()).unwrap().computed_id(), EMPTY, "{text}");
        }
    }

    #[test]
    fn only_short_names_and_an_empty_start_are_rewritten() {
        let list =
            |names: &str| format!("customization: {{systemExtensions: {{officialExtensions: [{names}]}}}}\n---\n");
        let recipe =
            Recipe::parse(format!("---\n# none\n--- # caf\u{e9}\n{}", list("'nfsd', me/x, &i i915, *i"))).unwrap();
        let full = list("'siderolabs/nfsd', me/x, &i siderolabs/i915, *i");
        assert_eq!(recipe.yaml, format!("\n\n--- # caf\u{e9}\n{full}"));
        assert_eq!(recipe.extensions(), ["siderolabs/nfsd", "me/x", "siderolabs/i915", "siderolabs/i915"]);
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
            ("customization:\n  meta: hunter2", "s:2: expected a sequence"),
            ("customization:\n  meta:\n  - key: hunter2", "s:3: expected a number"),
            ("customization:\n  secureboot: {includeWellKnownCertificates: hunter2}", "s:2: expected true or false"),
            ("customization:\n\tmeta: []", "s:2: not YAML: tab"),
            ("\na: [hunter2", "s:2: not YAML"),
            ("customization:\n  metta: []", "s:2: unknown key `metta`; did you mean `meta`?"),
            ("customization: {}\n---\ncustomization: {}", "s:3: a second document"),
            ("customization: {}\ncustomization: {}", "s:2: a key is there twice"),
        ] {
            assert!(flaw(text).starts_with(says) && !flaw(text).contains("hunter2"), "{}", flaw(text));
        }
        assert!(flaw("customization:\n  meta:\u{a0}[]\n  bootloader: grub").contains("U+00A0"));
    }

    #[test]
    fn what_is_past_a_limit_is_refused() {
        let doubling: String = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
        for (text, says) in [
            (format!("a: {}{}", "[".repeat(70), "]".repeat(70)), "limit of 64"),
            (format!("a: {}", "[".repeat(100_000)), "limit of 64"),
            (format!("a: &a x\nb: [{}]", "*a, ".repeat(1001)), "limit of 1000"),
            (format!("a0: &a0 x\n{doubling}"), "limit of 100000 values"),
            (format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(999)), "or 64MiB"),
        ] {
            assert!(flaw(&text).contains(says), "{says}: {}", flaw(&text));
        }
    }
}
