//! `prune`: deletes cached ISOs and disk images. The small notes stay, since plans read schematic IDs from them.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use milner_core::{Action, Change, Document, Error, Resource, Result, Size, progress};
use milner_schematic::{Memory, Schematic};

use crate::cache::{self, Entry, Writer};

#[derive(clap::Args)]
pub struct Options {
    /// Delete the one that the config uses as well
    #[arg(long)]
    all: bool,
    /// Only say what would be deleted
    #[arg(long)]
    dry_run: bool,
}

pub async fn prune(doc: &mut Document, options: &Options, timeout: Duration) -> Result<()> {
    // A file that the config names is the user's, wherever it is.
    let mut kept: Vec<PathBuf> = doc.image.iso.iter().cloned().collect();
    if !options.all {
        let memory = Memory::of(&doc.image)?;
        kept.push(Entry::new(&memory, &Schematic::of(&doc.image)?.id(&memory), doc).path);
    }
    let kept: Vec<_> = kept.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let (mut freed, mut errors) = (0, Vec::new());
    for factory in inside(&Memory::root()?)?.into_iter().filter(|path| path.is_dir()) {
        // Letting go of the lock clears what a killed download left.
        let _writer = if options.dry_run { None } else { Some(Writer::lock(&factory, timeout).await?) };
        for iso in isos(&factory)?.iter().filter(|iso| !iso.canonicalize().is_ok_and(|real| kept.contains(&real))) {
            let size = Size(iso.symlink_metadata().map_or(0, |file| file.len().min(file.blocks() * 512)));
            if options.dry_run {
                progress::say(format_args!("would delete {} ({})", iso.display(), size.rounded()));
            } else if let Err(cause) = fs::remove_file(iso) {
                errors.push(cache::unwritable(iso, &cause));
                continue;
            } else {
                doc.did(Change::new(Action::Delete, Resource::Image, iso.display()).note(size.rounded()));
            }
            freed += size.0;
        }
    }
    doc.image.resolved.take_if(|iso| !iso.path.exists());
    progress::say(format_args!("{} {}", if options.dry_run { "would free" } else { "freed" }, Size(freed).rounded()));
    Error::gather(errors)
}

/// Each `<schematic ID>/<version>/metal-<arch>.iso` and `.raw` of a Factory's folder.
fn isos(factory: &Path) -> Result<Vec<PathBuf>> {
    let mut found = vec![factory.to_owned()];
    for _ in 0..3 {
        found = found.iter().map(|folder| inside(folder)).collect::<Result<Vec<_>>>()?.concat();
    }
    let names = ["metal-amd64.iso", "metal-arm64.iso", "metal-amd64.raw", "metal-arm64.raw"];
    found.retain(|file| names.iter().any(|name| file.ends_with(name)));
    Ok(found)
}

/// What a folder holds; nothing, for a file or for what is not there.
fn inside(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut entries: Vec<_> = match entries {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
        listed => listed.map_err(|cause| Error::io("list", folder, cause))?,
    };
    entries.sort();
    Ok(entries)
}
