//! The booted tier: real firmware starts a real guest from the domains that the tools define.

use milner_scenarios::{Lab, booted_lab, eventually};

const CP: &str = "milner-cp-1";

fn one_control_plane(lab: &Lab, arch: &str, image: &str) {
    lab.config(&format!("[host]\narch = '{arch}'\n[workers]\ncount = 0\n[image]\n{image}"));
}

/// All that the guest has written to its serial port.
fn console(lab: &Lab) -> String {
    lab.root(&format!("strings /var/log/libvirt/qemu/{CP}-console.log")).ok().text()
}

fn boots(lab: &Lab, medium: &str) -> usize {
    console(lab).matches(&format!("[talos] booted from {medium}")).count()
}

fn boots_the_iso_and_then_the_disk(arch: &str) {
    booted_lab(|lab| {
        one_control_plane(lab, arch, "");
        lab.just("up").ok();
        lab.assert_ready(&[CP]);
        assert_eq!((boots(lab, "iso"), boots(lab, "disk")), (1, 0), "{}", console(lab));
        lab.virsh("net-dhcp-leases control-plane-net --mac 52:54:0a:05:00:02").says("10.5.0.2/24");
        lab.sh("ip neighbour show 10.5.0.2").ok().says("52:54:0a:05:00:02");
        lab.kubectl("create configmap kept").ok();

        lab.virsh(&format!("shutdown {CP}"));
        eventually("the power button turns the guest off", || {
            lab.virsh(&format!("domstate {CP}")).text() == "shut off"
        });
        assert!(console(lab).contains("shutdown via ACPI received"));

        lab.just("up").ok();
        assert_eq!((boots(lab, "iso"), boots(lab, "disk")), (1, 1), "{}", console(lab));
        lab.assert_ready(&[CP]);
        lab.kubectl("get configmap kept").ok();

        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn booted_amd64_guest_boots_the_iso_and_then_the_disk() {
    boots_the_iso_and_then_the_disk("amd64");
}

#[test]
fn booted_arm64_guest_boots_the_iso_and_then_the_disk() {
    boots_the_iso_and_then_the_disk("arm64");
}

/// The ISO has Talos's label and files, but no boot image.
fn stays_in_the_firmware(arch: &str, loader: &str) {
    booted_lab(|lab| {
        lab.sh(&format!(
            "mkdir -p tree/EFI/{{BOOT,Linux}} && echo MZ | tee tree/EFI/{{BOOT/{loader},Linux/Talos-v1.13.9.efi}} &&
             xorriso -as mkisofs -r -V TALOS_V1_13_9 -o dud.iso tree"
        ))
        .ok();
        one_control_plane(lab, arch, "iso = 'dud.iso'\n[cluster]\ntalos_version = 'v1.13.9'");
        lab.just("up").exits(1).says_once("milner-cp-1 is stuck in the UEFI firmware");
    });
}

#[test]
fn booted_amd64_guest_left_in_the_firmware_is_reported() {
    stays_in_the_firmware("amd64", "BOOTX64.EFI");
}

#[test]
fn booted_arm64_guest_left_in_the_firmware_is_reported() {
    stays_in_the_firmware("arm64", "BOOTAA64.EFI");
}

#[test]
fn booted_guest_whose_install_fails_is_reported_in_its_own_words() {
    booted_lab(|lab| {
        one_control_plane(lab, "amd64", "");
        lab.write(&format!("/run/lab/faults/{CP}"), "fail-install");
        lab.just("up").exits(1).says("Talos failed on milner-cp-1").says("install sequence: failed");
    });
}
