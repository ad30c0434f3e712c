//! `data_root` and the config are all that a reinstalled host needs.

use milner_scenarios::{Lab, lab};

use super::changing::*;

fn config(root: &str) -> String {
    format!("host.data_root = '{root}'\nworkers.count = 0\ncontrol_plane.volumes.data = '1GiB'")
}

fn uuid(lab: &Lab) -> String {
    lab.virsh(&format!("domuuid {CP1}")).text()
}

#[track_caller]
pub fn copy_of_the_secrets(lab: &Lab) -> String {
    let copies = lab
        .root("find /mnt /var/lib/libvirt -name '*.secrets.yaml'")
        .ok()
        .lines();
    assert_eq!(copies.len(), 1, "{copies:?}");
    copies[0].clone()
}

/// Deletes the secrets and their copy.
#[track_caller]
pub fn lose_the_secrets(lab: &Lab) {
    lab.root(&format!(
        "rm -r {} {}",
        copy_of_the_secrets(lab),
        lab.secrets_dir()
    ))
    .ok();
}

fn reinstall_the_host(lab: &Lab) {
    lab.sh("lab-host wipe-libvirt && rm -r $XDG_DATA_HOME/milner")
        .ok();
}

#[test]
fn slow_a_reinstalled_host_finds_the_secrets_and_the_uuid_beside_the_disks() {
    lab(|lab| {
        lab.sh("mkdir /mnt/a /mnt/b").ok();
        start(lab, &config("/mnt/a"));
        let (first, file) = (uuid(lab), format!("{}/secrets.yaml", lab.secrets_dir()));
        let (secrets, copy) = (lab.read(&file), copy_of_the_secrets(lab));
        assert_eq!(lab.root(&format!("stat -c %a {copy}")).ok().text(), "600");
        lab.sh(&format!("cat {copy}"))
            .exits(1)
            .says("Permission denied");

        lab.root(&format!("rm {copy}")).ok();
        lab.just("doctor").says("secrets-not-kept");
        lab.just("up").ok().says("a copy of the secrets is kept");
        lab.just("doctor").never_says("secrets-not-kept");

        // Other secrets never take the place of the only copy of the right ones.
        lab.sh(&format!(
            "rm {file} && milner-talos --config milner.toml secrets"
        ))
        .ok();
        lab.sh("milner-vm --config milner.toml safekeep").ok();
        refused(lab, "up", 1).says("is not the secrets of");
        lab.sh(&format!("rm {file}")).ok();
        converge(lab, "up", &[CP1]).says("restore secrets");

        lab.config(&config("/mnt/b"));
        converge(lab, RESTART, &[CP1]);
        assert_eq!(lab.files_under("/mnt/a"), [""; 0]);
        reinstall_the_host(lab);
        lab.just("doctor").exits(4).says("secrets-missing");
        converge(lab, "up", &[CP1]);
        assert_eq!((&uuid(lab), &lab.read(&file)), (&first, &secrets));

        // A folder that only libvirt may look into is not taken for an empty one.
        reinstall_the_host(lab);
        lab.root("chown libvirt-qemu /mnt/b/images && chmod 700 /mnt/b/images")
            .ok();
        converge(lab, "up", &[CP1]).says("restore secrets");
        assert_eq!((uuid(lab), lab.read(&file)), (first, secrets));
    });
}

#[test]
fn a_node_keeps_its_uuid_for_as_long_as_its_volume_exists() {
    lab(|lab| {
        lab.config(&config("/mnt"));
        lab.up_without_talos();
        let first = uuid(lab);
        lab.sh("milner-vm --config milner.toml replace --yes").ok();
        assert_eq!(uuid(lab), first);
        lab.just("MILNER_YES=1 down").ok();
        lab.up_without_talos();
        assert_eq!(uuid(lab), first);

        lab.just("MILNER_YES=1 down").ok();
        lab.sh("lab-host wipe-libvirt").ok();
        lab.up_without_talos();
        assert_eq!(uuid(lab), first);

        lab.just("MILNER_YES=1 down").ok();
        lab.just("MILNER_YES=1 delete-volume cp-1-data").ok();
        lab.assert_host_is_empty();
        lab.up_without_talos();
        assert_ne!(uuid(lab), first);
    });
}
