//! What the file system says of a pool's folder.

use std::path::{Path, PathBuf};

use milner_files::mounts::{Mounts, real_path};
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags, statvfs, statx};

use crate::system::read;

/// `fuseblk` is how ntfs-3g and exfat-fuse show.
const WITHOUT_OWNERS: [&str; 6] = ["exfat", "ntfs", "ntfs3", "fuseblk", "vfat", "msdos"];
const SERVED: [&str; 5] = ["nfs", "nfs4", "cifs", "smb3", "fuse"];

#[derive(Default)]
pub(super) struct Place {
    /// The folder, or what exists of the path to it.
    pub existing: PathBuf,
    pub is_file: bool,
    pub is_read_only: bool,
    pub is_immutable: bool,
    pub mount: PathBuf,
    pub file_system: String,
    /// Empty if it has none, and `None` unless SELinux is enforcing.
    pub label: Option<String>,
}

impl Place {
    pub fn read(folder: &Path, mounts: &Mounts) -> Self {
        let real = real_path(folder);
        let existing = real.ancestors().find(|path| path.exists()).unwrap_or(&real);
        let (mount, file_system) = mounts.holding(folder).unwrap_or((Path::new("/"), ""));
        let status = statx(CWD, existing, AtFlags::empty(), StatxFlags::empty());
        Self {
            existing: existing.to_owned(),
            is_file: !existing.is_dir(),
            is_read_only: statvfs(existing)
                .is_ok_and(|drive| drive.f_flag.contains(StatVfsMountFlags::RDONLY)),
            is_immutable: status
                .is_ok_and(|status| status.stx_attributes.contains(StatxAttributes::IMMUTABLE)),
            mount: mount.to_owned(),
            file_system: file_system.to_owned(),
            label: enforced_label(existing),
        }
    }

    /// A server or a daemon, not this kernel, decides who may do what.
    pub fn is_served(&self) -> bool {
        SERVED.contains(&self.file_system.split('.').next().unwrap_or_default())
    }

    /// Owners and modes come from the mount's options.
    pub fn has_no_owners(&self) -> bool {
        WITHOUT_OWNERS.contains(&self.file_system.as_str())
    }
}

fn enforced_label(path: &Path) -> Option<String> {
    if read("/sys/fs/selinux/enforce").trim() != "1" {
        return None;
    }
    Some(String::from_utf8_lossy(&attribute(path, "security.selinux")).replace('\0', ""))
}

/// The value of an extended attribute. A missing one is empty.
pub(super) fn attribute(path: &Path, name: &str) -> Vec<u8> {
    let mut value = vec![0; 4096];
    let length = rustix::fs::getxattr(path, name, &mut value[..]).unwrap_or(0);
    value.truncate(length);
    value
}
