//! Builds [`Yaml`] trees from the parser's events, with errors that never quote the text.

use std::collections::{HashMap, HashSet};
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use milner_model::Size;
use serde_saphyr::granit_parser::{
    ErrorKind, Event, Marker, Parser, ScalarStyle, ScanError, Tag, options,
};

use super::{Yaml, is_ambiguous, is_word};

const MAX_DEPTH: usize = 100;
const TOO_DEEP: &str = "nesting that is too deep (the limit is 100 levels)";
/// By [`Yaml::size`]. Aliases can multiply a few lines into gigabytes.
const LARGEST: Size = Size::mib(64);
const MAX_KEYS: usize = 10_000;
const TOO_MANY_KEYS: &str = "a map with too many keys (the limit is 10,000)";

#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub problem: String,
    pub line: usize,
    column: usize,
}

impl SyntaxError {
    fn new(problem: impl Into<String>, at: &Marker) -> Self {
        Self {
            problem: problem.into(),
            line: at.line(),
            column: at.col() + 1,
        }
    }
}

impl From<ScanError> for SyntaxError {
    /// The parser's messages quote no more than a single character of punctuation.
    fn from(error: ScanError) -> Self {
        match error.kind() {
            ErrorKind::RecursionLimitExceeded => Self::new(TOO_DEEP, error.marker()),
            kind => Self::new(format!("invalid YAML ({kind})"), error.marker()),
        }
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} at line {}, column {}",
            self.problem, self.line, self.column
        )
    }
}

/// The documents of a YAML stream, without the empty ones.
pub(crate) fn read(text: &str) -> Result<Vec<Yaml>, SyntaxError> {
    read_within(text, LARGEST)
}

/// The same, unless they take more memory than `limit`.
pub(crate) fn read_within(text: &str, limit: Size) -> Result<Vec<Yaml>, SyntaxError> {
    let mut builder = Builder {
        limit,
        ..Builder::default()
    };
    scan(text, |event, _| builder.take(event))?;
    Ok(builder.documents)
}

/// Hands each event to `take`, with its line.
pub(super) fn scan(
    text: &str,
    mut take: impl FnMut(Event<'_>, usize) -> Step,
) -> Result<(), SyntaxError> {
    let text = text.replace("\r\n", "\n");
    let options = options! {
        // As Go's parser does.
        block_scalar_eof_without_line_feed: true,
        emit_comments: false,
        flow_nesting_limit: MAX_DEPTH,
        block_nesting_limit: MAX_DEPTH,
    };
    for event in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = event?;
        take(event, span.start.line()).map_err(|problem| SyntaxError::new(problem, &span.start))?;
    }
    Ok(())
}

#[derive(Default)]
struct Builder {
    documents: Vec<Yaml>,
    open: Vec<Open>,
    anchors: HashMap<usize, Yaml>,
    size: usize,
    limit: Size,
}

/// A map or a list whose end is still to come.
struct Open {
    value: Yaml,
    anchor: usize,
    key: Option<String>,
    keys: HashSet<String>,
}

pub(super) type Step<T = ()> = Result<T, String>;

impl Builder {
    fn take(&mut self, event: Event<'_>) -> Step {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                self.grow(size_of::<Yaml>() + value.len())?;
                let plain = matches!(style, ScalarStyle::Plain { .. });
                self.add(scalar(&value, plain, tag.as_deref())?, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => self.start(Yaml::List(Vec::new()), anchor_id),
            Event::MappingStart { anchor_id, .. } => self.start(Yaml::Map(Vec::new()), anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let mut open = self.open.pop().ok_or("invalid YAML")?;
                expand_merge_key(&mut open.value)?;
                self.add(open.value, open.anchor)
            }
            Event::Alias { anchor_id, .. } => {
                let value = self
                    .anchors
                    .get(&anchor_id)
                    .ok_or("an alias without an anchor")?
                    .clone();
                self.grow(value.size())?;
                if self.open.len() + depth(&value) > MAX_DEPTH {
                    return Err(TOO_DEEP.into());
                }
                self.add(value, 0)
            }
            Event::UnresolvedAlias { .. } => Err("an alias without an anchor".into()),
            _ => Ok(()),
        }
    }

    fn grow(&mut self, bytes: usize) -> Step {
        self.size += bytes;
        if self.size as u64 > self.limit.0 {
            return Err(format!(
                "too many values (the limit is {} in memory)",
                self.limit
            ));
        }
        Ok(())
    }

    fn start(&mut self, value: Yaml, anchor: usize) -> Step {
        self.grow(value.size())?;
        if self.open.len() >= MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
        self.open.push(Open {
            value,
            anchor,
            key: None,
            keys: HashSet::new(),
        });
        Ok(())
    }

    fn add(&mut self, value: Yaml, anchor: usize) -> Step {
        if anchor != 0 {
            self.grow(value.size())?;
            self.anchors.insert(anchor, value.clone());
        }
        let Some(open) = self.open.last_mut() else {
            if value != Yaml::Null {
                self.documents.push(value);
            }
            return Ok(());
        };
        match (&mut open.value, open.key.take()) {
            (Yaml::List(items), _) => items.push(value),
            (Yaml::Map(entries), Some(key)) => entries.push((key, value)),
            _ if open.keys.len() >= MAX_KEYS => return Err(TOO_MANY_KEYS.into()),
            _ => {
                let key = value.text().ok_or("a key that is not text")?;
                if !open.keys.insert(key.to_owned()) {
                    return Err("a repeated key".into());
                }
                open.key = Some(key.to_owned());
            }
        }
        Ok(())
    }
}

fn scalar(text: &str, plain: bool, tag: Option<&Tag>) -> Step<Yaml> {
    let name = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
    let plain = match name.as_ref().map(Option::as_deref) {
        None => plain,
        Some(Some("str")) => false,
        Some(Some("int" | "float" | "bool" | "null")) => true,
        Some(Some("binary")) => return Ok(binary(text).ok_or("a !!binary that is not text")?),
        Some(_) => return Err("an unsupported tag".into()),
    };
    // Text copied from a web page has these, and YAML takes them for part of a word.
    if plain
        && (text.starts_with('\u{a0}') || text.contains(":\u{a0}") || text.starts_with("-\u{a0}"))
    {
        return Err("a no-break space in place of a plain one".into());
    }
    Ok(match text {
        _ if plain && is_null(text) => Yaml::Null,
        _ if plain && is_word(text) && is_ambiguous(text) => Yaml::Bare(text.to_owned()),
        _ => Yaml::Text(text.to_owned()),
    })
}

fn binary(base64: &str) -> Option<Yaml> {
    let bytes = BASE64_STANDARD
        .decode(String::from_iter(base64.split_whitespace()))
        .ok()?;
    String::from_utf8(bytes).ok().map(Yaml::Text)
}

pub(super) fn is_null(word: &str) -> bool {
    matches!(word, "" | "~" | "null" | "Null" | "NULL")
}

fn expand_merge_key(map: &mut Yaml) -> Step {
    let sources = match map.remove("<<") {
        None => return Ok(()),
        Some(Yaml::List(sources)) => sources,
        Some(source) => vec![source],
    };
    for source in sources {
        let Yaml::Map(entries) = source else {
            return Err("a `<<` whose value is not a map".into());
        };
        for (key, value) in entries {
            if map.get(&key).is_none() {
                map.set(&key, value);
            }
        }
    }
    Ok(())
}

fn depth(value: &Yaml) -> usize {
    1 + value.children().map(depth).max().unwrap_or(0)
}
