//! The files that a folder of patches or manifests stands for.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

/// A file itself, or the YAML and JSON files in a folder, in name order and without the hidden ones.
pub fn yaml_in(path: &Path) -> io::Result<Vec<PathBuf>> {
    yaml_files(path, false)
}

/// As [`yaml_in`], with the files of subfolders too.
pub fn yaml_tree(path: &Path) -> io::Result<Vec<PathBuf>> {
    yaml_files(path, true)
}

fn yaml_files(path: &Path, recurse: bool) -> io::Result<Vec<PathBuf>> {
    if !path.metadata()?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let depth = if recurse { usize::MAX } else { 1 };
    let walk = WalkDir::new(path)
        .min_depth(1)
        .max_depth(depth)
        .follow_links(recurse)
        .sort_by_file_name();

    let mut found = Vec::new();
    let mut has_others = false;
    for entry in walk
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry.path()))
    {
        match entry {
            Ok(entry) if recurse && entry.file_type().is_dir() => {}
            Ok(entry) if is_yaml(entry.path()) => found.push(entry.into_path()),
            Ok(_) => has_others = true,
            // An editor's lock file is a hidden link to nothing.
            Err(cause) if cause.depth() > 0 && cause.path().is_some_and(is_hidden) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    if found.is_empty() && has_others {
        return Err(io::Error::other(
            "nothing in that folder is a .yaml, .yml or .json file",
        ));
    }
    Ok(found)
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".")
}

fn is_yaml(path: &Path) -> bool {
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    matches!(ending.to_str(), Some("yaml" | "yml" | "json")) && !path.is_dir()
}
