//! Tells a sops file by its contents, since its name may be anything.

use serde_saphyr::granit_parser::{Event, Parser};

use super::ENCRYPTED_VALUE;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Yaml,
    Json,
    /// JSON with the whole text in `data`, which sops makes of a file whose ending it does not know.
    Binary,
}

impl Format {
    /// `None` for a text that is not encrypted.
    pub fn of(text: &str) -> Option<Self> {
        if !text.contains(ENCRYPTED_VALUE) || !has_metadata(text) {
            return None;
        }
        let Ok(serde_json::Value::Object(fields)) = serde_json::from_str(text) else {
            return Some(Self::Yaml);
        };
        if fields.len() == 2 && fields.get("data").is_some_and(|data| data.is_string()) {
            return Some(Self::Binary);
        }
        Some(Self::Json)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Binary => "binary",
        }
    }
}

/// Whether a document has `sops.mac` or `sops.lastmodified` at its top.
fn has_metadata(text: &str) -> bool {
    let mut depth = 0;
    let mut is_in_sops = false;
    for (event, _) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => depth += 1,
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => depth -= 1,
            Event::Scalar { value, .. } if depth == 1 => is_in_sops = value == "sops",
            Event::Scalar { value, .. }
                if depth == 2 && is_in_sops && (value == "mac" || value == "lastmodified") =>
            {
                return true;
            }
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sops_metadata_at_the_top_of_a_document_makes_a_file_encrypted() {
        for (text, format) in [
            ("a: b\nsops:\n  mac: MAC", Some("yaml")),
            ("a: b\n---\nsops: {age: [{b: c}], mac: 'MAC'}", Some("yaml")),
            (r#"{"a": "MAC", "sops": {"mac": "MAC"}}"#, Some("json")),
            (r#"{"data": {}, "sops": {"mac": "MAC"}}"#, Some("json")),
            (r#"{"data": "MAC", "sops": {"mac": "MAC"}}"#, Some("binary")),
            ("sops: {mac: none}", None),
            ("a:\n  sops:\n    mac: MAC", None),
            ("a: |\n  sops:\n    mac: MAC", None),
            ("a: sops\nb:\n  mac: MAC", None),
            ("]: MAC", None),
        ] {
            let text = text.replace("MAC", "ENC[AES256_GCM,data:a,type:str]");
            assert_eq!(Format::of(&text).map(Format::name), format, "{text}");
        }
    }
}
