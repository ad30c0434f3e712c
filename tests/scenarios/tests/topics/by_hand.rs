//! A device that was attached by hand is not milner's, and stays.

use milner_scenarios::{Lab, lab};

use super::changing::*;

const THEIRS: &str = "/mnt/theirs.raw";

#[track_caller]
fn assert_attached(lab: &Lab) {
    for which in ["", "--inactive"] {
        let xml = lab.virsh(&format!("dumpxml {CP1} {which}"));
        xml.says(THEIRS)
            .says("52:54:00:ab:cd:ef")
            .says("i6300esb")
            .says("qemu-xhci")
            .says("type='tablet'");
    }
    lab.just("plan --check").ok();
}

#[test]
fn slow_devices_stay_through_a_new_volume_and_a_replacement() {
    lab(|lab| {
        start(lab, "workers.count = 0");
        lab.sh(&format!("truncate -s 64M {THEIRS}")).ok();
        lab.handmade_network("other", "other0", "10.7.0", "");
        let devices = format!(
            "<disk type='file' device='disk'><source file='{THEIRS}'/><target dev='vdb' bus='virtio'/></disk>\
             <interface type='network'><mac address='52:54:00:ab:cd:ef'/><source network='other'/>\
             <model type='virtio'/><rom enabled='no'/></interface>\
             <watchdog model='i6300esb' action='none'/><input type='tablet' bus='usb'/></devices>"
        );
        let xml = lab.virsh(&format!("dumpxml --inactive {CP1}")).stdout;
        let xml = xml.replace(
            "type='usb' index='0' model='none'",
            "type='usb' index='0' model='qemu-xhci'",
        );
        lab.write("edited.xml", xml.replace("</devices>", &devices));
        lab.virsh("define edited.xml");
        lab.just("plan --check").ok();

        converge(lab, "MILNER_YES=1 reboot", &[CP1]);
        assert_attached(lab);
        // milner would have given this one the target vdb.
        lab.config("workers.count = 0\ncontrol_plane.volumes.data = '1GiB'");
        converge(lab, RESTART, &[CP1]);
        assert_attached(lab);
        converge(lab, "MILNER_YES=1 replace cp-1", &[CP1]);
        assert_attached(lab);

        lab.just("MILNER_YES=1 down")
            .ok()
            .says("attached to milner-cp-1 by hand");
        assert!(lab.path(THEIRS).exists());
    });
}
