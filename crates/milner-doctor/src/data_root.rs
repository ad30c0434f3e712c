//! The folders that the disks are in.

mod boot;
mod place;
mod traversal;

use std::path::{Path, PathBuf};

use milner_files::mounts::{Mounts, real_path};
use milner_model::{Code, Finding, Scope};
use milner_plan::pools;

use self::place::Place;
use crate::context::{CannotCheck, Checked, Context};
use crate::system::{Family, System, quoted};

pub(crate) const CODES: &[Code] = &[
    Code::DataRootUnwritable,
    Code::DataRootClosed,
    Code::DataRootFileSystem,
    Code::DataRootLabel,
    Code::DriveNotAwaited,
];

/// The types of folder under which libvirt makes and labels disks.
const LABELS: [&str; 3] = ["virt_image_t", "virt_var_lib_t", "svirt_image_t"];

fn folders(scope: Scope) -> Vec<PathBuf> {
    let mut folders = vec![scope.images_dir()];
    if scope.nodes_here().any(|node| !node.volumes.is_empty()) {
        folders.push(scope.volumes_dir());
    }
    folders
}

pub(crate) fn drives(context: &Context) -> Checked {
    let host = context.local_host()?;
    let mut missing = Vec::new();
    for folder in host.record.pools.keys().chain(&folders(context.scope)) {
        missing.extend(host.check_drive(folder).err());
    }
    missing.dedup_by(|a, b| a.hint == b.hint);
    if missing.is_empty() {
        missing.extend(pools::check_data_root(context.scope, host).err());
    }
    Ok(missing.into_iter().map(Finding::from).collect())
}

pub(crate) fn check(context: &Context) -> Checked {
    let system = context.local_system()?;
    let folders = folders(context.scope);
    let mounts = Mounts::read(&folders, [])?;
    let mut findings = Vec::new();
    for folder in &folders {
        if let Ok(host) = context.host()
            && host.check_drive(folder).is_err()
        {
            return Err(CannotCheck::new(
                "the drive is missing",
                "mount it, then run `just doctor`",
            ));
        }
        let place = Place::read(folder, &mounts);
        findings.extend(judge_writing(&place));
        findings.extend(traversal::check(context, folder, &place));
        findings.extend(judge_file_system(&place));
        findings.extend(judge_label(&place, &context.scope.host.data_root, system));
        findings.extend(boot::check(system, &place, &mounts));
    }
    Ok(findings)
}

/// libvirt writes as root, so owners and modes are no obstacle.
fn judge_writing(place: &Place) -> Option<Finding> {
    let existing = place.existing.display();
    let mount = place.mount.display();
    if place.is_file {
        return Some(unwritable(
            format!("{existing} is not a folder"),
            "move it away",
        ));
    }
    if place.is_read_only {
        let fix = format!(
            "see `sudo dmesg` for faults of the drive, and run `sudo mount -o remount,rw {}`",
            quoted(&place.mount)
        );
        return Some(unwritable(format!("{mount} is mounted read-only"), &fix));
    }
    if place.is_immutable {
        let fix = format!("run `sudo chattr -i {}`", quoted(&place.existing));
        return Some(unwritable(format!("{existing} is immutable"), &fix));
    }
    if place.is_served() {
        let kind = &place.file_system;
        let reason = format!("{mount} is {kind}, where only root can try whether root may write");
        let fix = format!("try `sudo touch {}`", quoted(&place.existing));
        return Some(Code::DataRootUnwritable.unchecked(reason, fix));
    }
    None
}

fn unwritable(seen: String, fix: &str) -> Finding {
    let message = "libvirt cannot write under host.data_root";
    let fix = format!("{fix}, or set another host.data_root");
    Code::DataRootUnwritable.error(message, fix).seen([seen])
}

fn judge_file_system(place: &Place) -> Option<Finding> {
    if !place.has_no_owners() {
        return None;
    }
    let finding = Code::DataRootFileSystem.warning(
        "the disks are on exFAT, FAT or NTFS, where libvirt cannot hand them to QEMU's user",
        "use a drive with ext4, XFS or btrfs, mounted from /etc/fstab, \
         and point host.data_root at it",
    );
    Some(finding.seen([format!(
        "{} is {}",
        place.mount.display(),
        place.file_system
    )]))
}

fn judge_label(place: &Place, root: &Path, system: &System) -> Option<Finding> {
    let label = place.label.as_deref()?;
    let fix = match label.split(':').nth(2) {
        Some(kind) if LABELS.contains(&kind) => return None,
        Some("nfs_t") => "run `sudo setsebool -P virt_use_nfs on`, if that is not on yet".into(),
        _ => relabel(&real_path(root), system),
    };
    let label = if label.is_empty() {
        "with nothing"
    } else {
        label
    };
    let seen = format!("{} is labelled {label}", place.existing.display());
    let message = "SELinux may deny QEMU the disks";
    Some(Code::DataRootLabel.warning(message, fix).seen([seen]))
}

fn relabel(root: &Path, system: &System) -> String {
    let all = quoted(format!("{}(/.*)?", root.display()).as_ref());
    let root = quoted(root);
    let run = format!(
        "run `sudo mkdir -p {root} && sudo semanage fcontext -a -t virt_image_t {all} \
         && sudo restorecon -R {root}`"
    );
    if system.family == Family::Other {
        return run;
    }
    let package = "policycoreutils-python-utils";
    format!(
        "{}, and {run}",
        system.install("semanage", package, package)
    )
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Error, Unchecked, Warning};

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
        let at = |folder: &str| Place::read(folder.as_ref(), &Mounts::parse("", MOUNTS));
        for (folder, seen) in [
            ("/nowhere/T7/milner", "/nowhere/T7 is exfat"),
            ("/nowhere/My Book/vms", "/nowhere/My Book is fuseblk"),
            ("/nowhere/win", "/nowhere/win is ntfs3"),
        ] {
            assert_found(
                judge_file_system(&at(folder)),
                Warning,
                Code::DataRootFileSystem,
                &[seen, "ext4, XFS or btrfs"],
            );
        }
        assert_eq!(judge_file_system(&at("/nowhere/win/linux/milner")), None);
        assert_eq!(judge_file_system(&at("/nowhere/T70")), None);
        let nas = Place {
            is_read_only: false,
            ..at("/nowhere/nas/milner")
        };
        assert_found(
            judge_writing(&nas),
            Unchecked,
            Code::DataRootUnwritable,
            &["nfs4"],
        );
    }

    #[test]
    fn an_immutable_folder_is_unwritable() {
        let place = Place {
            existing: "/mnt/my data".into(),
            is_immutable: true,
            ..Place::default()
        };
        assert_found(
            judge_writing(&place),
            Error,
            Code::DataRootUnwritable,
            &["chattr -i '/mnt/my data'`"],
        );
    }

    #[test]
    fn a_label_matters_only_where_selinux_enforces() {
        let judge = |kind: Option<&str>| {
            let label = kind.map(|kind| format!("system_u:object_r:{kind}:s0"));
            judge_label(
                &Place {
                    label,
                    ..Place::default()
                },
                "/nowhere/milner".as_ref(),
                &asahi(),
            )
        };
        assert_eq!(
            [None, Some("virt_image_t"), Some("virt_var_lib_t")].map(judge),
            [None, None, None]
        );
        let texts = [
            "unlabeled_t",
            "dnf install policycoreutils-python-utils",
            "-t virt_image_t '/nowhere/milner(/.*)?'",
        ];
        assert_found(
            judge(Some("unlabeled_t")),
            Warning,
            Code::DataRootLabel,
            &texts,
        );
        assert_found(
            judge(Some("nfs_t")),
            Warning,
            Code::DataRootLabel,
            &["virt_use_nfs"],
        );
    }
}
