//! The volumes are in a backup, and come back from it. restic, sshd and qemu-img are the real ones.

use milner_scenarios::{Lab, eventually, json, lab};

use super::backup::{IDENTITY, RECIPIENT};
use super::changing::*;

pub const DATA: &str = "milner-worker-1-data";
const LOGS: &str = "milner-worker-1-logs";
const YES: &str = "MILNER_YES=1";

/// Plain restic, on milner's own repository in `shelf`.
pub fn restic(lab: &Lab) -> String {
    let password = format!("{}/restic-password", lab.secrets_dir());
    format!("restic -q --repo $(echo shelf/*.restic) --password-file {password}")
}

pub fn ids(lab: &Lab) -> Vec<String> {
    lab.just("backups | jq -r '.backups[].id'").ok().lines()
}

/// Takes away everything but the work folder's `shelf`: VMs, disks, secrets and config.
fn lose_the_host(lab: &Lab) {
    lab.sh("lab-host wipe-libvirt").ok();
    let secrets = lab.secrets_dir();
    lab.root(&format!(
        "rm -rf /var/lib/libvirt/images/talos* /var/lib/libvirt/volumes {secrets}"
    ))
    .ok();
}

fn uuid(lab: &Lab) -> String {
    lab.virsh(&format!("domuuid {W1}")).text()
}

#[test]
fn slow_every_volume_comes_back_on_an_empty_host() {
    lab(|lab| {
        lab.sh("mkdir shelf").ok();
        lab.write("key", IDENTITY);
        let identity = format!("--identity {}", lab.path("key").display());
        let config = format!(
            "backup = {{ dir = 'shelf', recipients = ['{RECIPIENT}'], max_age = '1h' }}\n\
             workers.volumes = {{ data = '1GiB', logs = '1GiB', old = '1GiB' }}"
        );
        start(lab, &config);
        let old = lab.write_bytes(W1, "old", 5);
        lab.edit(", old = '1GiB'", "");
        lab.just(RESTART).ok();
        let (data, logs) = (
            lab.write_bytes(W1, "data", 7),
            lab.write_bytes(W1, "logs", 8),
        );
        lab.just("health").exits(4).says("backup-stale");

        let (running, before) = (
            boots(lab, &[CP1, W1]),
            lab.files_under("/var/lib/libvirt/volumes"),
        );
        let archive = lab.just("backup").ok().says("with 3 volumes").text();
        assert_eq!(boots(lab, &[CP1, W1]), running);
        assert_eq!(lab.files_under("/var/lib/libvirt/volumes"), before);
        lab.just("plan --check").ok();
        lab.just("health").ok();
        let listed = lab.just("backups").ok().at("/backups/0");
        let id = listed["id"].as_str().unwrap();
        assert_eq!(
            json!([
                listed["archive"],
                listed["reason"],
                listed["healthy"],
                listed["talos_version"]
            ]),
            json!([archive, "manual", true, "v1.13.9"])
        );
        lab.just("status").ok().says(&format!("s ago, {id}"));
        lab.just(&format!("verify-backup {identity}"))
            .ok()
            .says("etcd's snapshot")
            .says(LOGS);

        // Without milner.
        lab.sh(&format!(
            "{} dump --path /{DATA}.qcow2 latest /{DATA}.qcow2 >plain.qcow2",
            restic(lab)
        ))
        .ok();
        let plain = lab.path("plain.qcow2").display().to_string();
        let same = format!("qemu-img compare -U {plain} {data}");
        lab.root(&format!("qemu-img check {plain} && {same}")).ok();

        // One volume goes back in time, and the other does not.
        lab.write_bytes(W1, "data", 17);
        lab.write_bytes(W1, "logs", 18);
        refused(lab, "restore-volume worker-1-data", 3)
            .says("destroy")
            .says(DATA);
        refused(lab, &format!("{YES} restore-volume worker-1-none"), 2).says("no copy");
        converge(
            lab,
            &format!("{YES} restore-volume worker-1-data {id}"),
            &[CP1, W1],
        );
        lab.assert_bytes(&data, 7);
        lab.assert_bytes(&logs, 18);
        assert_eq!(lab.files_under("/var/lib/libvirt/volumes"), before);

        // An empty cluster takes the place of the lost one, and is backed up too.
        let (first_uuid, (_, thin)) = (uuid(lab), lab.image_sizes(&data));
        lose_the_host(lab);
        lab.just("up").ok();
        lab.just("backup").ok();
        assert_eq!(lab.just("backups").ok().text_at("/latest"), id);

        lose_the_host(lab);
        lab.config("backup.dir = 'shelf'");
        let alone = lab.path("alone.tar.gz.age").display().to_string();
        lab.sh(&format!("cp {archive} {alone}")).ok();
        lab.just(&format!(
            "{YES} restore {alone} {identity} --set backup.dir=/tmp"
        ))
        .exits(1)
        .never_says("create domain");
        lab.just(&format!("{YES} restore latest {identity}"))
            .ok()
            .says("looks like an empty new cluster");
        settled(lab, &[CP1, W1]);
        lab.root(&same).ok();
        lab.assert_bytes(&logs, 8);
        lab.assert_bytes(&old, 5);
        assert!(lab.image_sizes(&data).1 <= thin);
        assert_eq!(uuid(lab), first_uuid);
    });
}

#[test]
fn long_a_restore_undoes_an_upgrade_and_never_leaves_a_volume_empty() {
    lab(|lab| {
        start(
            lab,
            "cluster.talos_version = 'v1.12.11'\nworkers.volumes.data = '1GiB'",
        );
        let data = lab.write_bytes(W1, "data", 7);
        let disk = lab.node(W1)["disk_id"].clone();
        lab.edit("v1.12.11", "v1.13.9");
        lab.just(RESTART).ok().never_says("copied the volume");
        let before = lab.just("backups").ok().at("/backups/0");
        assert_eq!(before["reason"], "before-change");
        let restore = format!("{YES} restore {}", before["id"].as_str().unwrap());

        lab.root(&format!("mv {data} {data}.aside")).ok();
        lab.just(&restore).error(1, "no-backup").says(DATA);
        lab.assert_keepsake();
        lab.root(&format!("mv {data}.aside {data}")).ok();
        lab.just("backup").ok();
        lab.just("backup --no-volumes").ok();
        lab.just("verify-backup latest")
            .ok()
            .says(&format!("the volume {DATA}"))
            .says("from the backup");

        lab.write_bytes(W1, "data", 9);
        // On the newer Talos, the worker never becomes ready.
        lab.faults(W1, &["no-time-sync"]);
        let mut run = lab.spawn_just(&restore);
        run.until_it_says(&format!("{W1}: installing"));
        lab.faults(W1, &[]);
        run.wait()
            .ok()
            .says("is kept as it is")
            .says("Talos comes back as v1.12.11");
        for node in [CP1, W1] {
            assert_eq!(lab.node(node)["version"], "v1.12.11");
        }
        assert_eq!(lab.node(W1)["disk_id"], disk);
        lab.assert_bytes(&data, 9);
        lab.edit("v1.13.9", "v1.12.11");
        settled(lab, &[CP1, W1]);
    });
}

/// Starts an sshd of the lab's user on loopback, which ssh knows as `nas`.
const NAS: &str = r#"
    mkdir -p ~/.ssh nas && ssh-keygen -q -N '' -t ed25519 -f ~/.ssh/id_ed25519 && ssh-keygen -q -N '' -t ed25519 -f host-key
    echo "nas $(cat host-key.pub)" >~/.ssh/known_hosts
    printf 'Host nas\nHostName 127.0.0.1\nPort 2222\nHostKeyAlias nas\n' >~/.ssh/config
    printf '%s\n' 'ListenAddress 127.0.0.1:2222' "HostKey $PWD/host-key" "PidFile $PWD/sshd.pid" 'StrictModes no' \
        "AuthorizedKeysFile $HOME/.ssh/id_ed25519.pub" 'Subsystem sftp internal-sftp' >sshd_config
    $(command -v sshd) -f $PWD/sshd_config -E $PWD/sshd.log
"#;

#[test]
fn long_a_repository_over_sftp_is_all_that_a_new_host_needs() {
    lab(|lab| {
        lab.sh(NAS).ok();
        eventually("sshd answers", || {
            lab.sh("echo ls | sftp -b - nas").succeeded()
        });
        let backup = format!(
            "backup.repository = 'sftp:nas:{}/repo'\nbackup.password_file = 'password'\n",
            lab.path("nas").display()
        );
        lab.write("password", "correct horse\r\n");
        start(
            lab,
            &format!("{backup}backup.keep = 1\nworkers.volumes.data = '1GiB'"),
        );
        lab.just("backup").ok();
        let data = lab.write_bytes(W1, "data", 7);
        lab.just("backup").ok().says("beyond backup.keep");
        let count = "restic -q -r nas/repo -p password snapshots --json | jq length";
        assert_eq!(lab.sh(count).ok().text(), "2");
        lab.just("verify-backup")
            .ok()
            .says("the archive in the repository");

        lose_the_host(lab);
        lab.config(&backup);
        lab.write("password", "wrong");
        lab.just(&format!("{YES} restore latest"))
            .error(1, "wrong-password");
        lab.write("password", "correct horse");
        lab.just(&format!("{YES} restore latest"))
            .ok()
            .never_says("correct horse");
        settled(lab, &[CP1, W1]);
        lab.assert_bytes(&data, 7);

        lab.sh("mv nas/repo nas/away").ok();
        lab.just("backup").error(1, "drive-missing");
        lab.sh("mv nas/away nas/repo && kill $(cat sshd.pid)").ok();
        lab.just("backup").error(1, "restic-failed");
        lab.just("backups")
            .ok()
            .says("only the backups on this host");
        lab.just("plan --check").ok();
    });
}

#[test]
fn the_timer_is_one_that_systemd_takes_and_keeps_every_path_as_it_is() {
    lab(|lab| {
        let config = "my $HOME 100%/milner.toml";
        lab.sh(&format!(
            "mkdir -p bin \"$(dirname '{config}')\" && touch '{config}'"
        ))
        .ok();
        let flag = format!("--config '{}'", lab.path(config).display());
        lab.just(&format!("schedule-backup 3am {flag}"))
            .exits(2)
            .says("03:00");
        lab.just(&format!("schedule-backup 03:00 {flag}"))
            .error(1, "timer-failed");
        assert_eq!(lab.files_under("$LAB_DIR/home/.config"), [""; 0]);

        // The lab has no systemd to run, so only the calls are noted.
        let calls = lab.path("calls").display().to_string();
        lab.write(
            "bin/systemctl",
            format!("#!/bin/sh\necho \"$*\" >>{calls}\n"),
        );
        lab.sh("chmod +x bin/systemctl").ok();
        let path = format!("PATH={}:$PATH", lab.path("bin").display());
        lab.just(&format!("{path} schedule-backup 3:05 {flag}"))
            .ok()
            .says("03:05");
        assert!(
            lab.read("calls")
                .contains("--user enable milner-backup-milner.timer")
        );
        let units = "~/.config/systemd/user/milner-backup-milner";
        lab.sh(&format!("SYSTEMD_LOG_LEVEL=debug systemd-analyze --user verify {units}.service {units}.timer 2>&1"))
            .ok()
            .says("OnCalendar: *-*-* 03:05:00")
            .says(r#"my \$\$HOME 100%/milner.toml"#);

        lab.just(&format!("{path} schedule-backup off {flag}")).ok();
        assert!(lab.read("calls").contains("--user disable --now"));
        assert_eq!(lab.files_under("$LAB_DIR/home/.config"), [""; 0]);
    });
}

#[test]
fn slow_an_archive_counts_only_once_its_repository_has_it() {
    lab(|lab| {
        lab.sh("mkdir nas && echo secret >password").ok();
        lab.config("[backup]\nrepository = 'nas/repo'\npassword_file = 'password'");
        lab.up_with("");
        lab.just("backup").ok();
        let first = format!("ago, {}", ids(lab)[0]);

        lab.sh("mv nas/repo nas/away").ok();
        lab.just("backup").error(1, "drive-missing");
        lab.sh("mv -T nas/away nas/repo && chmod a-w nas/repo/snapshots")
            .ok();
        lab.just("backup").error(1, "restic-failed");
        lab.just("status").ok().says(&first);
        lab.sh("chmod u+w nas/repo/snapshots").ok();
        lab.just("backup").ok();
        lab.just("status").ok().never_says(&first);
    });
}
