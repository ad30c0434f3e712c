//! Schematics: strict parsing, and the re-serialised YAML whose hash is the ID.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser};
use sha2::{Digest, Sha256};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Schematic {
    owner: String,
    overlay: Option<Overlay>,
    customization: Option<Customization>,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
struct Overlay {
    image: String,
    name: String,
    options: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Customization {
    embedded_machine_configuration: String,
    extra_kernel_args: Vec<String>,
    meta: Vec<Meta>,
    system_extensions: Extensions,
    bootloader: String,
    secureboot: SecureBoot,
    disk_image: DiskImage,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Meta {
    key: u8,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Extensions {
    official_extensions: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SecureBoot {
    enroll_keys: String,
    include_well_known_certificates: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct DiskImage {
    sector_size: u32,
}

impl Schematic {
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("EOF".into());
        }
        // Upstream decodes the first document, even an empty one, and never looks at the rest.
        let mut events = Parser::new_from_str(text).map_while(Result::ok);
        let end = events
            .find(|(event, _)| matches!(event, Event::DocumentEnd { .. }))
            .and_then(|(_, span)| span.start.byte_offset());
        let parsed = serde_saphyr::from_str::<Option<Self>>(&text[..end.unwrap_or(text.len())])
            .map_err(|error| {
                error
                    .to_string()
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .to_owned()
            })?
            .unwrap_or_default();
        if !parsed.owner.is_empty() {
            return Err("owner field is only supported in Enterprise edition".into());
        }
        Ok(parsed)
    }

    pub fn extensions(&self) -> &[String] {
        self.customization
            .as_ref()
            .map_or(&[], |it| &it.system_extensions.official_extensions)
    }

    pub fn id(&self) -> String {
        hex::encode(Sha256::digest(self.canonical()))
    }

    pub fn canonical(&self) -> String {
        let mut lines = Vec::new();
        if let Some(overlay) = self
            .overlay
            .as_ref()
            .filter(|overlay| **overlay != Overlay::default())
        {
            let options = overlay.options.iter().flat_map(|(key, value)| match value {
                Value::String(text) => field(key, text),
                other => vec![format!("{key}: {other}")],
            });
            let body = [
                field("image", &overlay.image),
                field("name", &overlay.name),
                block("options", options),
            ];
            lines.extend(block("overlay", body.concat()));
        }
        match self
            .customization
            .as_ref()
            .map(Customization::lines)
            .filter(|body| !body.is_empty())
        {
            Some(body) => lines.extend(block("customization", body)),
            None => lines.push("customization: {}".into()),
        }
        lines.join("\n") + "\n"
    }
}

impl Customization {
    fn lines(&self) -> Vec<String> {
        let list = |key, items: &[String]| {
            block(key, items.iter().map(|item| format!("- {}", scalar(item))))
        };
        let optional = |key, text: &str| {
            if text.is_empty() {
                Vec::new()
            } else {
                field(key, text)
            }
        };
        let meta = self.meta.iter().flat_map(|it| {
            [
                format!("- key: {}", it.key),
                format!("  value: {}", scalar(&it.value)),
            ]
        });
        let mut secureboot = optional("enrollKeys", &self.secureboot.enroll_keys);
        if self.secureboot.include_well_known_certificates {
            secureboot.push("includeWellKnownCertificates: true".into());
        }
        let sector_size = self.disk_image.sector_size;
        [
            optional(
                "embeddedMachineConfiguration",
                &self.embedded_machine_configuration,
            ),
            list("extraKernelArgs", &self.extra_kernel_args),
            block("meta", meta),
            block(
                "systemExtensions",
                list(
                    "officialExtensions",
                    &self.system_extensions.official_extensions,
                ),
            ),
            optional(
                "bootloader",
                if self.bootloader == "none" {
                    ""
                } else {
                    &self.bootloader
                },
            ),
            block("secureboot", secureboot),
            block(
                "diskImage",
                (sector_size > 0).then(|| format!("sectorSize: {sector_size}")),
            ),
        ]
        .concat()
    }
}

/// `key:` over its indented body, or nothing when the body is empty.
fn block(key: &str, body: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<_> = body
        .into_iter()
        .map(|line| {
            if line.is_empty() {
                line
            } else {
                format!("    {line}")
            }
        })
        .collect();
    if !lines.is_empty() {
        lines.insert(0, format!("{key}:"));
    }
    lines
}

fn field(key: &str, text: &str) -> Vec<String> {
    if !text.contains('\n') {
        return vec![format!("{key}: {}", scalar(text))];
    }
    let mut lines = block(key, text.lines().map(String::from));
    lines[0] += if text.ends_with('\n') { " |" } else { " |-" };
    lines
}

/// Go's emitter double-quotes text that would read as another type, and single-quotes text that would read as syntax.
fn scalar(text: &str) -> String {
    let keywords = [
        "", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off",
    ];
    let number =
        text.starts_with(|first: char| !first.is_alphabetic()) && text.parse::<f64>().is_ok();
    if number || keywords.contains(&text.to_lowercase().as_str()) || text.contains(char::is_control)
    {
        return Value::from(text).to_string();
    }
    let spaced = format!("{text} ");
    let syntax = text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || ["- ", "? ", "---", "..."]
            .iter()
            .any(|start| spaced.starts_with(start))
        || spaced.contains(": ")
        || text.contains(" #")
        || text.ends_with(' ');
    if syntax {
        format!("'{}'", text.replace('\'', "''"))
    } else {
        text.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_upstreams_however_the_schematic_is_written() {
        for (text, id) in [
            (
                "---\n---\noverlay: {name: unread}",
                "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
            ),
            (
                "{}",
                "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba",
            ),
            (
                r#"{"customization": {"extraKernelArgs": ["noapic", "nolapic"], "meta": []}}"#,
                "9cba8e32753f91a16c1837ab8abf356af021706ef284aef07380780177d9a06c",
            ),
            (
                "customization:\n  meta:\n  - {value: foo, key: 0xa} # a comment\n",
                "d308a2a5ee2277bed5fbaa104fcbc8d59122abfa737df987a95b4ca763459a7f",
            ),
            (
                "customization: {systemExtensions: {officialExtensions: [siderolabs/tailscale]}}",
                "4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b",
            ),
            (
                "overlay: {name: rpi_generic, image: siderolabs/sbc-raspberrypi}",
                "ee21ef4a5ef808a9b7484cc0dda0f25075021691c8c09a276591eedb638ea1f9",
            ),
            (
                "customization: {secureboot: {includeWellKnownCertificates: true}}",
                "fa8e05f142a851d3ee568eb0a8e5841eaf6b0ebc8df9a63df16ac5ed2c04f3e6",
            ),
            (
                "customization: {diskImage: {sectorSize: 4096}}",
                "92833e9ddd9bb9e11b2464fa5525429f01866306d52ebd882ee08d7918f6d1ea",
            ),
        ] {
            assert_eq!(Schematic::parse(text).unwrap().id(), id, "{text}");
        }
    }

    #[test]
    fn what_upstream_refuses_is_refused() {
        for text in [
            "",
            "customisation: {}",
            "customization: {extensions: []}",
            "owner: me",
            "[1]",
        ] {
            assert!(Schematic::parse(text).is_err(), "{text}");
        }
    }
}
