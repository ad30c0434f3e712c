//! Files that only their owner can read, and that appear whole or not at all, even after a power cut.

use std::fs::{DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use tempfile::NamedTempFile;

/// Makes a folder with mode 0700. One that exists may be anyone's, and keeps its own mode.
pub fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    make_folder(folder_of(path))?;
    let mut draft = Draft::of(path)?;
    draft.file().write_all(contents.as_ref())?;
    draft.replace()
}

/// Fails with `AlreadyExists` if there is such a file, even one that another process has just made.
pub fn create(path: &Path, contents: impl AsRef<[u8]>) -> io::Result<()> {
    make_folder(folder_of(path))?;
    let mut draft = Draft::of(path)?;
    draft.file().write_all(contents.as_ref())?;
    draft.create()
}

/// The ending of a draft's name, which starts with a dot and the name of the file that it is to be.
pub const UNFINISHED: &str = ".unfinished";

/// A file that is still being written, in a folder that exists. Dropping it deletes it.
pub struct Draft<'a> {
    path: &'a Path,
    temporary: NamedTempFile,
}

impl<'a> Draft<'a> {
    pub fn of(path: &'a Path) -> io::Result<Self> {
        let (folder, name) = (folder_of(path), path.file_name().unwrap_or_default());
        let prefix = format!(".{}.", name.display());
        let temporary = tempfile::Builder::new()
            .prefix(&prefix)
            .suffix(UNFINISHED)
            .tempfile_in(folder)?;
        Ok(Self { path, temporary })
    }

    pub fn file(&mut self) -> &mut File {
        self.temporary.as_file_mut()
    }

    pub fn replace(self) -> io::Result<()> {
        self.temporary.as_file().sync_all()?;
        self.temporary.persist(self.path)?;
        sync_folders_above(self.path)
    }

    pub fn create(self) -> io::Result<()> {
        self.temporary.as_file().sync_all()?;
        self.temporary.persist_noclobber(self.path)?;
        sync_folders_above(self.path)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// Any of them may be new. One further up that cannot be synced is not one that was just made.
fn sync_folders_above(path: &Path) -> io::Result<()> {
    let sync = |folder: &Path| File::open(folder)?.sync_all();
    sync(folder_of(path))?;
    let _ = path.ancestors().skip(2).try_for_each(sync);
    Ok(())
}
