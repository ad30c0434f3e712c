//! The user's own part of a seed. It reaches cloud-init as it is written, and no error quotes it.

use std::collections::BTreeMap;
use std::path::Path;

use milner_files::sops;
use milner_model::{Code, Error, Result, Size};
use serde::de::IgnoredAny;

const HEADER: &str = "#cloud-config";
/// cloud-init knows a part by its first line.
const OTHER_HEADERS: [&str; 2] = ["#!", "## template: jinja"];
const LARGEST: Size = Size::mib(1);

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
    let options = serde_saphyr::options! { with_snippet: false };
    if let Err(cause) =
        serde_saphyr::from_str_with_options::<Option<BTreeMap<String, IgnoredAny>>>(&text, options)
    {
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
    Ok(if text.starts_with(HEADER) {
        text
    } else {
        format!("{HEADER}\n{text}")
    })
}
