//! Whether QEMU's user can get down to the disks. libvirt hands it each disk, but none of the folders above.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use milner_core::Finding;
use milner_host::Explain;

use super::Place;
use crate::system::quoted;
use crate::{Blind, Code, Subject};

/// A folder on the way.
#[derive(Default)]
struct Gate {
    path: PathBuf,
    owner: u32,
    group: u32,
    mode: u32,
    /// The named entries of its access list, and its own group's.
    users: Vec<(u32, u16)>,
    groups: Vec<(u32, u16)>,
}

struct User {
    name: String,
    id: u32,
    groups: Vec<u32>,
}

impl Gate {
    fn read(path: &Path) -> Option<Self> {
        let status = path.metadata().ok().filter(|status| status.is_dir())?;
        let gate = Self {
            path: path.into(),
            owner: status.uid(),
            group: status.gid(),
            mode: status.mode(),
            ..Self::default()
        };
        Some(gate.with_list(&super::attribute(path, "system.posix_acl_access").unwrap_or_default()))
    }

    /// The list is a version, then entries of a tag, the rights and an id.
    fn with_list(mut self, list: &[u8]) -> Self {
        const USER: u8 = 2;
        const OWN_GROUP: u8 = 4;
        const GROUP: u8 = 8;
        for [tag, _, rights, _, id @ ..] in list.get(4..).unwrap_or_default().as_chunks::<8>().0 {
            let (id, rights) = (u32::from_le_bytes(*id), u16::from(*rights));
            match *tag {
                USER => self.users.push((id, rights)),
                OWN_GROUP => self.groups.push((self.group, rights)),
                GROUP => self.groups.push((id, rights)),
                _ => {}
            }
        }
        self
    }

    fn admits_all(&self) -> bool {
        self.mode & 0o111 == 0o111 && self.users.iter().chain(&self.groups).all(|(_, rights)| rights & 1 != 0)
    }

    /// With a list, the mode's bits for the group are its mask.
    fn admits(&self, user: &User) -> bool {
        let named = self.users.iter().find(|(id, _)| *id == user.id);
        let own_group = self.groups.is_empty().then_some((self.group, 1));
        let mut groups = self.groups.iter().chain(&own_group).filter(|(id, _)| user.groups.contains(id)).peekable();
        let unmasked = self.mode & 0o010 != 0;
        match named {
            _ if user.id == 0 => true,
            _ if user.id == self.owner => self.mode & 0o100 != 0,
            Some((_, rights)) => unmasked && rights & 1 != 0,
            None if groups.peek().is_some() => unmasked && groups.any(|(_, rights)| rights & 1 != 0),
            None => self.mode & 0o001 != 0,
        }
    }
}

pub(super) fn check(subject: &Subject, folder: &Path, place: &Place) -> Option<Finding> {
    // A link is passed on the way to its target, so the folders above both count.
    let mut paths: Vec<PathBuf> = Vec::new();
    for real in folder.ancestors().map(milner_core::mounts::real_path) {
        paths.extend(real.ancestors().map(Path::to_owned));
    }
    paths.sort();
    paths.dedup();
    let gates: Vec<Gate> = paths.iter().filter_map(|path| Gate::read(path)).filter(|it| !it.admits_all()).collect();
    if gates.is_empty() {
        return None;
    }
    let user = match qemu_user(subject) {
        Ok(user) => user,
        Err(blind) => return blind.about(&[Code::DataRootClosed]).pop(),
    };
    let is_hidden = |path: &&PathBuf| path.metadata().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied);
    judge(&gates, &user, place).or_else(|| {
        let reason = format!("this user cannot see {}", paths.iter().find(is_hidden)?.display());
        Some(Code::DataRootClosed.unchecked(reason, format!("try `sudo -u {} stat {}/.`", user.name, quoted(folder))))
    })
}

/// libvirt takes a while over its capabilities, so they are asked for only where a folder is closed to some.
fn qemu_user(subject: &Subject) -> Result<User, Blind> {
    let capabilities = subject.sight()?.libvirt.connection.capabilities().to("read the host's capabilities");
    let capabilities = capabilities.map_err(|error| Blind::new(error.message, error.hint))?;
    let (id, group) = base_label(&capabilities).ok_or_else(|| {
        Blind::new("libvirt does not say which user QEMU runs as", "see `user` in /etc/libvirt/qemu.conf")
    })?;
    let user = uzers::get_user_by_uid(id);
    let others = user.as_ref().and_then(uzers::User::groups).unwrap_or_default();
    Ok(User {
        name: user.map_or_else(|| id.to_string(), |user| user.name().to_string_lossy().into_owned()),
        id,
        groups: others.iter().map(uzers::Group::gid).chain([group]).collect(),
    })
}

/// The user and group in a label such as `+107:+107`.
fn base_label(capabilities: &str) -> Option<(u32, u32)> {
    let xml = roxmltree::Document::parse(capabilities).ok()?;
    xml.descendants().filter(|node| node.has_tag_name("baselabel")).find_map(|label| {
        let (user, group) = label.text()?.split_once(':')?;
        user.parse().ok().zip(group.parse().ok())
    })
}

fn judge(gates: &[Gate], user: &User, place: &Place) -> Option<Finding> {
    // On these drives a mode is not the folder's own, so the folders above them are judged first.
    let has_no_own_mode =
        |gate: &&Gate| (place.is_served() || place.is_foreign()) && gate.path.starts_with(&place.mount);
    let (on_drive, plain): (Vec<&Gate>, Vec<&Gate>) =
        gates.iter().filter(|gate| !gate.admits(user)).partition(has_no_own_mode);
    let is_the_drive = plain.is_empty();
    let closed = if is_the_drive { on_drive } else { plain };
    let first = &closed.first()?.path;
    if is_the_drive && place.is_served() {
        let reason =
            format!("{} is on {}, where its mode may not decide who enters", first.display(), place.file_system);
        let fix = format!("try `sudo -u {} stat {}/.`", user.name, quoted(&place.existing));
        return Some(Code::DataRootClosed.unchecked(reason, fix));
    }
    let words: Vec<String> = closed.iter().map(|gate| quoted(&gate.path)).collect();
    let fix = match first.starts_with("/run/media") || first.starts_with("/media") {
        true => "the desktop mounted this drive for you alone: mount it from /etc/fstab, such as at /mnt/data, \
                 and point host.data_root there"
            .into(),
        false if is_the_drive => {
            format!("mount {} with the option `dmask=022`, or set another host.data_root", place.mount.display())
        }
        false => format!("run `sudo chmod a+x {}`, or set another host.data_root", words.join(" ")),
    };
    let seen = |gate: &&Gate| {
        format!(
            "{} has mode {:03o}, owner {} and group {}",
            gate.path.display(),
            gate.mode & 0o777,
            gate.owner,
            gate.group
        )
    };
    let message = format!("QEMU's user, {}, cannot enter {}", user.name, first.display());
    Some(Code::DataRootClosed.error(message, fix).seen(closed.iter().map(seen)))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity;

    use super::*;
    use crate::testing::assert_found;

    fn qemu() -> User {
        User { name: "qemu".into(), id: 107, groups: vec![107, 36] }
    }

    fn list(entries: &[(u8, u8, u8)]) -> Vec<u8> {
        let entries = entries.iter().flat_map(|&(tag, rights, id)| [tag, 0, rights, 0, id, 0, 0, 0]);
        [2, 0, 0, 0].into_iter().chain(entries).collect()
    }

    #[test]
    fn modes_and_access_lists_are_read_as_the_kernel_reads_them() {
        for (owner, group, mode, entries, admits) in [
            (1000, 1000, 0o700, &[][..], false),
            (1000, 1000, 0o711, &[], true),
            (107, 0, 0o700, &[], true),
            (0, 36, 0o750, &[], true),
            (0, 36, 0o705, &[], false),
            (1000, 1000, 0o710, &[(2, 1, 107), (4, 0, 0)], true),
            (1000, 1000, 0o700, &[(2, 1, 107), (4, 0, 0)], false),
            (1000, 1000, 0o750, &[(4, 0, 0), (8, 5, 36)], true),
            (1000, 36, 0o750, &[(2, 5, 200), (4, 0, 0)], false),
            (1000, 1000, 0o755, &[(2, 0, 107), (4, 5, 0)], false),
        ] {
            let gate = Gate { owner, group, mode, ..Gate::default() }.with_list(&list(entries));
            assert_eq!(gate.admits(&qemu()), admits, "{mode:o} {entries:?}");
            assert!(admits || !gate.admits_all());
        }
    }

    #[test]
    fn a_desktops_mount_is_sent_to_fstab() {
        let gate = Gate { path: "/run/media/me".into(), mode: 0o750, ..Gate::default() };
        let gate = gate.with_list(&list(&[(2, 5, 200), (4, 0, 0)]));
        assert_found(
            judge(&[gate], &qemu(), &Place::default()),
            Severity::Error,
            "data-root-closed",
            &["enter /run/media/me", "/etc/fstab"],
        );
    }

    #[test]
    fn qemus_user_is_found_among_selinuxs_labels() {
        let host = "<host><secmodel><baselabel type='kvm'>system_u:system_r:svirt_t:s0</baselabel></secmodel>
            <secmodel><model>dac</model><baselabel type='kvm'>+107:+36</baselabel></secmodel></host>";
        assert_eq!(base_label(host), Some((107, 36)));
    }

    #[test]
    fn a_mode_counts_as_far_as_its_file_system_keeps_it() {
        for (kind, path, severity, fix) in [
            ("ext4", "/mnt/a/vms", Severity::Error, "chmod a+x /mnt/a/vms`"),
            ("cifs", "/mnt/a/vms", Severity::Unchecked, "sudo -u qemu stat"),
            ("fuse.sshfs", "/mnt/a", Severity::Unchecked, "sudo -u qemu stat"),
            ("cifs", "/mnt", Severity::Error, "chmod a+x /mnt`"),
            ("exfat", "/mnt/a", Severity::Error, "dmask=022"),
        ] {
            let gate = Gate { path: path.into(), mode: 0o700, ..Gate::default() };
            let place = Place { mount: "/mnt/a".into(), file_system: kind.into(), ..Place::default() };
            assert_found(judge(&[gate], &qemu(), &place), severity, "data-root-closed", &[fix]);
        }
    }
}
