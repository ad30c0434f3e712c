//! Whether libvirt waits for the drive at boot. If it does not, the VMs stay off after a power cut.
//!
//! Only the drive's line in fstab is judged, and a drop-in that names its mount plainly.
//! Where other units have a say, the answer is "unchecked".

use std::fs;
use std::path::Path;

use milner_files::mounts::Mounts;
use milner_model::{Code, Finding};

use super::place::Place;
use crate::system::{System, quoted, read};

const UNITS: &str = "/etc/systemd/system";
/// With any of these, local-fs.target, and so libvirt, goes ahead without the drive.
const UNORDERED: [&str; 4] = [
    "nofail",
    "noauto",
    "x-systemd.wanted-by",
    "x-systemd.required-by",
];

/// One of libvirt's daemons.
struct Daemon {
    name: &'static str,
    /// The text of them all.
    drop_ins: String,
}

pub(super) fn check(system: &System, place: &Place, mounts: &Mounts) -> Option<Finding> {
    let mount = &place.mount;
    // ZFS mounts its datasets itself, ahead of local-fs.target.
    if mount.parent().is_none() || place.file_system == "zfs" {
        return None;
    }
    if !Path::new("/run/systemd/system").exists() {
        let fix = format!(
            "have your init system mount {} before it starts libvirt",
            mount.display()
        );
        return Some(Code::DriveNotAwaited.unchecked("this host does not run systemd", fix));
    }
    if Path::new(UNITS).join(unit_name(mount)).exists() {
        return Some(left_to_units(mount));
    }
    let daemons: Vec<_> = system.daemons().iter().copied().map(daemon).collect();
    judge(mount, mounts.fstab_options(mount), &daemons)
}

/// The unit of a mount point with an ordinary name.
fn unit_name(mount: &Path) -> String {
    let path = mount.to_string_lossy().replace('-', "\\x2d");
    path.trim_matches('/').replace('/', "-") + ".mount"
}

fn daemon(name: &'static str) -> Daemon {
    let folder = fs::read_dir(format!("{UNITS}/{name}.service.d"));
    let mut drop_ins = String::new();
    for file in folder.into_iter().flatten().flatten() {
        if file.path().extension() == Some("conf".as_ref()) {
            drop_ins += &(read(file.path()) + "\n");
        }
    }
    Daemon { name, drop_ins }
}

/// `options` are the drive's in fstab, if it is there.
fn judge(mount: &Path, options: Option<&str>, daemons: &[Daemon]) -> Option<Finding> {
    let wants = format!("Wants={}", unit_name(mount));
    let is_stalled = |daemon: &&Daemon| daemon.drop_ins.lines().any(|line| line == wants);
    if let Some(Daemon { name, .. }) = daemons.iter().find(is_stalled) {
        let message = format!(
            "{name} stalls at each start while {} is absent",
            mount.display()
        );
        let finding = Code::DriveNotAwaited.warning(message, run_setup(mount));
        return Some(finding.seen([format!("{UNITS}/{name}.service.d has {wants}")]));
    }
    let has = |wanted: &str| {
        let mut options = options.unwrap_or_default().split(',');
        options.any(|option| option == wanted || option.split('=').next() == Some(wanted))
    };
    if options.is_some() && (has("x-systemd.automount") || !UNORDERED.into_iter().any(has)) {
        return None;
    }
    let is_mounted_at_boot = options.is_some() && !has("noauto");
    let after = format!("After={}", unit_name(mount));
    let mut early = Vec::new();
    for Daemon { name, drop_ins } in daemons {
        let order = format!("x-systemd.before={name}.service");
        if is_mounted_at_boot && (has(&order) || drop_ins.lines().any(|line| line == after)) {
            continue;
        }
        if drop_ins.contains(".mount") || drop_ins.contains("MountsFor") {
            return Some(left_to_units(mount));
        }
        early.push(*name);
    }
    if early.is_empty() {
        return None;
    }
    Some(starts_early(mount, options, &early.join(" and ")))
}

fn run_setup(mount: &Path) -> String {
    // A desktop's mount is no place for the disks.
    if mount.starts_with("/run") || mount.starts_with("/media") {
        return "run `scripts/setup drive /mnt/data`, and keep host.data_root there".into();
    }
    format!("run `scripts/setup drive {}`", quoted(mount))
}

fn left_to_units(mount: &Path) -> Finding {
    let mount = mount.display();
    Code::DriveNotAwaited.unchecked(
        format!("units in {UNITS} decide whether libvirt waits for {mount}"),
        "after a reboot, see that the VMs are running",
    )
}

fn starts_early(mount: &Path, options: Option<&str>, daemons: &str) -> Finding {
    let fix = run_setup(mount);
    let mount = mount.display();
    let seen = match options {
        None => format!("{mount} is not in /etc/fstab"),
        Some(options) => format!("its options are {options}"),
    };
    let finding = Code::DriveNotAwaited.warning(
        format!("at boot, {daemons} may start before {mount} is mounted, and leave the VMs off"),
        fix,
    );
    finding.seen([seen])
}

#[cfg(test)]
mod tests {
    use milner_model::Severity::{Unchecked, Warning};

    use super::*;
    use crate::testing::assert_found;

    #[test]
    fn fstab_and_a_plain_drop_in_are_judged_and_other_units_are_not() {
        let after = "[Unit]\nAfter=mnt-my\\x2ddata.mount\n";
        let wants = "[Unit]\nWants=mnt-my\\x2ddata.mount\nAfter=mnt-my\\x2ddata.mount\n";
        for (options, drop_ins, severity) in [
            (Some("defaults"), "", None),
            (Some("noautodefrag"), "", None),
            (Some("x-systemd.wanted-by=a.target"), "", Some(Warning)),
            (Some("nofail,x-systemd.automount"), "", None),
            (Some("nofail,x-systemd.before=libvirtd.service"), "", None),
            (Some("nofail"), after, None),
            (Some("nofail"), wants, Some(Warning)),
            (Some("defaults,nofail"), "", Some(Warning)),
            (Some("nofail"), "[Service]\nNice=5", Some(Warning)),
            (
                Some("noauto,x-systemd.before=libvirtd.service"),
                "",
                Some(Warning),
            ),
            (None, "", Some(Warning)),
            (None, after, Some(Unchecked)),
            (Some("noauto"), after, Some(Unchecked)),
            (Some("nofail"), "RequiresMountsFor=/mnt", Some(Unchecked)),
            (
                Some("nofail"),
                "#After=mnt-my\\x2ddata.mount",
                Some(Unchecked),
            ),
        ] {
            let daemon = Daemon {
                name: "libvirtd",
                drop_ins: drop_ins.into(),
            };
            let found = judge("/mnt/my-data".as_ref(), options, &[daemon]);
            assert_eq!(
                found.map(|finding| finding.severity),
                severity,
                "{options:?} {drop_ins}"
            );
        }
    }

    #[test]
    fn each_modular_daemon_must_wait() {
        let daemons =
            [("virtqemud", "After=mnt-data.mount"), ("virtstoraged", "")].map(|(name, text)| {
                Daemon {
                    name,
                    drop_ins: text.into(),
                }
            });
        assert_found(
            judge("/mnt/data".as_ref(), Some("nofail"), &daemons),
            Warning,
            Code::DriveNotAwaited,
            &[
                "at boot, virtstoraged may",
                "`scripts/setup drive /mnt/data`",
            ],
        );
    }
}
