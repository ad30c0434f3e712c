//! Where the keys and list items of a YAML stream stand.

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

/// The places down to `depth`. It builds no values, so it takes repeated keys and any tag.
pub(crate) fn outline(text: &str, depth: usize) -> Result<Vec<Place>, SyntaxError> {
    let (mut places, mut path, mut open) = (Vec::new(), Vec::new(), Vec::<Open>::new());
    let mut documents = 0;
    scan(text, |event, line| {
        let word = match &event {
            Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } if open.is_empty() && is_null(value) => {
                return Ok(());
            }
            Event::Scalar { value, .. } => value.as_ref(),
            Event::Alias { .. } | Event::MappingStart { .. } | Event::SequenceStart { .. } => "",
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                open.pop();
                return Ok(());
            }
            _ => return Ok(()),
        };
        let level = open.len();
        let is_value = open.last().is_some_and(|parent| parent.is_map && parent.parts % 2 == 1);
        documents += usize::from(level == 0);
        if !is_value && level <= depth {
            path.truncate(level.saturating_sub(1));
            path.extend(open.last().map(|it| if it.is_map { word.to_owned() } else { format!("[{}]", it.parts) }));
            places.push(Place { document: documents - 1, path: path.clone(), line });
        }
        if let Some(parent) = open.last_mut() {
            parent.parts += 1;
        }
        if matches!(event, Event::MappingStart { .. } | Event::SequenceStart { .. }) {
            open.push(Open { is_map: matches!(event, Event::MappingStart { .. }), parts: 0 });
        }
        Ok(())
    })?;
    Ok(places)
}
