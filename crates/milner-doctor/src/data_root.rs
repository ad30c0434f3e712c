//! The folders that the disks are in.

mod boot;
mod traversal;

use std::path::{Path, PathBuf};

use milner_core::{Document, Finding};
use milner_plan::pools;
use rustix::fs::{AtFlags, CWD, StatVfsMountFlags, StatxAttributes, StatxFlags};

use crate::system::{Family, quoted, read};
use crate::{Blind, Checked, Code, Subject, System};

pub(crate) const CODES: &[Code] = &[
    Code::DataRootUnwritable,
    Code::DataRootClosed,
    Code::DataRootFileSystem,
    Code::DataRootLabel,
    Code::DriveNotAwaited,
];

/// They have no owners or labels. `fuseblk` is how ntfs-3g and exfat-fuse show.
const FOREIGN: [&str; 6] = ["exfat", "ntfs", "ntfs3", "fuseblk", "vfat", "msdos"];
/// Their server or daemon, not this kernel, decides what root may do.
const SERVED: [&str; 5] = ["nfs", "nfs4", "cifs", "smb3", "fuse"];
/// The types of folder under which libvirt makes and labels disks.
const LABELS: [&str; 3] = ["virt_image_t", "virt_var_lib_t", "svirt_image_t"];

/// A pool's folder, or what exists of the path to it.
#[derive(Default)]
struct Place {
    existing: PathBuf,
    is_file: bool,
    is_read_only: bool,
    is_immutable: bool,
    mount: PathBuf,
    file_system: String,
    /// Empty if it has none, and `None` unless SELinux is enforcing.
    label: Option<String>,
}

impl Place {
    fn is_served(&self) -> bool {
        self.file_system.split('.').next().is_some_and(|kind| SERVED.contains(&kind))
    }

    fn is_foreign(&self) -> bool {
        FOREIGN.contains(&self.file_system.as_str())
    }
}

fn folders(doc: &Document) -> impl Iterator<Item = PathBuf> + use<> {
    let has_volumes = doc.nodes.iter().any(|node| !node.volumes.is_empty());
    [doc.images_dir()].into_iter().chain(has_volumes.then(|| doc.volumes_dir()))
}

pub(crate) fn drives(subject: &Subject) -> Checked {
    let host = &subject.local_sight()?.host;
    let all = host.record.pools.keys().cloned().chain(folders(subject.doc));
    let mut missing: Vec<_> = all.filter_map(|folder| pools::check_drive(host, &folder).err()).collect();
    missing.dedup_by(|a, b| a.hint == b.hint);
    if missing.is_empty() {
        missing.extend(pools::check_data_root(subject.doc, host).err());
    }
    Ok(missing.into_iter().map(|error| Code::DriveMissing.refusal(error)).collect())
}

pub(crate) fn check(subject: &Subject) -> Checked {
    let system = subject.system()?;
    let mounts = read("/proc/self/mounts").ok_or_else(|| Blind::new("cannot read /proc/self/mounts", "mount /proc"))?;
    let mut findings = Vec::new();
    for folder in folders(subject.doc) {
        if subject.sight().is_ok_and(|sight| pools::check_drive(&sight.host, &folder).is_err()) {
            return Err(Blind::new("the drive is missing", "mount it, then run `just doctor`"));
        }
        let place = gather(&folder, &mounts);
        findings.extend(judge_writing(&place));
        findings.extend(traversal::check(subject, &folder, &place));
        findings.extend(judge_file_system(&place));
        findings.extend(judge_label(&place, &subject.doc.host.data_root, system));
        findings.extend(boot::check(system, &place.mount, &place.file_system));
    }
    Ok(findings)
}

/// The value of an extended attribute.
fn attribute(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 4096];
    let length = rustix::fs::getxattr(path, name, &mut value[..]).ok()?;
    value.get(..length).map(<[u8]>::to_vec)
}

fn gather(folder: &Path, mounts: &str) -> Place {
    let real = milner_core::mounts::real_path(folder);
    let existing = real.ancestors().find(|path| path.exists()).unwrap_or(&real);
    let above = milner_core::mounts::mount_table(mounts)
        .filter(|(point, kind, _)| real.starts_with(point) && *kind != "autofs");
    let (mount, kind, _) = above.max_by_key(|(point, ..)| point.as_os_str().len()).unwrap_or_default();
    let status = rustix::fs::statx(CWD, existing, AtFlags::empty(), StatxFlags::empty());
    let is_enforcing = read("/sys/fs/selinux/enforce").is_some_and(|mode| mode.trim() == "1");
    let label =
        || String::from_utf8_lossy(&attribute(existing, "security.selinux").unwrap_or_default()).replace('\0', "");
    Place {
        existing: existing.to_owned(),
        is_file: !existing.is_dir(),
        is_read_only: rustix::fs::statvfs(existing).is_ok_and(|it| it.f_flag.contains(StatVfsMountFlags::RDONLY)),
        is_immutable: status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::IMMUTABLE)),
        mount,
        file_system: kind.to_owned(),
        label: is_enforcing.then(label),
    }
}

/// libvirt writes as root, so owners and modes are no obstacle.
fn judge_writing(place: &Place) -> Option<Finding> {
    let (existing, mount) = (place.existing.display(), place.mount.display());
    let (seen, fix) = if place.is_file {
        (format!("{existing} is not a folder"), "move it away".to_owned())
    } else if place.is_read_only {
        let remount = format!("`sudo mount -o remount,rw {}`", quoted(&place.mount));
        (
            format!("{mount} is mounted read-only"),
            format!("see `sudo dmesg` for faults of the drive, and run {remount}"),
        )
    } else if place.is_immutable {
        (format!("{existing} is immutable"), format!("run `sudo chattr -i {}`", quoted(&place.existing)))
    } else {
        let reason = format!("{mount} is {}, where only root can try whether root may write", place.file_system);
        let fix = format!("try `sudo touch {}`", quoted(&place.existing));
        return place.is_served().then(|| Code::DataRootUnwritable.unchecked(reason, fix));
    };
    let fix = format!("{fix}, or set another host.data_root");
    Some(Code::DataRootUnwritable.error("libvirt cannot write under host.data_root", fix).seen([seen]))
}

fn judge_file_system(place: &Place) -> Option<Finding> {
    let message = "the disks are on exFAT, FAT or NTFS, where libvirt cannot hand them to QEMU's user";
    let fix = "use a drive with ext4, XFS or btrfs, mounted from /etc/fstab, and point host.data_root at it";
    let seen = format!("{} is {}", place.mount.display(), place.file_system);
    place.is_foreign().then(|| Code::DataRootFileSystem.warning(message, fix).seen([seen]))
}

fn judge_label(place: &Place, root: &Path, system: &System) -> Option<Finding> {
    let label = place.label.as_deref()?;
    let fix = match label.split(':').nth(2) {
        Some(kind) if LABELS.contains(&kind) => return None,
        Some("nfs_t") => "run `sudo setsebool -P virt_use_nfs on`, if that is not on yet".to_owned(),
        _ => {
            let root = milner_core::mounts::real_path(root);
            let all = format!("{}(/.*)?", root.display());
            let label = format!(
                "run `sudo mkdir -p {0} && sudo semanage fcontext -a -t virt_image_t {1} && sudo restorecon -R {0}`",
                quoted(&root),
                quoted(all.as_ref())
            );
            let package = "policycoreutils-python-utils";
            match system.family {
                Family::Other => label,
                _ => format!("{}, and {label}", system.install("semanage", package, package)),
            }
        }
    };
    let seen =
        format!("{} is labelled {}", place.existing.display(), if label.is_empty() { "with nothing" } else { label });
    Some(Code::DataRootLabel.warning("SELinux may deny QEMU the disks", fix).seen([seen]))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Error, Unchecked, Warning};

    use super::*;
    use crate::testing::{asahi, assert_found};

    const MOUNTS: &str = "/dev/nvme0n1p6 / btrfs rw,seclabel,relatime,subvol=/root 0 0
systemd-1 /nowhere/T7 autofs rw,relatime,fd=52 0 0
/dev/sda1 /nowhere/T7 exfat rw,nosuid,nodev,relatime,uid=1000,gid=1000,fmask=0022 0 0
/dev/sdb1 /nowhere/My\\040Book fuseblk rw,relatime,user_id=0,group_id=0,allow_other,blksize=4096 0 0
/dev/sdc1 /nowhere/win ntfs3 rw,relatime,uid=0,gid=0 0 0
/dev/sdd1 /nowhere/win/linux ext4 rw,seclabel,relatime 0 0
nas:/vms /nowhere/nas nfs4 rw,relatime,vers=4.2 0 0
";

    #[test]
    fn the_file_system_is_that_of_the_nearest_mount() {
        let at = |folder: &str| gather(folder.as_ref(), MOUNTS);
        for (folder, seen) in [
            ("/nowhere/T7/milner", "/nowhere/T7 is exfat"),
            ("/nowhere/My Book/vms", "/nowhere/My Book is fuseblk"),
            ("/nowhere/win", "/nowhere/win is ntfs3"),
        ] {
            assert_found(
                judge_file_system(&at(folder)),
                Warning,
                "data-root-file-system",
                &[seen, "ext4, XFS or btrfs"],
            );
        }
        assert_eq!(judge_file_system(&at("/nowhere/win/linux/milner")), None);
        assert_eq!(judge_file_system(&at("/nowhere/T70")), None);
        let nas = Place { is_read_only: false, ..at("/nowhere/nas/milner") };
        assert_found(judge_writing(&nas), Unchecked, "data-root-unwritable", &["nfs4"]);
    }

    #[test]
    fn an_immutable_folder_is_unwritable() {
        let place = Place { existing: "/mnt/my data".into(), is_immutable: true, ..Place::default() };
        assert_found(judge_writing(&place), Error, "data-root-unwritable", &["chattr -i '/mnt/my data'`"]);
    }

    #[test]
    fn a_label_matters_only_where_selinux_enforces() {
        let judge = |kind: Option<&str>| {
            let label = kind.map(|kind| format!("system_u:object_r:{kind}:s0"));
            judge_label(&Place { label, ..Place::default() }, "/nowhere/milner".as_ref(), &asahi())
        };
        assert_eq!([None, Some("virt_image_t"), Some("virt_var_lib_t")].map(judge), [None, None, None]);
        let texts =
            ["unlabeled_t", "dnf install policycoreutils-python-utils", "-t virt_image_t '/nowhere/milner(/.*)?'"];
        assert_found(judge(Some("unlabeled_t")), Warning, "data-root-label", &texts);
        assert_found(judge(Some("nfs_t")), Warning, "data-root-label", &["virt_use_nfs"]);
    }
}
