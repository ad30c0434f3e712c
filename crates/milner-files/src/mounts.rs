//! Which drive a folder is on, and whether it belongs on one that is not mounted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use milner_model::{Error, Result};

#[derive(Default)]
pub struct Mounts {
    /// The type of the file system at each mount point.
    mounted: BTreeMap<PathBuf, String>,
    /// From fstab, from automounts, and from what milner has noted.
    expected: BTreeSet<PathBuf>,
    /// The options of each mount point in fstab.
    options: BTreeMap<PathBuf, String>,
    /// Where each path leads, if a host has been asked. Otherwise this machine's links are followed.
    real_paths: Option<BTreeMap<PathBuf, PathBuf>>,
}

/// The mount point, type and options of each line in fstab's format, which /proc/self/mounts shares.
pub fn mount_table(table: &str) -> impl Iterator<Item = (PathBuf, &str, &str)> {
    table.lines().filter_map(entry)
}

/// `None` for a comment, and for swap.
fn entry(line: &str) -> Option<(PathBuf, &str, &str)> {
    let mut fields = line.split_whitespace();
    let device = fields.next()?;
    let point = fields.next()?;
    if device.starts_with('#') || !point.starts_with('/') {
        return None;
    }
    let point = point
        .replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\134", "\\");
    let kind = fields.next().unwrap_or_default();
    let options = fields.next().unwrap_or_default();
    Some((point.into(), kind, options))
}

/// One of the system's tables. A missing one is empty.
fn read_table(path: &str) -> Result<String> {
    match fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into_owned()),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(String::new()),
        Err(cause) => Err(Error::io("read", path.as_ref(), cause)),
    }
}

/// Follows links as far as the path exists. A link into an unmounted drive dangles, and is followed too.
pub fn real_path(path: &Path) -> PathBuf {
    const MOST_LINKS: u8 = 8;
    resolve(path, MOST_LINKS)
}

fn resolve(path: &Path, links_left: u8) -> PathBuf {
    if let Ok(real) = path.canonicalize() {
        return real;
    }
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
        return path.to_owned();
    };
    let parent = resolve(parent, links_left);
    match fs::read_link(parent.join(name)) {
        Ok(target) if links_left > 0 => resolve(&parent.join(target), links_left - 1),
        _ => parent.join(name),
    }
}

impl Mounts {
    /// `folders` are visited first, which mounts the drives that are mounted on first use.
    pub fn read<'a>(
        folders: impl IntoIterator<Item = &'a PathBuf>,
        noted: impl IntoIterator<Item = PathBuf>,
    ) -> Result<Self> {
        for folder in folders {
            let _ = folder.metadata();
        }
        let mut mounts = Self::parse(
            &read_table("/etc/fstab")?,
            &read_table("/proc/self/mounts")?,
        );
        mounts.expected.extend(noted);
        Ok(mounts)
    }

    pub fn parse(fstab: &str, mounted: &str) -> Self {
        Self::default().with_tables(fstab, mounted)
    }

    /// From what a host has said. `real_paths` has the mount points of its fstab, and each folder that will be asked about.
    pub fn of_a_host(
        fstab: &str,
        mounted: &str,
        real_paths: BTreeMap<PathBuf, PathBuf>,
        noted: impl IntoIterator<Item = PathBuf>,
    ) -> Self {
        let mounts = Self {
            real_paths: Some(real_paths),
            expected: noted.into_iter().collect(),
            ..Self::default()
        };
        mounts.with_tables(fstab, mounted)
    }

    fn real_path(&self, path: &Path) -> PathBuf {
        match &self.real_paths {
            Some(known) => known.get(path).map_or(path, PathBuf::as_path).to_owned(),
            None => real_path(path),
        }
    }

    fn with_tables(self, fstab: &str, mounted: &str) -> Self {
        let mut mounts = self;
        for (point, _, options) in mount_table(fstab) {
            let point = mounts.real_path(&point);
            mounts.expected.insert(point.clone());
            mounts.options.entry(point).or_insert(options.to_owned());
        }
        for (point, kind, _) in mount_table(mounted) {
            if kind == "autofs" {
                mounts.expected.insert(point);
            } else {
                mounts.mounted.insert(point, kind.to_owned());
            }
        }
        mounts
    }

    /// `None` for a mount point that is not in fstab.
    pub fn fstab_options(&self, point: &Path) -> Option<&str> {
        self.options.get(point).map(String::as_str)
    }

    /// The mount point that a folder is on, or would be made on, and the type of its file system.
    pub fn holding(&self, folder: &Path) -> Option<(&Path, &str)> {
        let (point, kind) = self
            .real_path(folder)
            .ancestors()
            .find_map(|point| self.mounted.get_key_value(point))?;
        Some((point, kind))
    }

    /// The same mount point, unless it is `/`.
    pub fn drive_of(&self, folder: &Path) -> Option<PathBuf> {
        let (point, _) = self.holding(folder)?;
        point.parent().and(Some(point.to_owned()))
    }

    /// The mount point that a folder belongs on, if nothing is mounted there.
    pub fn missing_under(&self, folder: &Path) -> Option<PathBuf> {
        for point in self.real_path(folder).ancestors() {
            // A mount below the missing one holds the folder by itself.
            if point.parent().is_none() || self.mounted.contains_key(point) {
                break;
            }
            if self.expected.contains(point) {
                return Some(point.to_owned());
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fstab_is_read_with_its_comments_swap_and_escapes() {
        let fstab = "# /dev/a /old ext4\nUUID=1 none swap sw\n\n  LABEL=x\t/mnt/my\\040drive/ xfs nofail 0 2\n";
        assert_eq!(
            mount_table(fstab).collect::<Vec<_>>(),
            [(PathBuf::from("/mnt/my drive"), "xfs", "nofail")]
        );
    }

    #[test]
    fn a_dangling_link_leads_to_the_unmounted_drive() {
        let home = tempfile::tempdir().unwrap();
        let home = home.path().canonicalize().unwrap();
        std::os::unix::fs::symlink("drive/milner", home.join("root")).unwrap();
        let mounts = Mounts {
            expected: [home.join("drive")].into(),
            ..Mounts::default()
        };
        assert_eq!(
            mounts.missing_under(&home.join("root/images")),
            Some(home.join("drive"))
        );
    }
}
