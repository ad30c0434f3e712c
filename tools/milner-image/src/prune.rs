//! `prune`: deletes cached ISOs and disk images. The small notes stay, since plans read schematic IDs from them.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use milner_cli::{Output, RecordChange, progress};
use milner_factory::Memory;
use milner_model::document::json::Extended;
use milner_model::{Action, Change, Document, Error, Node, Resource, Result, Size, Spec};
use serde::Serialize;
use walkdir::WalkDir;

use crate::cache::{self, Entry, Writer};
use crate::cloud;
use crate::wanted::Wanted;

const IMAGE_NAMES: [&str; 4] = [
    "metal-amd64.iso",
    "metal-arm64.iso",
    "metal-amd64.raw",
    "metal-arm64.raw",
];

#[derive(clap::Args)]
pub struct Options {
    /// Delete the one that the config uses as well
    #[arg(long)]
    all: bool,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

/// The space that was freed, or that a dry run would free.
#[derive(Serialize)]
struct Freed {
    freed: String,
    freed_bytes: u64,
}

pub async fn prune(mut doc: Document, options: &Options, timeout: Duration) -> Result<Output> {
    let kept = kept(&doc.spec, options)?;
    let mut freed_bytes = 0;
    let mut errors = Vec::new();
    // An image of Talos is at `<schematic ID>/<version>/<name>` in its Factory's folder, and a VM's in one of its own.
    let factories = entries_at(&Memory::root()?, 1)?
        .into_iter()
        .map(|it| (it, 3));
    let of_vms = entries_at(&cloud::cache_folder()?, 1)?
        .into_iter()
        .map(|it| (it, 1));
    for (folder, depth) in factories.chain(of_vms) {
        if !folder.is_dir() {
            continue;
        }
        // Letting go of the lock clears what a killed download left.
        let _writer = if options.dry_run {
            None
        } else {
            Some(Writer::lock(&folder, timeout).await?)
        };
        for file in entries_at(&folder, depth)? {
            let is_image = depth == 1 || IMAGE_NAMES.iter().any(|name| file.ends_with(name));
            if !is_image || file.canonicalize().is_ok_and(|real| kept.contains(&real)) {
                continue;
            }
            let (name, size) = (file.display(), space_taken(&file));
            if options.dry_run {
                progress::say(format!("would delete {name} ({})", size.rounded()));
            } else if let Err(cause) = fs::remove_file(&file) {
                errors.push(cache::unwritable(&file, &cause));
                continue;
            } else {
                let change = Change::new(Action::Delete, Resource::Image, name);
                doc.did(change.note(size.rounded()));
            }
            freed_bytes += size.0;
        }
    }
    let mut images = doc.status.images.clone();
    images.retain(|image| image.path.exists());
    doc.see_images(images);
    let freed = Size(freed_bytes).rounded();
    progress::say(match options.dry_run {
        true => format!("would free {freed}"),
        false => format!("freed {freed}"),
    });
    Error::gather(errors)?;
    Output::json(&Extended {
        doc: &doc,
        additions: Freed { freed, freed_bytes },
    })
}

/// The real paths of the images that stay.
fn kept(spec: &Spec, options: &Options) -> Result<Vec<PathBuf>> {
    // A file that the config names is the user's, wherever it is.
    let mut kept = Vec::from_iter(spec.image.iso.clone());
    if !options.all {
        for system in spec.vms.iter().filter_map(Node::cloud_init) {
            kept.extend(entries_at(
                &cloud::cache_folder()?.join(&system.image.id),
                1,
            )?);
        }
        kept.extend(
            Wanted::all(spec)?
                .iter()
                .map(|wanted| Entry::of(wanted).path),
        );
    }
    Ok(kept.iter().flat_map(fs::canonicalize).collect())
}

/// A disk image is sparse, and takes less than its length.
fn space_taken(file: &Path) -> Size {
    let metadata = file.symlink_metadata();
    Size(metadata.map_or(0, |file| file.len().min(file.blocks() * 512)))
}

/// What is this many levels below a folder, in name order. A folder that is not there holds nothing.
fn entries_at(folder: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    if !folder.is_dir() {
        return Ok(Vec::new());
    }
    let mut found = Vec::new();
    let walk = WalkDir::new(folder).min_depth(depth).max_depth(depth);
    for entry in walk.sort_by_file_name() {
        let entry = entry.map_err(|cause| Error::io("list", folder, cause))?;
        found.push(entry.into_path());
    }
    Ok(found)
}
