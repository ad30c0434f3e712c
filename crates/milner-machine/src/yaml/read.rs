//! Builds [`Yaml`] trees from the parser's events, with errors that never quote the text.

use std::collections::HashMap;
use std::fmt;

use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle, Span, Tag};

use super::{Yaml, is_ambiguous, is_word};

const MAX_DEPTH: usize = 100;
/// Aliases can multiply a few lines into gigabytes.
const MAX_ALIASED_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(crate) struct SyntaxError {
    problem: &'static str,
    line: usize,
    column: usize,
}

impl SyntaxError {
    fn new(problem: &'static str, at: &Marker) -> Self {
        Self { problem, line: at.line(), column: at.col() + 1 }
    }
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at line {}, column {}", self.problem, self.line, self.column)
    }
}

/// The documents of a YAML stream, without the empty ones.
pub(crate) fn read(text: &str) -> Result<Vec<Yaml>, SyntaxError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text).replace("\r\n", "\n");
    let mut builder = Builder::default();
    for event in Parser::new_from_str(&text) {
        let (event, span) = event.map_err(|error| SyntaxError::new("invalid YAML", error.marker()))?;
        let Span { start, .. } = span;
        builder.take(event).map_err(|problem| SyntaxError::new(problem, &start))?;
    }
    Ok(builder.documents)
}

#[derive(Default)]
struct Builder {
    documents: Vec<Yaml>,
    open: Vec<Open>,
    anchors: HashMap<usize, Yaml>,
    aliased: usize,
}

/// A map or a list whose end is still to come.
struct Open {
    value: Yaml,
    anchor: usize,
    key: Option<String>,
}

type Step<T = ()> = Result<T, &'static str>;

impl Builder {
    fn take(&mut self, event: Event<'_>) -> Step {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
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
                let value = self.anchors.get(&anchor_id).ok_or("an alias without an anchor")?;
                let (size, depth) = measure(value);
                self.aliased += size;
                if self.aliased > MAX_ALIASED_BYTES || self.open.len() + depth > MAX_DEPTH {
                    return Err("aliases that expand too far");
                }
                self.add(value.clone(), 0)
            }
            Event::UnresolvedAlias { .. } => Err("an alias without an anchor"),
            _ => Ok(()),
        }
    }

    fn start(&mut self, value: Yaml, anchor: usize) -> Step {
        if self.open.len() >= MAX_DEPTH {
            return Err("nesting that is too deep");
        }
        self.open.push(Open { value, anchor, key: None });
        Ok(())
    }

    fn add(&mut self, value: Yaml, anchor: usize) -> Step {
        if anchor != 0 {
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
            (map, Some(key)) => map.set(&key, value),
            (map, None) => {
                let key = value.text().ok_or("a key that is not text")?;
                if map.get(key).is_some() {
                    return Err("a repeated key");
                }
                open.key = Some(key.to_owned());
            }
        }
        Ok(())
    }
}

fn scalar(text: &str, plain: bool, tag: Option<&Tag>) -> Step<Yaml> {
    let plain = match tag.map(Tag::core_suffix) {
        None => plain,
        Some(Some("str")) => false,
        Some(Some("int" | "float" | "bool" | "null")) => true,
        Some(_) => return Err("an unsupported tag"),
    };
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" if plain => Yaml::Null,
        _ if plain && is_word(text) && is_ambiguous(text) => Yaml::Bare(text.to_owned()),
        _ => Yaml::Text(text.to_owned()),
    })
}

fn expand_merge_key(map: &mut Yaml) -> Step {
    let sources = match map.remove("<<") {
        None => return Ok(()),
        Some(Yaml::List(sources)) => sources,
        Some(source) => vec![source],
    };
    for source in sources {
        let Yaml::Map(entries) = source else { return Err("a `<<` whose value is not a map") };
        for (key, value) in entries {
            if map.get(&key).is_none() {
                map.set(&key, value);
            }
        }
    }
    Ok(())
}

/// Roughly the bytes that a value takes, and its depth.
fn measure(value: &Yaml) -> (usize, usize) {
    let keyed = value.entries().iter().map(|(key, child)| (key.len(), child));
    let children = keyed.chain(value.items().iter().map(|child| (0, child)));
    let own = size_of::<Yaml>() + value.text().map_or(0, str::len);
    children.fold((own, 1), |(size, depth), (key, child)| {
        let (child_size, child_depth) = measure(child);
        (size + key + child_size, depth.max(child_depth + 1))
    })
}
