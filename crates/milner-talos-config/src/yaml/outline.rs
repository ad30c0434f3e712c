//! The lines at which the parser met the keys and list items of a YAML stream.

use serde_saphyr::granit_parser::{Event, ScalarStyle};

use super::read::{SyntaxError, is_null, scan};

/// A document, a key or a list item.
pub(crate) struct Place {
    /// Counts from 0, without the empty documents.
    pub document: usize,
    /// Empty for the document itself. A list item is `[0]`.
    pub path: Vec<String>,
    pub line: usize,
}

/// A map or a list whose end is still to come.
struct Open {
    is_map: bool,
    /// Its keys, values or items so far.
    parts: usize,
}

#[derive(Default)]
struct Outline {
    depth: usize,
    places: Vec<Place>,
    documents: usize,
    path: Vec<String>,
    open: Vec<Open>,
}

/// The places down to `depth`. It builds no values, so it takes repeated keys and any tag.
pub(crate) fn outline(text: &str, depth: usize) -> Result<Vec<Place>, SyntaxError> {
    let mut outline = Outline {
        depth,
        ..Outline::default()
    };
    scan(text, |event, line| {
        outline.take(&event, line);
        Ok(())
    })?;
    Ok(outline.places)
}

impl Outline {
    fn take(&mut self, event: &Event, line: usize) {
        match event {
            Event::Scalar {
                value,
                style: ScalarStyle::Plain { .. },
                ..
            } if self.open.is_empty() && is_null(value) => {}
            Event::Scalar { value, .. } => self.note(value, line),
            Event::Alias { .. } => self.note("", line),
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                self.note("", line);
                let is_map = matches!(event, Event::MappingStart { .. });
                self.open.push(Open { is_map, parts: 0 });
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => drop(self.open.pop()),
            _ => {}
        }
    }

    /// Notes where a node starts, unless it is the value of a key or lies too deep.
    fn note(&mut self, word: &str, line: usize) {
        let level = self.open.len();
        if let Some(parent) = self.open.last_mut() {
            let index = parent.parts;
            parent.parts += 1;
            if level > self.depth || (parent.is_map && index % 2 == 1) {
                return;
            }
            self.path.truncate(level - 1);
            self.path.push(if parent.is_map {
                word.to_owned()
            } else {
                format!("[{index}]")
            });
        } else {
            self.documents += 1;
            self.path.clear();
        }
        self.places.push(Place {
            document: self.documents - 1,
            path: self.path.clone(),
            line,
        });
    }
}
