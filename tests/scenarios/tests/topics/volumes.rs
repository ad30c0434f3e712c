//! Persistent volumes outlive everything but `just delete-volume`, and disks only grow.

use milner_scenarios::{Lab, json, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const VOLUME: &str = "milner-worker-1-data";
const FILE: &str = "/var/lib/libvirt/volumes/milner/milner-worker-1-data.qcow2";
const WITH_VOLUME: &str = "[workers]\ncount = 1\nvolumes = { data = '1GiB' }\n";
const YES: &str = "MILNER_YES=1";
const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy";
const GIB: u64 = 1 << 30;

fn serial(lab: &Lab) -> String {
    lab.virsh(&format!(
        "dumpxml {WORKER} --xpath '//disk[source/@file=\"{FILE}\"]/serial/text()'"
    ))
    .text()
}

#[track_caller]
fn assert_mounted(lab: &Lab, first_serial: &str) {
    assert_eq!(lab.image_of(WORKER, "data"), FILE);
    assert_eq!(serial(lab), first_serial);
    milner_scenarios::eventually("the volume is mounted", || {
        !lab.node(WORKER)["volumes"]["data"].is_null()
    });
    assert_eq!(lab.node(WORKER)["volumes"]["data"]["serial"], first_serial);
    lab.assert_bytes(FILE, 7);
    lab.assert_ready(&[CP, WORKER]);
}

#[track_caller]
fn assert_unattached(lab: &Lab) {
    assert_eq!(
        lab.sh("milner-state | jq '.volumes | map([.name, .attached])'")
            .ok()
            .json(),
        json!([[VOLUME, false]])
    );
    lab.assert_bytes(FILE, 7);
}

fn secrets(lab: &Lab) -> String {
    lab.sh(&format!("sha256sum {}/secrets.yaml", lab.secrets_dir()))
        .ok()
        .text()
}

#[test]
fn long_a_volume_outlives_its_line_in_the_config_its_system_disk_and_its_node() {
    lab(|lab| {
        lab.config(WITH_VOLUME);
        lab.up_with("");
        lab.write_bytes(WORKER, "data", 7);
        let (serial, control_plane) = (serial(lab), lab.domain_id(CP));
        assert!((1..=20).contains(&serial.len()), "{serial:?}");
        assert_mounted(lab, &serial);

        lab.just(&format!("{DESTROY} delete-volume {VOLUME}"))
            .says(WORKER)
            .exits(1);
        lab.assert_bytes(FILE, 7);

        let disk = lab.node(WORKER)["disk_id"].clone();
        lab.edit("volumes =", "# volumes =");
        lab.up_with(YES);
        assert!(!lab.attached_files(WORKER).contains(&FILE.into()));
        assert_eq!(lab.node(WORKER)["volumes"], json!({}));
        assert_unattached(lab);
        lab.config(WITH_VOLUME);
        lab.up_with(YES);
        assert_mounted(lab, &serial);
        assert_eq!(lab.node(WORKER)["disk_id"], disk);

        lab.just("MILNER_YES=1 rebuild worker-1").ok();
        assert_ne!(lab.node(WORKER)["disk_id"], disk);
        assert_mounted(lab, &serial);

        lab.edit("count = 1", "count = 0");
        lab.up_with(DESTROY);
        assert_eq!(lab.domains(), [CP]);
        assert_unattached(lab);
        lab.config(WITH_VOLUME);
        lab.up_with("");
        assert_mounted(lab, &serial);
        assert_eq!(lab.domain_id(CP), control_plane);
    });
}

#[test]
fn slow_a_volume_and_the_secrets_outlive_down_a_new_subnet_and_a_reinstalled_host() {
    lab(|lab| {
        lab.config(WITH_VOLUME);
        lab.up_with("");
        lab.write_bytes(WORKER, "data", 7);
        let (serial, first_secrets) = (serial(lab), secrets(lab));

        lab.just("MILNER_YES=1 down")
            .ok()
            .says(FILE)
            .says(&lab.secrets_dir());
        assert_unattached(lab);
        lab.up_with("");
        assert_mounted(lab, &serial);

        lab.config(&format!("{WITH_VOLUME}[network]\ncidr = '10.6.0.0/24'"));
        lab.just("MILNER_YES=1 up").exits(3).says("destroy");
        lab.up_with(DESTROY);
        assert_eq!(lab.node(WORKER)["ip"], "10.6.0.20");
        assert_mounted(lab, &serial);

        lab.kubectl("create configmap kept").ok();
        lab.sh("lab-host wipe-libvirt").ok();
        assert!(lab.domains().is_empty());
        lab.up_with(YES);
        assert_mounted(lab, &serial);
        lab.kubectl("get configmap kept").ok();
        assert_eq!(secrets(lab), first_secrets);
    });
}

#[test]
fn only_delete_volume_deletes_one_even_after_libvirt_forgot_it() {
    lab(|lab| {
        lab.config(WITH_VOLUME);
        lab.up_without_talos();
        lab.write_bytes(WORKER, "data", 7);
        lab.just(&format!("{DESTROY} down")).ok();
        lab.sh("lab-host wipe-libvirt").ok();
        lab.up_without_talos();
        assert_eq!(lab.image_of(WORKER, "data"), FILE);
        for _ in 0..2 {
            lab.just(&format!("{DESTROY} down")).ok();
            assert_unattached(lab);
        }
        lab.just("status").ok().says(VOLUME).says("unattached");

        let host = lab.snapshot();
        lab.just(&format!("delete-volume {VOLUME}")).exits(3);
        lab.just("MILNER_YES=1 delete-volume milner-worker-1-date")
            .says("milner-worker-1-date")
            .exits(2);
        lab.assert_unchanged(&host);
        lab.just(&format!("MILNER_YES=1 delete-volume {VOLUME}"))
            .ok();
        assert!(
            !lab.files_under("/var/lib/libvirt/volumes")
                .contains(&FILE.into())
        );
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn long_disks_and_volumes_grow_in_place_and_never_shrink() {
    lab(|lab| {
        lab.config(&format!("{WITH_VOLUME}disk = '20GiB'"));
        lab.up_with("");
        let files = [
            lab.write_bytes(WORKER, "data", 7),
            lab.write_bytes(WORKER, "disk", 7),
        ];
        let inodes = || {
            lab.root(&format!("stat -c %i {}", files.join(" ")))
                .ok()
                .lines()
        };
        let (first_inodes, control_plane) = (inodes(), lab.domain_id(CP));

        for (old, new, volume, disk) in [("'1GiB'", "'2GiB'", 2, 20), ("'20GiB'", "'30GiB'", 2, 30)]
        {
            let (host, before) = (lab.snapshot(), lab.node(WORKER));
            lab.edit(old, new);
            lab.just("up").exits(3).says("restart");
            lab.assert_unchanged(&host);
            lab.up_with(YES);
            assert_eq!(
                files.each_ref().map(|file| lab.image_sizes(file).0),
                [volume * GIB, disk * GIB]
            );
            let node = lab.node(WORKER);
            assert_eq!(node["volumes"]["data"]["size"], volume * GIB);
            assert_eq!(node["system_disk_size"], disk * GIB);
            assert_eq!(node["boots"], before["boots"].as_u64().unwrap() + 1);
            assert_eq!(
                (&node["disk_id"], &node["unclean_stops"]),
                (&before["disk_id"], &json!(0))
            );
        }
        assert_eq!((inodes(), lab.domain_id(CP)), (first_inodes, control_plane));
        lab.assert_ready(&[CP, WORKER]);

        let host = lab.snapshot();
        for (large, small) in [("2GiB", "1GiB"), ("30GiB", "25GiB")] {
            lab.edit(large, small);
            let refused = lab
                .just(&format!("{DESTROY} up"))
                .says(large)
                .says(small)
                .says(WORKER);
            assert!(matches!(refused.code, Some(1 | 2)), "{refused}");
            lab.edit(small, large);
        }
        lab.assert_unchanged(&host);
        files.iter().for_each(|file| lab.assert_bytes(file, 7));
    });
}
