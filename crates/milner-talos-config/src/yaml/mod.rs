//! A YAML tree that keeps the spelling of unquoted values.
//!
//! Talos decides what `0644`, `1.10` or `off` means from the field it lands in. milner has no
//! schema of those fields, so it passes such values on as written instead of guessing a type.

mod outline;
mod read;
mod write;

use std::collections::BTreeSet;

pub(crate) use outline::outline;
pub(crate) use read::{read, read_within};
pub(crate) use write::write;

/// Holds secrets, so it has no `Debug`.
#[derive(Clone, Eq)]
pub(crate) enum Yaml {
    Null,
    /// Unquoted, and possibly a number or a boolean.
    Bare(String),
    Text(String),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
    /// A `Bare` or a `Text` that sops had encrypted. It equals that value, and is never shown.
    Decrypted(Box<Yaml>),
}

impl PartialEq for Yaml {
    fn eq(&self, other: &Self) -> bool {
        match (self.unmarked(), other.unmarked()) {
            (Yaml::Null, Yaml::Null) => true,
            (Yaml::Bare(a), Yaml::Bare(b)) | (Yaml::Text(a), Yaml::Text(b)) => a == b,
            (Yaml::List(a), Yaml::List(b)) => a == b,
            (Yaml::Map(a), Yaml::Map(b)) => a == b,
            _ => false,
        }
    }
}

/// Builds a [`Yaml::Map`], converting each value.
macro_rules! map {
    ($($key:expr => $value:expr),* $(,)?) => {
        $crate::yaml::Yaml::Map(vec![$((String::from($key), $crate::yaml::Yaml::from($value))),*])
    };
}
pub(crate) use map;

impl Yaml {
    pub fn get(&self, key: &str) -> Option<&Yaml> {
        let (_, value) = self.entries().iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Yaml> {
        let Yaml::Map(entries) = self else {
            return None;
        };
        let (_, value) = entries.iter_mut().find(|(name, _)| name == key)?;
        Some(value)
    }

    /// The value at a dotted path of keys.
    pub fn at(&self, path: &str) -> Option<&Yaml> {
        path.split('.').try_fold(self, Yaml::get)
    }

    pub fn at_mut(&mut self, path: &str) -> Option<&mut Yaml> {
        path.split('.').try_fold(self, Yaml::get_mut)
    }

    /// The scalar at a dotted path, unless it is empty.
    pub fn text_at(&self, path: &str) -> Option<&str> {
        self.at(path)?.text().filter(|text| !text.is_empty())
    }

    /// The items of the list at a dotted path. Anything else has none.
    pub fn items_at(&self, path: &str) -> &[Yaml] {
        self.at(path).map_or(&[], Yaml::items)
    }

    /// The entries of the map at a dotted path. Anything else has none.
    pub fn entries_at(&self, path: &str) -> &[(String, Yaml)] {
        self.at(path).map_or(&[], Yaml::entries)
    }

    pub fn has_children(&self) -> bool {
        !self.entries().is_empty() || !self.items().is_empty()
    }

    /// The items of a list, or the values of a map.
    fn children(&self) -> impl Iterator<Item = &Yaml> {
        let values = self.entries().iter().map(|(_, value)| value);
        values.chain(self.items())
    }

    /// Roughly the bytes of memory that it takes.
    pub fn size(&self) -> usize {
        let mut size = size_of::<Self>() + self.text().map_or(0, str::len);
        for (key, _) in self.entries() {
            size += size_of::<Self>() + key.len();
        }
        size + self.children().map(Self::size).sum::<usize>()
    }

    /// Null, or a text, a list or a map with nothing in it.
    pub fn is_empty(&self) -> bool {
        self.text().is_none_or(str::is_empty) && !self.has_children()
    }

    /// Whether a map at any depth has this key.
    pub fn has_key_anywhere(&self, wanted: &str) -> bool {
        self.get(wanted).is_some() || self.children().any(|child| child.has_key_anywhere(wanted))
    }

    /// Whether this document is the v1alpha1 one, which alone has no kind.
    pub fn is_main(&self) -> bool {
        self.get("kind").is_none()
    }

    pub fn is_kind(&self, kind: &str) -> bool {
        self.text_at("kind") == Some(kind)
    }

    /// Marks each scalar, at any depth, that is one of these values.
    pub fn mark_decrypted(&mut self, values: &BTreeSet<String>) {
        match self {
            Yaml::Bare(text) | Yaml::Text(text) if values.contains(text) => {
                *self = Yaml::Decrypted(Box::new(self.clone()));
            }
            Yaml::List(items) => {
                for item in items {
                    item.mark_decrypted(values);
                }
            }
            Yaml::Map(entries) => {
                for (_, value) in entries {
                    value.mark_decrypted(values);
                }
            }
            _ => {}
        }
    }

    /// The marked scalars at any depth.
    pub fn decrypted(&self) -> BTreeSet<String> {
        match self {
            Yaml::Decrypted(value) => value.text().map(str::to_owned).into_iter().collect(),
            _ => self.children().flat_map(Self::decrypted).collect(),
        }
    }

    pub fn unmarked(&self) -> &Yaml {
        match self {
            Yaml::Decrypted(value) => value,
            value => value,
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self.unmarked() {
            Yaml::Bare(text) | Yaml::Text(text) => Some(text),
            _ => None,
        }
    }

    pub fn entries(&self) -> &[(String, Yaml)] {
        match self {
            Yaml::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Yaml] {
        match self {
            Yaml::List(items) => items,
            _ => &[],
        }
    }

    /// Sets a key of a map, in place if it is already there.
    pub fn set(&mut self, key: &str, value: impl Into<Yaml>) {
        if let Some(slot) = self.get_mut(key) {
            *slot = value.into();
        } else if let Yaml::Map(entries) = self {
            entries.push((key.to_owned(), value.into()));
        }
    }

    /// Sets the value at a dotted path, and makes the maps on the way.
    pub fn set_at(&mut self, path: &str, value: impl Into<Yaml>) {
        self.put(&Vec::from_iter(path.split('.')), Some(value.into()));
    }

    /// Sets or removes the value below these keys, which may hold dots. Setting makes the maps on the way.
    pub fn put(&mut self, keys: &[impl AsRef<str>], value: Option<Yaml>) {
        let Some((key, rest)) = keys.split_first() else {
            return;
        };
        let key = key.as_ref();
        if rest.is_empty() {
            return match value {
                Some(value) => self.set(key, value),
                None => drop(self.remove(key)),
            };
        }
        if value.is_some() && !matches!(self.get(key), Some(Yaml::Map(_))) {
            self.set(key, map! {});
        }
        if let Some(child) = self.get_mut(key) {
            child.put(rest, value);
        }
    }

    pub fn remove_at(&mut self, path: &str) -> Option<Yaml> {
        match path.rsplit_once('.') {
            Some((parent, key)) => self.at_mut(parent)?.remove(key),
            None => self.remove(path),
        }
    }

    /// The boolean at a dotted path.
    pub fn flag(&self, path: &str) -> Option<bool> {
        boolean(self.text_at(path)?)
    }

    pub fn remove(&mut self, key: &str) -> Option<Yaml> {
        let Yaml::Map(entries) = self else {
            return None;
        };
        let index = entries.iter().position(|(name, _)| name == key)?;
        Some(entries.remove(index).1)
    }

    /// Equal but for quoting and the order of keys.
    pub fn same(&self, other: &Yaml) -> bool {
        match (self, other) {
            (Yaml::Map(ours), Yaml::Map(theirs)) => {
                ours.len() == theirs.len()
                    && ours
                        .iter()
                        .all(|(key, a)| other.get(key).is_some_and(|b| a.same(b)))
            }
            (Yaml::List(ours), Yaml::List(theirs)) => {
                ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| a.same(b))
            }
            (Yaml::Null, Yaml::Null) => true,
            _ => self.text().is_some() && self.text() == other.text(),
        }
    }
}

impl From<&str> for Yaml {
    fn from(text: &str) -> Self {
        Yaml::Text(text.to_owned())
    }
}

impl From<String> for Yaml {
    fn from(text: String) -> Self {
        Yaml::Text(text)
    }
}

impl From<bool> for Yaml {
    fn from(value: bool) -> Self {
        Yaml::Bare(value.to_string())
    }
}

impl From<u16> for Yaml {
    fn from(value: u16) -> Self {
        Yaml::Bare(value.to_string())
    }
}

impl<T: Into<Yaml>> From<Vec<T>> for Yaml {
    fn from(items: Vec<T>) -> Self {
        Yaml::List(items.into_iter().map(Into::into).collect())
    }
}

/// The boolean that YAML 1.1 reads from an unquoted word.
pub(crate) fn boolean(word: &str) -> Option<bool> {
    match word.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" => Some(true),
        "false" | "no" | "n" | "off" => Some(false),
        _ => None,
    }
}

/// Whether the text needs no quotes for the sake of YAML's syntax.
fn is_word(text: &str) -> bool {
    !text.ends_with(':')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_./:@=+-".contains(c))
}

/// Whether some YAML reader could take the unquoted word for a number, a date or a boolean.
fn is_ambiguous(word: &str) -> bool {
    let unsigned = word.strip_prefix(['+', '-']).unwrap_or(word);
    boolean(word).is_some() || unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.')
}
