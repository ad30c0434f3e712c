//! What people do with virsh and the recipes' flags, and what must not follow from it.

use milner_scenarios::{Lab, lab};

const CP: &str = "milner-cp-1";
const ALONE: &str = "[workers]\ncount = 0\n[control_plane]\nvolumes = { data = '1GiB' }\n";
const VOLUMES: &str = "/var/lib/libvirt/volumes/milner";
const APPLY: &str =
    "milner-state spec | milner-image fetch | milner-net apply --yes | milner-vm apply";

fn one_vm(lab: &Lab) {
    lab.config(ALONE);
    lab.sh("milner-state spec | milner-talos secrets").ok();
    lab.up_without_talos();
}

#[test]
fn a_snapshots_overlay_is_never_dropped() {
    lab(|lab| {
        one_vm(lab);
        let volume = lab.image_of(CP, "data");
        lab.virsh(&format!(
            "snapshot-create-as {CP} s --disk-only --no-metadata --diskspec vda,snapshot=no"
        ));
        let overlay = lab.attached_files(CP)[1].clone();
        assert_ne!(overlay, volume);
        lab.virsh("pool-refresh talos-volumes");

        let before = lab.snapshot();
        lab.just("MILNER_YES=1 MILNER_ALLOW=destroy up")
            .exits(1)
            .says(&overlay)
            .says("blockcommit");
        lab.just("MILNER_YES=1 rebuild cp-1")
            .exits(1)
            .says(&overlay);
        lab.just("MILNER_YES=1 delete-volume cp-1-data")
            .exits(1)
            .says("attached");
        lab.sh("milner-state spec | milner-vm wipe --yes")
            .error(1, "disk-replaced");
        lab.assert_unchanged(&before);

        lab.virsh(&format!("blockcommit {CP} {overlay} --active --pivot"));
        lab.just("plan").ok().never_says(" domain ");
    });
}

#[test]
fn someone_elses_pool_is_not_taken_for_ours_by_its_files_or_its_name() {
    lab(|lab| {
        one_vm(lab);
        lab.root(&format!(
            "cp -a {VOLUMES} /mnt/backup && cp -a /var/lib/libvirt/images/talos-kvm /mnt/theirs"
        ))
        .ok();
        lab.virsh("'pool-define-as backup dir --target /mnt/backup; pool-start backup'");
        let files = lab.files_under("/mnt");
        lab.just("plan")
            .ok()
            .never_says("backup")
            .never_says("adopt");

        lab.virsh("'pool-destroy talos-images; pool-undefine talos-images'");
        lab.virsh(
            "'pool-define-as talos-images dir --target /mnt/theirs; pool-start talos-images'",
        );
        lab.just("MILNER_YES=1 down")
            .exits(1)
            .says("someone else's");
        assert_eq!(lab.files_under("/mnt"), files);
        assert_eq!(
            lab.virsh("pool-list --name").lines(),
            ["backup", "talos-images", "talos-volumes"]
        );

        lab.virsh("'pool-destroy talos-images; pool-undefine talos-images'");
        lab.just("MILNER_YES=1 down").ok();
        assert_eq!(lab.files_under("/var/lib/libvirt/images"), [""; 0]);
    });
}

#[test]
fn a_volume_that_another_vm_names_by_its_pool_is_not_deleted() {
    lab(|lab| {
        one_vm(lab);
        lab.just("MILNER_YES=1 down").ok();
        let disk = format!(
            "<disk type='volume'><source pool='talos-volumes' volume='{CP}-data.qcow2'/><target dev='vda'/></disk>"
        );
        let rest =
            "<name>rescue</name><memory>65536</memory><os><type arch='x86_64'>hvm</type></os>";
        lab.write(
            "rescue.xml",
            format!("<domain type='qemu'>{rest}<devices>{disk}</devices></domain>"),
        );
        lab.virsh("define rescue.xml");
        lab.just("MILNER_YES=1 delete-volume cp-1-data")
            .exits(1)
            .says("rescue");
        assert!(
            lab.files_under(VOLUMES)
                .iter()
                .any(|file| file.ends_with("data.qcow2"))
        );
    });
}

#[test]
fn a_saved_vm_follows_a_renamed_network() {
    lab(|lab| {
        one_vm(lab);
        lab.virsh(&format!("managedsave {CP}"));
        lab.config(&format!("{ALONE}[network]\nname = 'other'"));
        lab.sh("milner-state spec | milner-net apply")
            .error(3, "needs-consent");
        lab.sh(APPLY).ok();
        lab.virsh(&format!("domiflist {CP}")).says("other");
        assert_eq!(lab.virsh("list --name").lines(), [CP]);
    });
}

#[test]
fn no_flag_and_no_partial_consent_lets_more_happen() {
    lab(|lab| {
        one_vm(lab);
        let before = lab.snapshot();
        lab.just("MILNER_YES=1 up --rebuild")
            .exits(2)
            .says("--rebuild");
        lab.just("MILNER_YES=1 down --node cp-1")
            .exits(2)
            .says("whole cluster");
        let restart = format!(
            r#"[{{resource: "domain", name: "{CP}", action: "restart", impact: "restart"}}]"#
        );
        lab.sh("mkdir /mnt/new").ok();
        let spec =
            format!("milner-state spec --set host.data_root=/mnt/new | jq '.approved = {restart}'");
        lab.sh(&format!("{spec} | milner-image fetch | milner-vm restart"))
            .error(3, "needs-consent")
            .says("move");
        lab.assert_unchanged(&before);

        lab.faults(CP, &["drop-connections"]);
        lab.just("up --timeout 1s").exits(1).says("after 1s");
    });
}

#[test]
fn slow_a_node_that_is_not_installed_boots_a_new_iso() {
    lab(|lab| {
        one_vm(lab);
        lab.config(&format!("{ALONE}[cluster]\ntalos_version = 'v1.12.6'"));
        lab.just("up").exits(3).says("the ISO has changed");
        lab.up_with("MILNER_YES=1");
        assert_eq!(lab.node(CP)["version"], "v1.12.6");
        assert_eq!(
            lab.files_under("/var/lib/libvirt/images")
                .iter()
                .filter(|file| file.ends_with(".iso"))
                .count(),
            1
        );
    });
}

#[test]
fn a_drive_that_is_mounted_somewhere_else_is_taken_in_again() {
    lab(|lab| {
        let drive = lab.drive("/mnt/before", "64m");
        lab.config(&format!("{ALONE}[host]\ndata_root = '/mnt/before'"));
        lab.up_without_talos();
        lab.write_bytes(CP, "data", 5);
        lab.virsh(&format!("destroy {CP}"));
        drive.unmount();
        lab.root(&format!(
            "mkdir /mnt/after && mount --bind {} /mnt/after",
            drive.shelf
        ))
        .ok();
        lab.edit("/mnt/before", "/mnt/after");

        lab.just("plan").exits(1).says("forget-drive");
        lab.just("MILNER_YES=1 forget-drive").ok();
        lab.sh(APPLY).ok();
        let volume = lab.image_of(CP, "data");
        assert!(volume.starts_with("/mnt/after/"), "{volume}");
        lab.assert_bytes(&volume, 5);
    });
}

#[test]
fn render_needs_no_daemon_and_gives_what_libvirt_accepts() {
    lab(|lab| {
        lab.config(ALONE);
        lab.sh("milner-state spec --set host.uri=qemu:///nowhere > spec.json")
            .ok();
        lab.sh("milner-net render < spec.json > net.xml && milner-vm render --node cp-1 < spec.json > vm.xml").ok();
        lab.virsh("'net-define net.xml --validate; define vm.xml --validate'");
        lab.virsh("net-dumpxml control-plane-net")
            .says("name='milner-cp-1' ip='10.5.0.2'");
        // One port each for the two disks, the card, the SCSI and serial controllers and the RNG.
        assert_eq!(
            lab.virsh(&format!(
                "dumpxml {CP} | grep -c \"<controller.*pcie-root-port\""
            ))
            .text(),
            "6"
        );
        lab.sh("milner-state schema").ok().says("drain_timeout");
    });
}
