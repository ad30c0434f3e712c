//! A drive that is not mounted is not a lost disk, and secrets that are not there are not a reason to wipe a node.

use milner_scenarios::{Drive, Lab, lab};

const CP: &str = "milner-cp-1";
const ON_DRIVE: &str = "[host]\ndata_root = '/mnt/data/milner'\n[workers]\ncount = 0\n\
                        [control_plane]\nvolumes = { data = '1GiB' }\n";
const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy";

fn drive_with_root(lab: &Lab) -> Drive<'_> {
    let drive = lab.drive("/mnt/data", "64m");
    lab.root("mkdir /mnt/data/milner").ok();
    drive
}

/// With every consent given, the recipe fails, names the mount, and makes nothing.
#[track_caller]
fn assert_refused(lab: &Lab, recipe: &str) {
    // libvirt lists a pool's volumes from memory until someone asks it to look again.
    let host = || {
        lab.snapshot()
            .0
            .into_iter()
            .filter(|line| !line.starts_with("volume "))
            .collect::<Vec<_>>()
    };
    let before = host();
    let refused = lab.just(&format!("{DESTROY} {recipe}")).exits(1);
    assert!(
        refused
            .stderr
            .rsplit("error:")
            .next()
            .unwrap()
            .contains("/mnt/data"),
        "{refused}"
    );
    assert_eq!(host(), before);
    assert_eq!(lab.root("find /mnt/data -mindepth 1").ok().text(), "");
}

#[test]
fn slow_an_unmounted_drive_is_waited_for_before_and_after_a_down() {
    lab(|lab| {
        let drive = drive_with_root(lab);
        lab.config(ON_DRIVE);
        lab.up_with("");
        lab.kubectl("create configmap kept").ok();
        let volume = lab.write_bytes(CP, "data", 7);

        drive.unmount();
        assert_refused(lab, "up");
        lab.sh("lab-host reboot").ok();
        for recipe in ["up", "rebuild cp-1"] {
            assert_refused(lab, recipe);
        }
        lab.just("status").ok().says("/mnt/data");
        lab.edit("/mnt/data", "/mnt/elsewhere");
        assert_refused(lab, "up");
        lab.config(ON_DRIVE);
        let another = lab.drive("/mnt/data", "64m");
        assert_refused(lab, "up");
        another.unmount();

        drive.mount();
        lab.up_with("");
        lab.kubectl("get configmap kept").ok();
        lab.assert_bytes(&volume, 7);

        lab.just("MILNER_YES=1 down").ok();
        drive.unmount();
        for recipe in ["up", "delete-volume milner-cp-1-data"] {
            assert_refused(lab, recipe);
        }
        // A second teardown must not make milner forget the volume.
        lab.just("MILNER_YES=1 down");
        assert_refused(lab, "up");
        another.mount();
        assert_refused(lab, "up");
        another.unmount();

        drive.mount();
        lab.up_without_talos();
        assert_eq!(lab.image_of(CP, "data"), volume);
        lab.assert_bytes(&volume, 7);
    });
}

#[test]
fn a_drive_in_fstab_is_waited_for_with_nothing_recorded() {
    lab(|lab| {
        lab.config(ON_DRIVE);
        lab.sh("mkdir /mnt/data && echo 'LABEL=data /mnt/data ext4 nofail 0 2' > /etc/fstab")
            .ok();
        assert_refused(lab, "up");
        lab.assert_host_is_empty();
        let drive = drive_with_root(lab);
        lab.up_without_talos();
        assert!(
            lab.files_under(&drive.shelf)
                .iter()
                .any(|file| file.ends_with("milner-cp-1-data.qcow2"))
        );
    });
}

#[test]
fn long_a_down_without_the_drive_is_finished_later_unless_the_drive_is_forgotten() {
    lab(|lab| {
        let drive = drive_with_root(lab);
        lab.config(ON_DRIVE);
        lab.up_without_talos();
        let volume = lab.write_bytes(CP, "data", 7);
        drive.unmount();
        lab.just("MILNER_YES=1 down").says("/mnt/data");
        assert_eq!(lab.virsh("list --name").text(), "");
        assert_refused(lab, "up");
        drive.mount();
        lab.just("MILNER_YES=1 down").ok();
        assert_eq!(lab.files_under("/mnt/data/milner/images"), [""; 0]);

        lab.just("MILNER_YES=1 forget-drive");
        lab.just("status").ok().says("milner-cp-1-data");
        lab.up_without_talos();

        drive.unmount();
        lab.sh("lab-host reboot").ok();
        let (_replacement, on_the_old_drive) =
            (lab.drive("/mnt/data", "64m"), lab.files_under(&drive.shelf));
        lab.just("up").exits(1).says("just forget-drive");
        lab.just("forget-drive").exits(3).says("/mnt/data");
        assert_refused(lab, "up");
        lab.just("MILNER_YES=1 forget-drive").ok();
        assert_refused(lab, "up");
        lab.root("mkdir /mnt/data/milner").ok();
        lab.up_with(DESTROY);
        lab.assert_ready(&[CP]);
        assert_eq!(lab.image_of(CP, "data"), volume);
        assert_eq!(lab.files_under(&drive.shelf), on_the_old_drive);
        lab.assert_bytes(&volume.replace("/mnt/data", &drive.shelf), 7);
    });
}

#[test]
fn slow_nodes_whose_secrets_are_missing_or_different_are_left_alone() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        lab.up_with("");
        lab.kubectl("create configmap kept").ok();
        lab.root(&format!(
            "rm {}",
            super::safekeeping::copy_of_the_secrets(lab)
        ))
        .ok();
        lab.virsh("pool-refresh talos-images");
        let (folder, host, node) = (lab.secrets_dir(), lab.snapshot(), lab.node(CP));
        let refused = |recipe: &str| {
            drop(
                lab.just(&format!("{DESTROY} {recipe}"))
                    .exits(1)
                    .says(&folder),
            )
        };
        let files = || {
            lab.sh(&format!("find {folder} -type f -exec sha256sum {{}} +"))
                .stdout
        };
        // With a worker to add, which would get secrets of its own.
        lab.config("");

        lab.sh(&format!("mv {folder} right")).ok();
        ["up", "workers", "replace cp-1"]
            .into_iter()
            .for_each(refused);
        let by_hand = "milner-state spec --node cp-1 | milner-image fetch | milner-vm apply | milner-talos apply --yes";
        lab.sh(by_hand).exits(1).says(&folder);
        assert_eq!(files(), "");

        lab.sh(&format!(
            "mkdir -pm 700 {folder} && talosctl gen secrets -o {folder}/secrets.yaml"
        ))
        .ok();
        let different = files();
        ["up", "workers"].into_iter().for_each(refused);
        assert_eq!((files(), lab.node(CP)), (different, node));
        lab.assert_unchanged(&host);

        lab.virsh(&format!("destroy {CP}"));
        lab.sh(&format!("rm -r {folder}")).ok();
        refused("up");
        assert_eq!(files(), "");

        lab.sh(&format!("rm -rf {folder} && mv right {folder}"))
            .ok();
        lab.up_with("");
        lab.assert_ready(&[CP, "milner-worker-1"]);
        lab.kubectl("get configmap kept").ok();
    });
}
