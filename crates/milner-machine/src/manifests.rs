//! `[cluster] manifests`: files of Kubernetes objects, which become a control plane's inline manifests.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use milner_core::{Error, Result, Size, files};

use crate::MachineConfig;
use crate::yaml::{self, Place, Yaml, map};

pub(crate) const INLINE_MANIFESTS: &str = "cluster.inlineManifests";
/// Talos's messages end at 32 MiB, and the one that returns a config holds it twice.
const LARGEST_TOTAL: Size = Size::mib(10);

/// They come after the patches' own, so that no patch replaces them by accident.
pub(crate) fn add(config: &mut MachineConfig, paths: &[PathBuf]) -> Result<()> {
    let Some(main) = config.main_mut().filter(|_| !paths.is_empty()) else { return Ok(()) };
    let mut manifests = main.at(INLINE_MANIFESTS).map_or(&[][..], Yaml::items).to_vec();
    let of_patches: BTreeSet<String> = manifests.iter().filter_map(|it| it.text_at("name")).map(Into::into).collect();
    let (mut names, mut total) = (BTreeSet::new(), 0);
    for file in all_files(paths)? {
        let text = files::read_text(&file).map_err(|cause| unusable(file.display(), cause, CORRECT_THE_KEY))?;
        // Talos splits documents only at LF.
        let text = text.replace('\r', "\n");
        total += text.len() as u64;
        if total > LARGEST_TOTAL.0 {
            let why = format!("with it the manifests pass their limit of {LARGEST_TOTAL}");
            return Err(unusable(file.display(), why, "list what bootstrap needs, and apply the rest with kubectl"));
        }
        check(&file, &text)?;
        let name = unused_name(&file, &names);
        if of_patches.contains(&name) {
            let why = format!("a patch already has an inline manifest named {name}");
            return Err(unusable(file.display(), why, "remove one of the two, or rename the file"));
        }
        manifests.push(map! { "name" => &*name, "contents" => text.trim_start_matches('\n') });
        names.insert(name);
    }
    main.set_at(INLINE_MANIFESTS, manifests);
    Ok(())
}

fn all_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut all = Vec::new();
    for path in paths {
        let mut found = files::yaml_tree(path).map_err(|cause| unusable(path.display(), cause, CORRECT_THE_KEY))?;
        found.retain(|file| !all.contains(file));
        all.extend(found);
    }
    Ok(all)
}

/// The file's stem, which stays the same when its folder moves.
fn unused_name(file: &Path, taken: &BTreeSet<String>) -> String {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let mut names = (1..).map(|copy| if copy == 1 { stem.to_string() } else { format!("{stem}-{copy}") });
    names.find(|name| !taken.contains(name)).unwrap_or_default()
}

/// Talos takes any text, and says only in its log that it has dropped a whole manifest.
fn check(file: &Path, text: &str) -> Result<()> {
    const HINT: &str =
        "a manifest holds only Kubernetes objects, as `helm template` or `kubectl kustomize` prints them";
    let refuse = |line: usize, why: &str| unusable(format_args!("{}:{line}", file.display()), why, HINT);
    if text.trim().is_empty() {
        return Err(refuse(1, "it is empty, as a failed `helm template` leaves it"));
    }
    let places = yaml::outline(text, 1).map_err(|error| refuse(error.line, &format!("it has {}", error.problem)))?;
    for document in places.chunk_by(|a, b| a.document == b.document) {
        let has = |key: &str| document.iter().any(|place| place.path == [key]);
        let lacking = ["apiVersion", "kind", "metadata"].into_iter().find(|key| !has(key));
        // Talos unwraps a list, and passes over `{}`.
        let lacking = lacking.filter(|key| *key != "metadata" || !has("items"));
        if let (Some(key), [Place { line, .. }, rest @ ..]) = (lacking, document)
            && !(rest.is_empty() && text.lines().nth(line - 1).is_some_and(|it| it.trim().ends_with("{}")))
        {
            return Err(refuse(*line, &format!("this document has no `{key}`")));
        }
    }
    Ok(())
}

const CORRECT_THE_KEY: &str = "correct `manifests` under [cluster]";

fn unusable(place: impl Display, why: impl Display, hint: &str) -> Error {
    Error::input("bad-manifest", format!("{place}: cannot use this manifest: {why}"), hint)
}
