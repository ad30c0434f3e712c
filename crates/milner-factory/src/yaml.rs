//! Writes a schematic byte for byte as the Factory re-serialises it, since its ID is the hash of that text.
//!
//! No YAML crate will do: the indentation and the quoting must be those of Go's emitter.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A schematic that has only the keys that milner knows.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Content {
    #[serde(deserialize_with = "or_default")]
    owner: String,
    overlay: Option<Overlay>,
    customization: Option<Customization>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Overlay {
    #[serde(deserialize_with = "or_default")]
    image: String,
    #[serde(deserialize_with = "or_default")]
    name: String,
    #[serde(deserialize_with = "or_default")]
    options: std::collections::BTreeMap<String, Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Customization {
    #[serde(deserialize_with = "or_default")]
    embedded_machine_configuration: String,
    #[serde(deserialize_with = "or_default")]
    extra_kernel_args: Vec<String>,
    #[serde(deserialize_with = "or_default")]
    meta: Vec<Meta>,
    system_extensions: Option<Extensions>,
    #[serde(deserialize_with = "or_default")]
    bootloader: String,
    #[serde(deserialize_with = "or_default")]
    secureboot: SecureBoot,
    #[serde(deserialize_with = "or_default")]
    disk_image: DiskImage,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Meta {
    #[serde(deserialize_with = "or_default")]
    key: u8,
    #[serde(deserialize_with = "or_default")]
    value: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Extensions {
    #[serde(deserialize_with = "or_default")]
    official_extensions: Vec<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct SecureBoot {
    #[serde(deserialize_with = "or_default")]
    enroll_keys: String,
    #[serde(deserialize_with = "or_default")]
    include_well_known_certificates: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct DiskImage {
    #[serde(deserialize_with = "or_default")]
    sector_size: u32,
}

/// Go reads a key without a value as an empty one.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

impl Content {
    pub fn new(official_extensions: Vec<String>, extra_kernel_args: Vec<String>) -> Self {
        let system_extensions = Some(Extensions {
            official_extensions,
        });
        let customization = Customization {
            extra_kernel_args,
            system_extensions,
            ..Customization::default()
        };
        Self {
            customization: Some(customization),
            ..Self::default()
        }
    }

    pub fn canonical(&self) -> String {
        let mut out = Writer::default();
        out.text("owner", &self.owner);
        if let Some(overlay) = &self.overlay
            && !(overlay.image.is_empty() && overlay.name.is_empty())
        {
            out.section("overlay", |out| overlay.write(out));
        }
        let before = out.written.len();
        if let Some(customization) = &self.customization {
            out.section("customization", |out| customization.write(out));
        }
        if out.written.len() == before {
            out.line("customization: {}");
        }
        out.written
    }
}

impl Overlay {
    fn write(&self, out: &mut Writer) {
        out.line(&format!("image: {}", quoted(&self.image)));
        out.line(&format!("name: {}", quoted(&self.name)));
        out.section("options", |out| {
            for (key, value) in &self.options {
                match value.as_str() {
                    Some(text) => out.text(key, text),
                    None => out.line(&format!("{key}: {value}")),
                }
            }
        });
    }
}

impl Customization {
    fn write(&self, out: &mut Writer) {
        out.text(
            "embeddedMachineConfiguration",
            &self.embedded_machine_configuration,
        );
        out.list("extraKernelArgs", &self.extra_kernel_args);
        out.section("meta", |out| {
            for meta in &self.meta {
                out.line(&format!("- key: {}", meta.key));
                out.line(&format!("  value: {}", quoted(&meta.value)));
            }
        });
        if let Some(extensions) = &self.system_extensions {
            out.section("systemExtensions", |out| {
                out.list("officialExtensions", &extensions.official_extensions)
            });
        }
        if !self.bootloader.eq_ignore_ascii_case("none") {
            out.text("bootloader", &self.bootloader.to_lowercase());
        }
        out.section("secureboot", |out| {
            out.text("enrollKeys", &self.secureboot.enroll_keys);
            if self.secureboot.include_well_known_certificates {
                out.line("includeWellKnownCertificates: true");
            }
        });
        if self.disk_image.sector_size != 0 {
            out.section("diskImage", |out| {
                out.line(&format!("sectorSize: {}", self.disk_image.sector_size))
            });
        }
    }
}

/// Leaves out whatever is empty, as `omitempty` does.
#[derive(Default)]
struct Writer {
    written: String,
    depth: usize,
}

impl Writer {
    fn line(&mut self, line: &str) {
        if !line.is_empty() {
            self.written += &"    ".repeat(self.depth);
            self.written += line;
        }
        self.written.push('\n');
    }

    fn nested(&mut self, head: &str, body: impl FnOnce(&mut Self)) {
        let mut inner = Self {
            written: String::new(),
            depth: self.depth + 1,
        };
        body(&mut inner);
        if !inner.written.is_empty() {
            self.line(head);
            self.written += &inner.written;
        }
    }

    fn section(&mut self, key: &str, body: impl FnOnce(&mut Self)) {
        self.nested(&format!("{key}:"), body);
    }

    fn list(&mut self, key: &str, items: &[String]) {
        self.section(key, |out| {
            for item in items {
                out.line(&format!("- {}", quoted(item)));
            }
        });
    }

    fn text(&mut self, key: &str, text: &str) {
        if text.contains('\n') {
            let chomp = if text.ends_with('\n') { "" } else { "-" };
            self.nested(&format!("{key}: |{chomp}"), |out| {
                for line in text.lines() {
                    out.line(line);
                }
            });
        } else if !text.is_empty() {
            self.line(&format!("{key}: {}", quoted(text)));
        }
    }
}

/// Plain where that reads back as the same string. Go double-quotes what would read as a number or
/// a keyword, and single-quotes what would read as syntax.
fn quoted(text: &str) -> String {
    let keyword = matches!(
        text.to_ascii_lowercase().as_str(),
        "y" | "n" | "yes" | "no" | "on" | "off"
    );
    let read_back = serde_saphyr::from_str::<Value>(text);
    let other_type = matches!(
        read_back,
        Ok(Value::Null | Value::Bool(_) | Value::Number(_))
    );
    let syntax =
        text.starts_with(['#', '!', '&', '%', '@', '`', ',', '|', '>']) || text.contains(" #");
    if keyword || (other_type && !syntax) || text.contains(char::is_control) {
        Value::from(text).to_string()
    } else if !syntax && read_back.is_ok_and(|value| value == text) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', "''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_needs_quotes_gets_them() {
        for (text, written) in [
            ("console=ttyS0,115200n8", "console=ttyS0,115200n8"),
            ("-console", "-console"),
            (
                "ip=10.0.0.2::10.0.0.1:24::eth0:off",
                "ip=10.0.0.2::10.0.0.1:24::eth0:off",
            ),
            ("3", "\"3\""),
            ("off", "\"off\""),
            ("", "\"\""),
            ("a: b", "'a: b'"),
            ("ip=::", "'ip=::'"),
            ("#it's", "'#it''s'"),
            ("[x]", "'[x]'"),
        ] {
            assert_eq!(quoted(text), written);
        }
    }
}
