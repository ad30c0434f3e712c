//! `just backup` and `just restore`, on one control plane. topics/power.rs restores three.

use milner_scenarios::{Lab, eventually, lab};

use super::changing::*;

/// A throwaway age key pair.
pub const RECIPIENT: &str = "age17l92lu5wlntzknvn56af3tcp6qeg5us3kh8k04dxycuua8rrfurq68ny5m";
pub const IDENTITY: &str =
    "AGE-SECRET-KEY-1QMQRQEHGKS9S6GW89P46SPTKXJ3TMAR4VRQ6NKUWG3E7U9G00V0SPJG4EC";

/// Writes an archive alone, and returns its path.
#[track_caller]
pub fn back_up(lab: &Lab) -> String {
    lab.just("backup --no-volumes")
        .ok()
        .says("the contents of volumes are not included")
        .text()
}

fn archives(lab: &Lab) -> Vec<String> {
    lab.sh("find $PWD/shelf -maxdepth 1 -type f").ok().lines()
}

#[test]
fn slow_an_object_outlives_down_the_loss_of_the_secrets_and_a_killed_restore() {
    lab(|lab| {
        lab.config(
            "[workers]\ncount = 0\n[control_plane]\nvolumes = { data = '1GiB' }\n[backup]\ndir = 'shelf'\nkeep = 2",
        );
        lab.sh("mkdir shelf && milner-talos --config milner.toml backup --if-answering")
            .ok()
            .says("no backup is taken");
        lab.just("up").ok();
        lab.create_keepsake();
        let volume = lab.write_bytes(CP1, "data", 7);

        let [_, older, archive] = [(); 3].map(|()| back_up(lab));
        assert_eq!(archives(lab), [&*older, &*archive]);
        assert_eq!(lab.sh(&format!("stat -c %a {archive}")).ok().text(), "600");
        lab.sh(&format!(
            "mkdir x && tar -C x -xzf {archive} && cmp x/secrets.yaml {}/secrets.yaml",
            lab.secrets_dir()
        ))
        .ok();
        lab.sh("ETCDCTL_API=3 etcdctl snapshot restore x/etcd.snapshot --data-dir x/data")
            .ok();
        lab.faults(CP1, &["cut-snapshot"]);
        lab.sh("milner-talos --config milner.toml backup --if-answering")
            .error(1, "bad-snapshot");
        lab.faults(CP1, &[]);
        assert_eq!(archives(lab), [&*older, &*archive]);

        lab.sh(&format!("head -c -9 {archive} >cut")).ok();
        refused(
            lab,
            &format!("MILNER_YES=1 restore {}", lab.path("cut").display()),
            2,
        )
        .says("damaged");
        let too_old =
            format!("MILNER_YES=1 restore {archive} --set cluster.talos_version=v1.12.11");
        refused(lab, &too_old, 2).says("the archive is from");
        refused(lab, &format!("restore {archive}"), 3).says("all later changes are lost");

        lab.just("MILNER_YES=1 down --no-backup").ok();
        lab.just("backup --no-volumes")
            .exits(1)
            .says("etcd does not answer");
        lab.sh(&format!("rm -r {}", lab.secrets_dir())).ok();
        lab.faults(CP1, &["slow-install"]);
        let mut restore = lab.spawn_just(&format!("MILNER_YES=1 restore {archive}"));
        lab.until_stage(CP1, "installing", &mut restore);
        restore.kill();
        lab.faults(CP1, &[]);
        eventually("it waits for its bootstrap", || {
            lab.sh("milner-state")
                .text()
                .contains("etcd is not healthy")
        });
        lab.just(DESTROY)
            .exits(1)
            .says("just restore")
            .says(&archive);
        lab.sh("milner-talos --config milner.toml bootstrap --yes")
            .error(1, "restore-unfinished");
        let journal = format!("{}/restoring.json", lab.secrets_dir());
        let unfinished = lab.read(&journal);
        lab.just("restore --abandon").ok();
        lab.sh("milner-talos --config milner.toml restore guard")
            .ok();
        lab.write(&journal, unfinished);
        assert_eq!(lab.node(CP1)["bootstraps"], 0);

        let disk = lab.node(CP1)["disk_id"].clone();
        lab.just(&format!("restore {archive}"))
            .ok()
            .says("going on");
        settled(lab, &[CP1]);
        assert_eq!(
            (lab.node(CP1)["disk_id"].clone(), lab.image_of(CP1, "data")),
            (disk, volume.clone())
        );
        lab.assert_bytes(&volume, 7);
        lab.just("up").ok();

        // A reinstalled host shows the old system disk, with its newer data, only once the pool is open.
        lab.kubectl("delete configmap keepsake").ok();
        lab.sh("lab-host wipe-libvirt").ok();
        lab.write(&format!("{}/secrets.yaml", lab.secrets_dir()), "[");
        lab.just(&format!("restore {archive}"))
            .exits(3)
            .says("destroy");
        lab.just(&format!("MILNER_YES=1 restore {archive}"))
            .ok()
            .says("the earlier ones are kept");
        settled(lab, &[CP1]);
        lab.assert_bytes(&lab.image_of(CP1, "data"), 7);
    });
}

const ELABORATE: &str = "
[cluster]
talos_version = 'v1.12.11'
kubernetes_version = '1.34.1'
patches = ['patches', { machine = { sysctls = { 'vm.swappiness' = '7' } } }]
manifests = ['manifests']
[image]
schematic = 'schematic.yaml'
[network]
vip = true
[nodes.worker-1]
patches = ['@~/worker.yaml']
[backup]
dir = 'shelf'
";

#[test]
fn slow_an_encrypted_archive_is_all_that_a_new_host_needs() {
    lab(|lab| {
        lab.sh("mkdir -p shelf patches manifests/deep").ok();
        lab.write("patches/1.yaml", "machine: {nodeLabels: {from: folder}}");
        lab.write(
            "manifests/deep/note.yaml",
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: note, namespace: default}}",
        );
        lab.write(
            "schematic.yaml",
            "customization: {extraKernelArgs: [quiet]}",
        );
        lab.sh("echo 'machine: {nodeLabels: {own: patch}}' >~/worker.yaml")
            .ok();
        start(lab, &format!("{ELABORATE}recipients = ['{RECIPIENT}']"));
        let rendered = || {
            lab.sh("milner-state | milner-talos render | sha256sum")
                .ok()
                .text()
        };
        let configs = rendered();

        // As before an upgrade, the config is ahead of the cluster.
        lab.edit("v1.12.11", "v1.13.9");
        let archive = lab.just("backup --set workers.memory=3GiB").ok().text();
        assert_eq!(
            lab.sh(&format!("head -1 {archive}")).ok().text(),
            "age-encryption.org/v1"
        );
        assert_eq!(archives(lab), [&*archive]);

        // The new host has a fresh checkout's config, and someone has already tried it out.
        lab.just("MILNER_YES=1 down").ok();
        lab.sh(&format!(
            "rm -r patches manifests schematic.yaml ~/worker.yaml {}",
            lab.secrets_dir()
        ))
        .ok();
        lab.sh("cp $CHECKOUT/milner.toml .").ok();
        lab.sh("milner-talos --config milner.toml secrets").ok();
        lab.up_without_talos();
        let secrets = lab.read(&format!("{}/secrets.yaml", lab.secrets_dir()));

        lab.write("key", IDENTITY);
        let restore = format!("restore {archive} --identity {}", lab.path("key").display());
        refused(lab, &format!("MILNER_YES=1 restore {archive}"), 2).says("--identity");
        refused(lab, &restore, 3)
            .says("milner.local.toml")
            .says("set aside");
        assert!(!lab.path("milner.local.toml").exists());
        lab.just(&format!("MILNER_YES=1 {restore}")).ok();
        settled(lab, &[CP1, W1]);
        assert_eq!(
            (rendered(), lab.node(W1)["version"].clone()),
            (configs, "v1.12.11".into())
        );
        lab.virsh(&format!("dominfo {W1}")).says("3145728 KiB");
        assert_eq!(
            lab.sh(&format!("cat {}/secrets-*.yaml", lab.secrets_dir()))
                .ok()
                .stdout,
            secrets
        );
        lab.sh("cmp $CHECKOUT/milner.toml milner.toml").ok();

        // With no config at all, and with that of another cluster.
        lab.export(
            "MILNER_CONFIG",
            lab.path("new/milner.toml").to_str().unwrap(),
        );
        lab.just(&format!("{restore} --unpack")).ok();
        lab.just("plan --check").ok();
        lab.write("new/milner.toml", "[cluster]\nname = 'other'");
        refused(lab, &format!("MILNER_YES=1 {restore}"), 2).says("--config NEW/milner.toml");
        let other = lab.path("NEW/milner.toml");
        let config = format!("--config {}", other.display());
        lab.just(&format!("{restore} --unpack {config}")).ok();
        lab.just(&format!("plan --check {config}")).ok();
    });
}
