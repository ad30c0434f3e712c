//! A host's files, by their names alone: a pool's folder is closed to listing.

use std::path::{Path, PathBuf};

use milner_model::{Result, Size};

use super::{System, quoted};

/// Of one file system.
#[derive(Clone, Copy)]
pub struct Space {
    pub free: Size,
    pub size: Size,
}

impl Space {
    /// As [`System::space`], for this machine and cheap enough to ask at every write.
    pub fn here(path: &Path) -> Option<Self> {
        let measured = path
            .ancestors()
            .find_map(|it| rustix::fs::statvfs(it).ok())?;
        Some(Self {
            free: Size(measured.f_bavail.saturating_mul(measured.f_frsize)),
            size: Size(measured.f_blocks.saturating_mul(measured.f_frsize)),
        })
    }

    /// How much a backup may take: it leaves 1 GiB, or a twentieth of a small file system.
    pub fn spare(self) -> Size {
        let reserve = Size::gib(1).0.min(self.size.0 / 20);
        Size(self.free.0.saturating_sub(reserve))
    }
}

/// A command that prints `y`, `n` or `?` for each path. Only a folder that is open can show that something is not in it.
pub(crate) fn presences(paths: &[PathBuf]) -> String {
    let test = r#"
        [[ ! -e $path ]] || { echo y; continue; }
        while [[ ! -e ${path:-/} ]]; do
            [[ ! -L $path ]] || path=$(realpath -m -- "$path")
            path=${path%/*}
        done
        if [[ -x ${path:-/} ]]; then echo n; else echo '?'; fi"#;
    // A VM may name a file by its pool, which no folder holds.
    let absolute = paths.iter().map(|path| Path::new("/").join(path));
    format!("for path in {}; do {test}\ndone", quoted(absolute))
}

pub(crate) fn read_presences(answer: &str) -> impl Iterator<Item = Option<bool>> {
    answer
        .lines()
        .map(|line| (line != "?").then_some(line == "y"))
}

/// A command that measures the file system that each folder is on, or would be made on.
pub(crate) fn spaces(folders: impl IntoIterator<Item = impl AsRef<Path>>) -> String {
    let measure = r#"
        while [[ ! -e ${path:-/} ]]; do path=${path%/*}; done
        stat -f -c '%a %b %S' -- "${path:-/}" 2>/dev/null || echo '?'"#;
    format!("for path in {}; do {measure}\ndone", quoted(folders))
}

pub(crate) fn read_spaces(answer: &str) -> impl Iterator<Item = Option<Space>> {
    answer.lines().map(|line| {
        let mut numbers = line.split(' ').map(|number| number.parse::<u64>().ok());
        let (free, all, block) = (numbers.next()??, numbers.next()??, numbers.next()??);
        Some(Space {
            free: Size(free.saturating_mul(block)),
            size: Size(all.saturating_mul(block)),
        })
    })
}

impl System {
    /// Of the file system that a path is on, or would be made on.
    pub fn space(&self, path: &Path) -> Option<Space> {
        read_spaces(&self.shell.ask(&spaces([path])).ok()?.text).next()?
    }

    /// A text that is another after each write to the file.
    pub fn changed_at(&self, file: &Path) -> Result<Option<String>> {
        Ok(self
            .shell
            .ask(&format!("stat -L -c %y -- {}", quoted([file])))?
            .ok())
    }

    /// Returns once all that was written is on the drives.
    pub fn sync(&self) -> Result<()> {
        self.shell.ask("sync").map(drop)
    }
}
