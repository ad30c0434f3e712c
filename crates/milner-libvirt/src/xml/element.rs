//! A tree of XML to read, build and edit. quick-xml does the parsing, escaping and writing.
//!
//! Names are kept as they are spelled, and `xmlns` is an attribute like any other. So what another
//! program has put in a definition is written back as it was read, but for its comments.

use std::error::Error as StdError;
use std::fmt::Display;
use std::io;
use std::str::FromStr;

use milner_model::{Code, Error, Result};
use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, BytesText, Event};
use quick_xml::name::ResolveResult;
use quick_xml::{NsReader, Writer, XmlVersion};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Element {
    /// With its prefix, if it has one.
    pub name: String,
    /// What that prefix stood for where it was read.
    pub namespace: String,
    pub attributes: Vec<(String, String)>,
    /// The text before its first child.
    pub text: String,
    pub children: Vec<Element>,
    /// The text between it and its next sibling.
    tail: String,
}

/// An empty element, to build on.
pub(crate) fn element(name: &str) -> Element {
    Element {
        name: name.to_owned(),
        ..Element::default()
    }
}

/// An element that holds only text.
pub(crate) fn leaf(name: &str, text: impl Display) -> Element {
    Element {
        text: text.to_string(),
        ..element(name)
    }
}

/// An attribute or a text as a value, if it is there and is one.
pub(crate) fn parsed<T: FromStr>(text: Option<&str>) -> Option<T> {
    text?.parse().ok()
}

/// An element is a list of one, so that [`Element::add`] takes one, an `Option` or many.
impl IntoIterator for Element {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

/// Looking. A path is such as `os/type`, and leads through the first child of each name.
impl Element {
    pub fn get(&self, attribute: &str) -> Option<&str> {
        let (_, value) = self.attributes.iter().find(|(name, _)| name == attribute)?;
        Some(value)
    }

    pub fn is(&self, attribute: &str, value: &str) -> bool {
        self.get(attribute) == Some(value)
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub fn at(&self, path: &str) -> Option<&Self> {
        let mut found = self;
        for name in path.split('/') {
            found = found.all(name).next()?;
        }
        Some(found)
    }

    pub fn get_at(&self, path: &str, attribute: &str) -> Option<&str> {
        self.at(path)?.get(attribute)
    }

    pub fn is_at(&self, path: &str, attribute: &str, value: &str) -> bool {
        self.get_at(path, attribute) == Some(value)
    }

    pub fn text_at(&self, path: &str) -> Option<&str> {
        Some(&self.at(path)?.text)
    }

    /// The elements of this name at any depth, in the order of the text.
    pub fn descendants(&self, name: &str) -> Vec<&Self> {
        let mut found = Vec::new();
        for child in &self.children {
            if child.name == name {
                found.push(child);
            }
            found.extend(child.descendants(name));
        }
        found
    }
}

/// Building and editing.
impl Element {
    pub fn with(mut self, attribute: &str, value: impl Display) -> Self {
        self.set(attribute, value);
        self
    }

    pub fn add(mut self, children: impl IntoIterator<Item = Self>) -> Self {
        self.children.extend(children);
        self
    }

    pub fn set(&mut self, attribute: &str, value: impl Display) {
        self.attributes.retain(|(name, _)| name != attribute);
        self.attributes.push((attribute.into(), value.to_string()));
    }

    pub fn child_mut(&mut self, name: &str) -> Option<&mut Self> {
        self.children.iter_mut().find(|child| child.name == name)
    }

    /// Puts `new` in the place of the first child of its name, or else last.
    pub fn put(&mut self, new: Self) {
        match self.child_mut(&new.name) {
            Some(old) => *old = new,
            None => self.children.push(new),
        }
    }

    /// Removes every child of this name.
    pub fn remove(&mut self, name: &str) {
        self.children.retain(|child| child.name != name);
    }
}

/// Reading and writing.
impl Element {
    pub fn parse(xml: &str) -> Result<Self> {
        read(xml).map_err(|cause| {
            Error::failed(
                Code::Libvirt,
                format!("cannot read what libvirt returned: {cause}"),
                "check the object with virsh",
            )
        })
    }

    /// With no white space added.
    pub fn to_xml(&self) -> String {
        self.written_by(Writer::new(Vec::new()))
    }

    /// With an element on each line, for people.
    pub fn to_indented_xml(&self) -> String {
        self.written_by(Writer::new_with_indent(Vec::new(), ' ', 2)) + "\n"
    }

    fn written_by(&self, mut writer: Writer<Vec<u8>>) -> String {
        // Writing to memory does not fail.
        let _ = self.write(&mut writer);
        String::from_utf8_lossy(writer.get_ref()).into_owned()
    }

    fn write(&self, writer: &mut Writer<Vec<u8>>) -> io::Result<()> {
        let mut start = BytesStart::new(&self.name);
        for (name, value) in &self.attributes {
            start.push_attribute((name.as_str(), value.as_str()));
        }
        if self.text.is_empty() && self.children.is_empty() {
            return writer.write_event(Event::Empty(start));
        }
        writer.write_event(Event::Start(start.borrow()))?;
        write_text(writer, &self.text)?;
        for child in &self.children {
            child.write(writer)?;
            write_text(writer, &child.tail)?;
        }
        writer.write_event(Event::End(start.to_end()))
    }
}

/// Even an empty text would keep the next tag from starting a line.
fn write_text(writer: &mut Writer<Vec<u8>>, text: &str) -> io::Result<()> {
    if text.is_empty() {
        return Ok(());
    }
    writer.write_event(Event::Text(BytesText::new(text)))
}

fn read(xml: &str) -> Result<Element, Box<dyn StdError>> {
    let mut reader = NsReader::from_str(xml);
    reader.config_mut().expand_empty_elements = true;
    // The document, whose only child is the root.
    let mut open = Element::default();
    let mut parents = Vec::new();
    loop {
        let text = match open.children.last_mut() {
            Some(sibling) => &mut sibling.tail,
            None => &mut open.text,
        };
        match reader.read_resolved_event()? {
            (namespace, Event::Start(start)) => {
                parents.push(open);
                open = opened(&start, namespace)?;
            }
            (_, Event::End(_)) => open = parents.pop().ok_or("a tag is not open")?.add(open),
            (_, Event::Text(part)) => text.push_str(&part),
            (_, Event::CData(part)) => text.push_str(&part),
            (_, Event::GeneralRef(name)) => text.push_str(&unescape(&format!("&{};", &*name))?),
            (_, Event::Eof) if parents.is_empty() => {
                return Ok(open.children.pop().ok_or("it has no element")?);
            }
            (_, Event::Eof) => return Err("it ends early".into()),
            _ => {}
        }
    }
}

fn opened(start: &BytesStart, namespace: ResolveResult) -> quick_xml::Result<Element> {
    let mut opened = element(start.name().0);
    if let ResolveResult::Bound(namespace) = namespace {
        opened.namespace = namespace.0.to_owned();
    }
    for attribute in start.attributes() {
        let attribute = attribute?;
        opened.set(
            attribute.key.0,
            attribute.normalized_value(XmlVersion::Implicit1_0)?,
        );
    }
    Ok(opened)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_namespaces_and_mixed_text_are_written_back_as_they_were_read() {
        let xml = r#"<domain xmlns:q="urn:q">
  <q:arg q:value="a &amp; b" xml:lang="en"/>
  <note xmlns="urn:n">one &lt; <b>two</b> three<i><u/></i></note>
</domain>"#;
        let root = Element::parse(xml).unwrap();
        assert_eq!(root.to_xml(), xml);
        assert_eq!(root.get_at("q:arg", "q:value"), Some("a & b"));
        assert_eq!(root.at("note/b").unwrap().namespace, "urn:n");
    }

    #[test]
    fn any_text_survives_being_written() {
        let odd = "<a href=\"x\"> & 'é'\n\tb";
        let built = leaf("a", odd).with("b", odd);
        assert_eq!(
            Element::parse(&built.to_indented_xml()).unwrap().get("b"),
            Some(odd)
        );
        assert_eq!(Element::parse(&built.to_xml()).unwrap(), built);
    }

    #[test]
    fn references_and_cdata_are_text_and_a_comment_is_not() {
        let root = Element::parse("<a>&#233;&#x41;<!-- no --><![CDATA[<&>]]></a>").unwrap();
        assert_eq!(root.text, "éA<&>");
    }

    #[test]
    fn broken_xml_is_an_error() {
        for xml in [
            "",
            "text",
            "<a><b/>",
            "<a></b>",
            "</a>",
            "<a b/>",
            "<a>&nothing;</a>",
        ] {
            assert_eq!(
                Element::parse(xml).unwrap_err().code,
                Code::Libvirt,
                "{xml}"
            );
        }
    }
}
