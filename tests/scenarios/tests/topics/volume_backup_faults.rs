//! Whatever goes wrong in a backup of the volumes, the VM runs on and the earlier backups stay whole.
//!
//! The nodes have no Talos here, so each backup has only the volumes.

use milner_scenarios::{Lab, Sweep, Then, eventually, lab};

use super::changing::*;
use super::volume_backups::{DATA, ids, restic};

const BACKUP: &str = "backup --if-answering";
const POOL: &str = "/mnt/data/volumes/milner";

/// Two running VMs, and a volume with `mebibytes` that do not compress. Returns its file.
fn prepare(lab: &Lab, more: &str, mebibytes: u32) -> String {
    lab.sh("mkdir -p /mnt/data shelf").ok();
    lab.config(&format!(
        "host.data_root = '/mnt/data'\nworkers.volumes.data = '1GiB'\nbackup.dir = 'shelf'\n{more}"
    ));
    lab.sh("milner-talos secrets --config milner.toml").ok();
    lab.up_without_talos();
    let file = lab.image_of(W1, "data");
    power_off(lab, W1);
    lab.root(&format!(
        "head -c {mebibytes}M /dev/urandom >/tmp/noise && qemu-io -c 'write -s /tmp/noise 300M {mebibytes}M' {file}"
    ))
    .ok();
    lab.virsh(&format!("start {W1}"));
    lab.write_bytes(W1, "data", 7)
}

/// A backup works, and leaves no job, scratch file, lock or stray snapshot.
#[track_caller]
fn assert_the_next_is_clean(lab: &Lab) {
    lab.just(BACKUP).ok();
    lab.virsh(&format!("domjobinfo {W1}")).says("None");
    assert_eq!(lab.virsh(&format!("domstate {W1}")).text(), "running");
    assert!(!lab.files_under(POOL).join(" ").contains("scratch"));
    assert_eq!(
        lab.sh("find shelf/*.restic/locks shelf/index/*.unfinished -type f")
            .text(),
        ""
    );
    let snapshots = lab.sh(&format!("{} snapshots --json | jq length", restic(lab)));
    assert_eq!(snapshots.ok().text(), ids(lab).len().to_string());
}

fn kibibytes_in(lab: &Lab, folder: &str) -> u32 {
    lab.sh(&format!("du -sk {folder} | cut -f1"))
        .ok()
        .text()
        .parse()
        .unwrap()
}

#[test]
fn slow_a_full_vanishing_or_damaged_target_is_one_clear_error() {
    lab(|lab| {
        let shelf = lab.drive(&lab.path("shelf").display().to_string(), "32m");
        lab.root("chown lab shelf").ok();
        let pool = lab.drive("/mnt/data", "100m");
        let file = prepare(lab, "", 64);
        lab.just(BACKUP).error(1, "no-space").says("shelf");
        shelf.resize("512m");
        lab.just(BACKUP).error(1, "no-space").says(POOL);
        assert_eq!(lab.sh("ls shelf").ok().text(), "");
        pool.resize("512m");
        lab.just("backup")
            .error(1, "no-etcd")
            .says("the volumes are backed up");
        let first = ids(lab);

        // QEMU copies in another order each time, and the repository must not grow for that.
        let size = kibibytes_in(lab, "shelf");
        lab.write_bytes(W1, "data", 8);
        lab.just(BACKUP).ok();
        assert!(kibibytes_in(lab, "shelf") < size + 20 * 1024);

        let mut run = lab.spawn_just(BACKUP);
        run.until_it_says("copying its volumes");
        shelf.unmount();
        run.wait().any_error(1);
        assert_eq!(lab.sh("ls shelf").ok().text(), "");
        shelf.mount();

        let mut run = lab.spawn_just(BACKUP);
        run.until_it_says("backing up");
        run.kill();
        lab.sh("lab-host reboot").ok();
        eventually("the VM starts", || {
            lab.virsh(&format!("domstate {W1}")).text() == "running"
        });
        assert_eq!(ids(lab).len(), 2);
        assert_the_next_is_clean(lab);
        lab.just(&format!("verify-backup {}", first[0]))
            .ok()
            .says(DATA);

        lab.sh(
            "find shelf/*.restic/data -type f -size +4M -exec chmod u+w {} ';' \
                -exec dd if=/dev/zero of={} bs=1k seek=2000 count=1 conv=notrunc ';'",
        )
        .ok();
        lab.just("verify-backup")
            .error(1, "restic-failed")
            .says("check --read-data");
        let running = lab.domain_id(W1);
        lab.just("MILNER_YES=1 restore-volume worker-1-data")
            .error(1, "restic-failed");
        assert_eq!(lab.domain_id(W1), running);
        lab.assert_bytes(&file, 8);
        assert!(!lab.files_under(POOL).join(" ").contains("restored"));
    });
}

#[test]
fn long_sweep_a_backup_of_the_volumes() {
    lab(|lab| {
        let tap = &lab.tap();
        let file = prepare(
            lab,
            &format!("host.uri = '{}'\nbackup.keep = 1", tap.uri),
            8,
        );
        lab.just(BACKUP).ok();
        let running = lab.domain_id(W1);
        Sweep {
            lab,
            tap,
            recipe: BACKUP,
            sample: 1,
            then: &[Then::Up],
        }
        .run(
            || (),
            |_| {
                lab.just("verify-backup").ok().says(DATA);
                assert_the_next_is_clean(lab);
                assert_eq!(lab.domain_id(W1), running);
                lab.assert_bytes(&file, 7);
            },
        );
    });
}

#[test]
fn long_sweep_the_restore_of_a_volume() {
    lab(|lab| {
        let tap = &lab.tap();
        let file = prepare(lab, &format!("host.uri = '{}'", tap.uri), 8);
        lab.just(BACKUP).ok();
        power_off(lab, W1);
        let restore = "MILNER_YES=1 restore-volume worker-1-data";
        Sweep { lab, tap, recipe: restore, sample: 2, then: &[Then::Up] }.run(
            || drop(lab.write_bytes(W1, "data", 9)),
            |_| {
                // Either a whole volume is there, or an empty one would need consent.
                let creations = r#"[.changes[] | select(.resource == "volume" and .action == "create") | .impact]"#;
                let impacts = lab.sh(&format!("milner-state plan | jq -c '{creations}'")).ok().text();
                if impacts == "[]" {
                    let reads = |byte| format!("qemu-io -r -c 'read -P {byte} 200M 1M' {file}");
                    lab.root(&format!("{} || {}", reads(7), reads(9))).ok();
                } else {
                    assert_eq!(impacts, r#"["destroy"]"#);
                }
                lab.just(restore).ok();
                lab.assert_bytes(&file, 7);
                assert_eq!(lab.files_under(POOL).len(), 3);
            },
        );
    });
}

#[test]
fn slow_a_lost_volume_comes_back_under_a_saved_guest_and_past_an_empty_successor() {
    lab(|lab| {
        let file = prepare(lab, "backup.keep = 1", 1);
        lab.just(BACKUP).ok();
        lab.virsh(&format!("managedsave {W1}"));
        lab.root(&format!("rm {file}")).ok();
        lab.just("restore-volume worker-1-data")
            .ok()
            .says("will boot afresh");
        lab.virsh(&format!("dominfo {W1}"))
            .says("Managed save:   no");

        lab.root(&format!("rm {file}")).ok();
        lab.sh("milner-state spec | MILNER_ALLOW=destroy milner-vm apply --yes")
            .ok();
        lab.just(BACKUP).ok();
        lab.just(BACKUP).ok();
        assert_eq!(ids(lab).len(), 2);
        power_off(lab, W1);
        lab.just("MILNER_YES=1 restore-volume worker-1-data").ok();
        lab.assert_bytes(&file, 7);
    });
}
