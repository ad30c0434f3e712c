//! `[cluster] manifests`: files of Kubernetes objects, which become a control plane's inline manifests.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use milner_model::{Code, Error, Result};

use crate::MachineConfig;
use crate::config::LARGEST;
use crate::yaml::{self, map};

pub(crate) const INLINE_MANIFESTS: &str = "cluster.inlineManifests";
const CORRECT_THE_KEY: &str = "correct `manifests` under [cluster]";

/// They come after the patches' own, so that no patch replaces them by accident. `total` is what those have added.
pub(crate) fn add(config: &mut MachineConfig, paths: &[PathBuf], mut total: u64) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let of_patches = config.items(INLINE_MANIFESTS);
    let mut manifests = of_patches.to_vec();
    let mut names = BTreeSet::new();
    for file in all_files(paths)? {
        let text = milner_files::read_text(&file)
            .map_err(|cause| unusable(file.display(), cause, CORRECT_THE_KEY))?;
        // Talos splits documents only at LF.
        let text = text.replace('\r', "\n");
        total += text.len() as u64;
        if total > LARGEST.0 {
            let why = format!("with it the manifests and patches pass their limit of {LARGEST}");
            let hint = "list what bootstrap needs, and apply the rest with kubectl";
            return Err(unusable(file.display(), why, hint));
        }
        check(&file, &text)?;
        let name = unused_name(&file, &names);
        if of_patches
            .iter()
            .any(|other| other.text_at("name") == Some(&name))
        {
            let why = format!("a patch already has an inline manifest named {name}");
            let hint = "remove one of the two, or rename the file";
            return Err(unusable(file.display(), why, hint));
        }
        manifests.push(map! { "name" => &*name, "contents" => text.trim_start_matches('\n') });
        names.insert(name);
    }
    if let Some(main) = config.main_mut() {
        main.set_at(INLINE_MANIFESTS, manifests);
    }
    Ok(())
}

fn all_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in paths {
        let mut found = milner_files::yaml_tree(path)
            .map_err(|cause| unusable(path.display(), cause, CORRECT_THE_KEY))?;
        found.retain(|file| !all.contains(file));
        all.extend(found);
    }
    Ok(all)
}

/// The file's stem, which stays the same when its folder moves.
fn unused_name(file: &Path, taken: &BTreeSet<String>) -> String {
    let stem = file.file_stem().unwrap_or_default().display();
    let mut name = stem.to_string();
    let mut copies = 1;
    while taken.contains(&name) {
        copies += 1;
        name = format!("{stem}-{copies}");
    }
    name
}

/// Talos takes any text, and says only in its log that it has dropped a whole manifest.
fn check(file: &Path, text: &str) -> Result<()> {
    const HINT: &str = "a manifest holds only Kubernetes objects, as `helm template` or `kubectl kustomize` prints them";
    let refuse =
        |line: usize, why: &str| unusable(format_args!("{}:{line}", file.display()), why, HINT);
    if text.trim().is_empty() {
        return Err(refuse(
            1,
            "it is empty, as a failed `helm template` leaves it",
        ));
    }
    let places = yaml::outline(text, 1)
        .map_err(|error| refuse(error.line, &format!("it has {}", error.problem)))?;
    for document in places.chunk_by(|a, b| a.document == b.document) {
        let [start, fields @ ..] = document else {
            continue;
        };
        // Talos passes over `{}`.
        if fields.is_empty()
            && text
                .lines()
                .nth(start.line - 1)
                .unwrap_or_default()
                .trim()
                .ends_with("{}")
        {
            continue;
        }
        let has = |key: &str| fields.iter().any(|place| place.path == [key]);
        for key in ["apiVersion", "kind", "metadata"] {
            // Talos unwraps a list, which needs no metadata.
            let is_excused = key == "metadata" && has("items");
            if !has(key) && !is_excused {
                return Err(refuse(start.line, &format!("this document has no `{key}`")));
            }
        }
    }
    Ok(())
}

fn unusable(place: impl Display, why: impl Display, hint: &str) -> Error {
    Error::input(
        Code::BadManifest,
        format!("{place}: cannot use this manifest: {why}"),
        hint,
    )
}
