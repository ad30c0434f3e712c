//! Whether QEMU's user can get down to the disks. libvirt hands it each disk, but none of the
//! folders above.
//!
//! Only modes are judged. Where an ACL or a file server may decide otherwise, the answer is
//! "unchecked", with the command that tries it.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use milner_files::mounts::real_path;
use milner_model::{Code, Finding};

use super::place::{Place, attribute};
use crate::context::{CannotCheck, Context};
use crate::system::quoted;

/// A folder on the way whose mode does not let everyone in.
#[derive(Default)]
struct Folder {
    path: PathBuf,
    owner: u32,
    group: u32,
    mode: u32,
    /// The users and groups that its ACL names, whatever it grants them.
    acl: Vec<u32>,
}

struct User {
    name: String,
    id: u32,
    groups: Vec<u32>,
}

impl Folder {
    fn mode_admits(&self, user: &User) -> bool {
        let bit = if user.id == self.owner {
            0o100
        } else if user.groups.contains(&self.group) {
            0o010
        } else {
            0o001
        };
        user.id == 0 || self.mode & bit != 0
    }

    fn acl_names(&self, user: &User) -> bool {
        self.acl
            .iter()
            .any(|id| *id == user.id || user.groups.contains(id))
    }
}

pub(super) fn check(context: &Context, target: &Path, place: &Place) -> Option<Finding> {
    let mut folders = Vec::new();
    let mut hidden = None;
    for path in folders_on_the_way(target) {
        match path.metadata() {
            Ok(status) if status.is_dir() && status.mode() & 0o111 != 0o111 => {
                folders.push(Folder {
                    owner: status.uid(),
                    group: status.gid(),
                    mode: status.mode() & 0o777,
                    acl: acl_ids(&attribute(&path, "system.posix_acl_access")),
                    path,
                })
            }
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                hidden = hidden.or(Some(path))
            }
            _ => {}
        }
    }
    // This spares most hosts a slow call to libvirt.
    if folders.is_empty() {
        return None;
    }
    let user = match qemu_user(context) {
        Ok(user) => user,
        Err(cannot) => return Some(cannot.about(Code::DataRootClosed)),
    };
    judge(&folders, &user, place).or_else(|| {
        let reason = format!("this user cannot see {}", hidden?.display());
        Some(unchecked(reason, &user, target))
    })
}

/// From the top. A link is passed on the way to its target, so the folders above both count.
fn folders_on_the_way(target: &Path) -> BTreeSet<PathBuf> {
    let mut paths = BTreeSet::new();
    for above in target.ancestors() {
        paths.extend(real_path(above).ancestors().map(Path::to_owned));
    }
    paths
}

/// An ACL is a word for its version, and then two for each entry, of which the second is an id.
fn acl_ids(acl: &[u8]) -> Vec<u32> {
    let (words, _) = acl.as_chunks();
    words
        .iter()
        .copied()
        .skip(2)
        .step_by(2)
        .map(u32::from_le_bytes)
        .collect()
}

fn qemu_user(context: &Context) -> Result<User, CannotCheck> {
    let Some((id, group)) = context.observation()?.libvirt.qemu_ids()? else {
        return Err(CannotCheck::new(
            "libvirt does not say which user QEMU runs as",
            "see `user` in /etc/libvirt/qemu.conf",
        ));
    };
    let mut user = User {
        name: id.to_string(),
        id,
        groups: vec![group],
    };
    if let Some(account) = uzers::get_user_by_uid(id) {
        user.name = account.name().display().to_string();
        user.groups
            .extend(account.groups().iter().flatten().map(uzers::Group::gid));
    }
    Ok(user)
}

fn judge(folders: &[Folder], user: &User, place: &Place) -> Option<Finding> {
    let mut closed = Vec::new();
    let mut doubt = None;
    for folder in folders {
        let path = folder.path.display();
        if folder.mode_admits(user) {
            continue;
        } else if place.is_served() && folder.path.starts_with(&place.mount) {
            let kind = &place.file_system;
            doubt.get_or_insert(format!(
                "{path} is on {kind}, where its mode may not decide who enters"
            ));
        } else if folder.acl_names(user) {
            doubt.get_or_insert(format!(
                "an ACL decides whether {} can enter {path}",
                user.name
            ));
        } else {
            closed.push(folder);
        }
    }
    let Some(first) = closed.first() else {
        return Some(unchecked(doubt?, user, &place.existing));
    };
    let message = format!(
        "QEMU's user, {}, cannot enter {}",
        user.name,
        first.path.display()
    );
    let mut finding = Code::DataRootClosed.error(message, fix(&first.path, &closed, place));
    for Folder {
        path,
        owner,
        group,
        mode,
        ..
    } in closed
    {
        let path = path.display();
        finding.evidence.push(format!(
            "{path} has mode {mode:03o}, owner {owner} and group {group}"
        ));
    }
    Some(finding)
}

fn fix(first: &Path, closed: &[&Folder], place: &Place) -> String {
    if first.starts_with("/run/media") || first.starts_with("/media") {
        return "the desktop mounted this drive for you alone: mount it from /etc/fstab, \
                such as at /mnt/data, and point host.data_root there"
            .into();
    }
    let fix = if place.has_no_owners() && first.starts_with(&place.mount) {
        format!(
            "mount {} with the option `dmask=022`",
            place.mount.display()
        )
    } else {
        let words: Vec<_> = closed.iter().map(|folder| quoted(&folder.path)).collect();
        format!("run `sudo chmod a+x {}`", words.join(" "))
    };
    fix + ", or set another host.data_root"
}

fn unchecked(reason: String, user: &User, folder: &Path) -> Finding {
    let fix = format!("try `sudo -u {} stat {}/.`", user.name, quoted(folder));
    Code::DataRootClosed.unchecked(reason, fix)
}

#[cfg(test)]
mod tests {
    use milner_model::Severity;

    use super::*;
    use crate::testing::assert_found;

    fn qemu() -> User {
        User {
            name: "qemu".into(),
            id: 107,
            groups: vec![107, 36],
        }
    }

    /// As the kernel gives an ACL that lets the owner and one other user in.
    fn acl_for(user: u32) -> Vec<u32> {
        const NONE: u32 = u32::MAX;
        let words = [
            2, 0x7_0001, NONE, 0x1_0002, user, 0x4, NONE, 0x1_0010, NONE, 0x20, NONE,
        ];
        acl_ids(words.map(u32::to_le_bytes).as_flattened())
    }

    #[test]
    fn a_mode_decides_unless_an_acl_names_qemu() {
        for (owner, group, mode, acl, severity) in [
            (1000, 1000, 0o700, vec![], Some(Severity::Error)),
            (1000, 1000, 0o711, vec![], None),
            (107, 0, 0o700, vec![], None),
            (0, 36, 0o750, vec![], None),
            (0, 36, 0o705, vec![], Some(Severity::Error)),
            (1000, 1000, 0o710, acl_for(107), Some(Severity::Unchecked)),
            (1000, 1000, 0o710, acl_for(200), Some(Severity::Error)),
        ] {
            let folder = Folder {
                path: "/home/me".into(),
                owner,
                group,
                mode,
                acl,
            };
            let found = judge(&[folder], &qemu(), &Place::default());
            assert_eq!(found.map(|finding| finding.severity), severity, "{mode:o}");
        }
    }

    #[test]
    fn a_desktops_mount_is_sent_to_fstab() {
        let folder = Folder {
            path: "/run/media/me".into(),
            mode: 0o750,
            acl: acl_for(1000),
            ..Folder::default()
        };
        assert_found(
            judge(&[folder], &qemu(), &Place::default()),
            Severity::Error,
            Code::DataRootClosed,
            &["enter /run/media/me", "/etc/fstab"],
        );
    }

    #[test]
    fn a_mode_counts_as_far_as_its_file_system_keeps_it() {
        for (kind, path, severity, fix) in [
            (
                "ext4",
                "/mnt/a/vms",
                Severity::Error,
                "chmod a+x /mnt/a/vms`",
            ),
            (
                "cifs",
                "/mnt/a/vms",
                Severity::Unchecked,
                "sudo -u qemu stat",
            ),
            (
                "fuse.sshfs",
                "/mnt/a",
                Severity::Unchecked,
                "sudo -u qemu stat",
            ),
            ("cifs", "/mnt", Severity::Error, "chmod a+x /mnt`"),
            ("exfat", "/mnt/a", Severity::Error, "dmask=022"),
        ] {
            let folder = Folder {
                path: path.into(),
                mode: 0o700,
                ..Folder::default()
            };
            let place = Place {
                mount: "/mnt/a".into(),
                file_system: kind.into(),
                ..Place::default()
            };
            assert_found(
                judge(&[folder], &qemu(), &place),
                severity,
                Code::DataRootClosed,
                &[fix],
            );
        }
    }
}
