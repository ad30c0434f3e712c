//! The user's own part of a seed. It reaches cloud-init as it is written, and no error quotes it.

use std::collections::BTreeMap;
use std::path::Path;

use milner_files::sops;
use milner_model::{Code, Error, Result, Size};
use serde::de::{DeserializeOwned, IgnoredAny};

const HEADER: &str = "#cloud-config";
/// cloud-init knows a part by its first line.
const OTHER_HEADERS: [&str; 6] = [
    "#!",
    "## template:",
    "#include",
    "#cloud-boothook",
    "#cloud-config-archive",
    "Content-Type:",
];
const LARGEST: Size = Size::mib(1);

type Keys = Option<BTreeMap<String, IgnoredAny>>;

/// With the header, where that is missing: editors and sops drop it, and cloud-init would ignore the file.
pub fn read(file: &Path) -> Result<String> {
    let stored = milner_files::read_text(file).map_err(|cause| Error::io("read", file, cause))?;
    let text = sops::decrypt(stored, file)?;
    if text.len() as u64 > LARGEST.0 {
        let message = format!("{} is larger than {LARGEST}", file.display());
        return Err(Error::input(
            Code::BadUserData,
            message,
            "have the VM download what is large",
        ));
    }
    if OTHER_HEADERS
        .iter()
        .any(|header| text.trim_start().starts_with(header))
    {
        return Ok(text.trim_start().into());
    }
    let spaced = text.replace('\t', " ");
    if let Err(cause) = parse::<Keys>(&text).and(parse::<Keys>(&spaced)) {
        let line = cause.location().map_or(1, |at| at.line() as usize);
        let usual = "write a cloud-config, which is YAML with keys such as `packages`; or a script that starts with #!";
        return Err(Error::input(
            Code::BadUserData,
            format!("{}:{line}: this is no cloud-config", file.display()),
            milner_files::oddity(&text, line)
                .as_deref()
                .unwrap_or(usual),
        ));
    }
    // cloud-init's parser takes a tab only inside a value, and would skip the whole file over any other.
    let value = |text| parse::<serde_json::Value>(text).ok();
    let is_alike = value(&text).is_some_and(|it| Some(it) == value(&spaced));
    let text = if is_alike { spaced } else { text };
    Ok(if text.starts_with(HEADER) {
        text
    } else {
        format!("{HEADER}\n{text}")
    })
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, serde_saphyr::Error> {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tab_stays_only_inside_a_value() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (typed, sent) in [
            ("a: [b]\t\n\t\nc: d\n", "#cloud-config\na: [b] \n \nc: d\n"),
            ("a: |\n  b\tc\n", "#cloud-config\na: |\n  b\tc\n"),
            (
                "#include\nhttps://example.org/a\n",
                "#include\nhttps://example.org/a\n",
            ),
        ] {
            std::fs::write(&file, typed).unwrap();
            assert_eq!(read(file.path()).unwrap(), sent);
        }
    }
}
