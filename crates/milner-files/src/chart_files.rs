//! The files that a local chart's folder stands for.

use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::read_text;

/// The files at any depth, in name order. Of the hidden ones, only `.helmignore` is the chart's.
pub fn chart_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let walk = WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .sort_by_file_name();
    let mut found = Vec::new();
    for entry in walk.into_iter().filter_entry(is_of_the_chart) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => found.push(entry.into_path()),
            Ok(_) => {}
            // An editor's lock file is a link to nothing.
            Err(cause) if cause.path().is_some_and(|path| !path.exists()) => {}
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(found)
}

/// Those of them that are text.
pub fn chart_texts(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for file in chart_files(folder)? {
        match read_text(&file) {
            Ok(_) => found.push(file),
            Err(cause) if cause.raw_os_error().is_some() => return Err(cause),
            Err(_not_text) => {}
        }
    }
    Ok(found)
}

fn is_of_the_chart(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    name == ".helmignore" || !name.as_encoded_bytes().starts_with(b".")
}
