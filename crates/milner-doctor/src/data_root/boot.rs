//! Whether libvirt waits for the drive at boot. If it does not, the VMs stay off after a power cut.

use std::fs;
use std::path::Path;

use milner_core::Finding;

use crate::system::read;
use crate::{Code, System};

const UNITS: &str = "/etc/systemd/system";
/// With any of these, local-fs.target, and so libvirt, goes ahead without the drive.
const UNORDERED: [&str; 4] = ["nofail", "noauto", "x-systemd.wanted-by", "x-systemd.required-by"];

#[derive(Default)]
struct Boot {
    /// From fstab or from its mount unit. `None` if neither mounts it.
    options: Option<String>,
    /// Each daemon, with the text of its drop-ins.
    daemons: Vec<(&'static str, String)>,
}

/// The name of a mount point's unit, as systemd-escape gives it.
fn unit_name(mount: &Path) -> String {
    let escape = |(index, byte): (usize, u8)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b":_".contains(&byte) => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    mount.to_string_lossy().trim_matches('/').bytes().enumerate().map(escape).collect::<String>() + ".mount"
}

/// The values of a key, which may be given many times.
fn values<'a>(unit: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    let assignments = unit.lines().filter_map(|line| line.split_once('='));
    assignments.filter(move |(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

pub(super) fn check(system: &System, mount: &Path, file_system: &str) -> Option<Finding> {
    // ZFS mounts its datasets itself, ahead of local-fs.target.
    if mount.parent().is_none() || file_system == "zfs" {
        return None;
    }
    if !Path::new("/run/systemd/system").exists() {
        let fix = format!("have your init system mount {} before it starts libvirt", mount.display());
        return Some(Code::DriveNotAwaited.unchecked("this host does not run systemd", fix));
    }
    let fstab = read("/etc/fstab").unwrap_or_default();
    let entry =
        milner_core::mounts::mount_table(&fstab).find(|(point, ..)| milner_core::mounts::real_path(point) == mount);
    let unit = || Some(values(&read(Path::new(UNITS).join(unit_name(mount)))?, "Options").collect());
    let drop_ins = |daemon: &&'static str| {
        let files = fs::read_dir(format!("{UNITS}/{daemon}.service.d")).into_iter().flatten().flatten();
        let files = files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|it| it == "conf"));
        (*daemon, files.filter_map(read).collect::<Vec<_>>().join("\n"))
    };
    let options = entry.map(|(.., options)| options.to_owned()).or_else(unit);
    judge(mount, &Boot { options, daemons: system.daemons().iter().map(drop_ins).collect() })
}

fn judge(mount: &Path, boot: &Boot) -> Option<Finding> {
    let (shown, unit) = (mount.display(), unit_name(mount));
    let options: Vec<&str> = boot.options.iter().flat_map(|options| options.split(',')).collect();
    let has = |name: &str| options.iter().any(|option| option.split('=').next() == Some(name));
    if boot.options.is_some() && (has("x-systemd.automount") || !UNORDERED.into_iter().any(has)) {
        return None;
    }
    let before = |daemon: &str| format!("x-systemd.before={daemon}.service");
    let waits = |(daemon, drop_ins): &&(&str, String)| {
        let names = |key| values(drop_ins, key).flat_map(str::split_whitespace).any(|it| it == unit);
        let needs = |key| {
            values(drop_ins, key).flat_map(shlex::split).flatten().any(|path| Path::new(&path).starts_with(mount))
        };
        let is_mounted = !has("noauto") || names("Wants") || names("Requires");
        boot.options.is_some()
            && (needs("RequiresMountsFor")
                || needs("WantsMountsFor")
                || (is_mounted && (names("After") || options.contains(&before(daemon).as_str()))))
    };
    let hasty: Vec<&str> = boot.daemons.iter().filter(|daemon| !waits(daemon)).map(|(daemon, _)| *daemon).collect();
    let order = hasty.iter().copied().map(before).reduce(|all, next| format!("{all},{next}"))?;
    let (seen, edit) = match &boot.options {
        None => {
            (format!("{shown} is not in /etc/fstab"), format!("add it to /etc/fstab with the options `nofail,{order}`"))
        }
        Some(options) => {
            let instead = if has("noauto") { ", with `nofail` in place of `noauto`" } else { "" };
            (format!("its options are {options}"), format!("add `{order}` to its options in /etc/fstab{instead}"))
        }
    };
    let message =
        format!("at boot, {} may start before {shown} is mounted, and leave the VMs off", hasty.join(" and "));
    Some(Code::DriveNotAwaited.warning(message, format!("{edit}, and run `sudo systemctl daemon-reload`")).seen([seen]))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity;

    use super::*;
    use crate::testing::assert_found;

    #[test]
    fn every_usual_way_to_wait_for_a_drive_counts() {
        let after = "[Unit]\nWants=mnt-my\\x2ddata.mount\nAfter=other.mount mnt-my\\x2ddata.mount\n";
        for (options, drop_in, waits) in [
            (Some("defaults"), "", true),
            (Some("nofail,x-systemd.automount"), "", true),
            (Some("nofail,x-systemd.before=libvirtd.service"), "", true),
            (Some("nofail"), after, true),
            (Some("noauto"), after, true),
            (Some("noauto"), "RequiresMountsFor=/mnt/my-data/milner", true),
            (Some("defaults,nofail"), "", false),
            (Some("nofail"), "#After=mnt-my\\x2ddata.mount\nRequiresMountsFor=/mnt", false),
            (Some("noauto,x-systemd.before=libvirtd.service"), "", false),
            (None, after, false),
        ] {
            let boot = Boot { options: options.map(Into::into), daemons: vec![("libvirtd", drop_in.into())] };
            assert_eq!(judge("/mnt/my-data".as_ref(), &boot).is_none(), waits, "{options:?} {drop_in}");
        }
    }

    #[test]
    fn each_modular_daemon_must_wait() {
        let daemons = vec![("virtqemud", "After=mnt-data.mount".into()), ("virtstoraged", String::new())];
        let found = judge("/mnt/data".as_ref(), &Boot { options: Some("nofail".into()), daemons });
        assert_found(found, Severity::Warning, "drive-not-awaited", &["add `x-systemd.before=virtstoraged.service`"]);
    }
}
