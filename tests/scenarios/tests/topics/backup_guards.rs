//! A backup comes before every wipe, lands where it was meant to, and outlasts a restore that is cut short.

use milner_scenarios::{Lab, eventually, lab};

use super::backup::back_up;
use super::changing::*;

const ON_THE_NAS: &str = "workers.count = 0\n[backup]\ndir = '/mnt/nas/milner'\nkeep = 1\n";

fn archives(lab: &Lab) -> Vec<String> {
    let mut files = lab.files_under("/mnt/nas");
    files.retain(|file| !file.contains("/index/"));
    files
}

#[test]
fn slow_nothing_is_wiped_while_the_backup_before_it_fails() {
    lab(|lab| {
        start(lab, ON_THE_NAS);
        refused(lab, "backup", 1).says("/mnt/nas/milner, which does not exist");
        let nas = lab.drive("/mnt/nas", "16m");
        lab.root("install -d -o lab /mnt/nas/milner").ok();
        let archive = back_up(lab);

        // It is not in fstab, and the disk under it has a folder of the same name.
        nas.unmount();
        lab.root("install -d -o lab /mnt/nas/milner").ok();
        refused(lab, "backup", 1).says("/mnt/nas is not mounted");
        refused(lab, "MILNER_YES=1 down", 1)
            .says("/mnt/nas is not mounted")
            .says("--no-backup");
        nas.mount();

        nas.leave_free(8);
        for recipe in ["down".to_owned(), format!("restore {archive}")] {
            refused(lab, &format!("MILNER_YES=1 {recipe}"), 1)
                .says("No space left")
                .says("--no-backup");
        }
        settled(lab, &[CP1]);
        converge(
            lab,
            &format!("MILNER_YES=1 restore {archive} --no-backup"),
            &[CP1],
        );
        assert_eq!(archives(lab), [&*archive]);

        nas.resize("16m");
        lab.kubectl("create configmap latest").ok();
        lab.just("MILNER_YES=1 down").ok();
        let [_, last] = &archives(lab)[..] else {
            panic!("{:?}", archives(lab))
        };
        converge(lab, &format!("restore {last}"), &[CP1]);
        lab.kubectl("get configmap latest").ok();

        // Damaged secrets do not open it, and the archive's do.
        let secrets = format!("{}/secrets.yaml", lab.secrets_dir());
        lab.write(&secrets, "[");
        refused(lab, "backup --if-answering", 1).says(&secrets);
        refused(lab, "MILNER_YES=1 down", 1)
            .says(&secrets)
            .says("--no-backup");
        converge(lab, &format!("MILNER_YES=1 restore {last}"), &[CP1]).says("create backup");

        // With no config, the archive goes beside the secrets.
        lab.sh("rm milner.toml").ok();
        lab.just("MILNER_YES=1 down milner")
            .ok()
            .says("create backup");
        lab.config("");
        let beside = lab
            .sh(&format!("ls {}/backups/*.tar.gz", lab.secrets_dir()))
            .ok()
            .text();
        lab.just(&format!("restore {beside} --set workers.count=0"))
            .ok();
        lab.assert_keepsake();
        lab.just("MILNER_YES=1 down --no-backup")
            .ok()
            .never_says("create backup");
    });
}

#[test]
fn if_answering_passes_over_a_cluster_that_is_off_and_not_one_that_cannot_be_seen() {
    lab(|lab| {
        lab.config("workers.count = 0");
        lab.up_without_talos();
        power_off(lab, CP1);
        lab.just("backup --if-answering")
            .ok()
            .says("no backup is taken");
        lab.sh("lab-host stop-libvirtd").ok();
        lab.just("backup --if-answering")
            .exits(1)
            .says("cannot connect to libvirt");
    });
}

#[test]
fn slow_the_cluster_itself_tells_whether_a_killed_restore_is_done() {
    lab(|lab| {
        start(lab, "workers.count = 0\nbackup.keep = 1");
        let archive = back_up(lab);
        let restore = format!("MILNER_YES=1 restore {archive}");
        let kill_once_etcd_is_called = || {
            let mut run = lab.spawn_just(&restore);
            eventually("the snapshot is handed over", || {
                run.is_done() || run.stderr().contains("restore cluster milner (as of")
            });
            assert_eq!(run.kill().code, None);
            until_kubernetes_answers(lab);
        };

        kill_once_etcd_is_called();
        lab.kubectl("create configmap newer").ok();
        refused(lab, &format!("restore {archive}"), 3)
            .says("all later changes are lost")
            .never_says("going on");
        kill_once_etcd_is_called();
        lab.kubectl("get configmap newer").exits(1).says("NotFound");

        converge(lab, "up", &[CP1]);
        assert!(
            !lab.path(&format!("{}/restoring.json", lab.secrets_dir()))
                .exists()
        );
    });
}

#[test]
fn slow_a_new_cluster_with_only_the_configs_manifests_does_not_hide_the_last_good_backup() {
    lab(|lab| {
        let manifest = "{apiVersion: v1, kind: Namespace, metadata: {name: apps}}\n---\n\
                        {apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: default}}";
        lab.write("apps.yaml", manifest);
        start(lab, "workers.count = 0\ncluster.manifests = ['apps.yaml']");
        lab.just("backup").ok();
        let latest = || lab.just("backups").ok().text_at("/latest");
        let good = latest();

        lab.just("down --yes --no-backup").ok();
        lab.just("up").ok();
        lab.kubectl("get namespace/apps configmap/settings").ok();
        lab.just("backup").ok();
        assert_eq!(latest(), good);

        // The name is in the manifest, but for another kind.
        lab.kubectl("create configmap apps").ok();
        lab.just("backup").ok();
        assert_ne!(latest(), good);
    });
}
