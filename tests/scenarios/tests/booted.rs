//! The booted tier: real firmware starts a real guest from the domains that the tools define.

use milner_scenarios::{Lab, Output, Value, booted_lab, eventually};

const CP: &str = "milner-cp-1";

fn one_control_plane(lab: &Lab, arch: &str, image: &str) {
    lab.config(&format!(
        "[host]\narch = '{arch}'\n[workers]\ncount = 0\n[image]\n{image}"
    ));
}

/// All that the guest has written to its serial port since power-on.
fn console(lab: &Lab) -> String {
    lab.just("console cp-1 --log").ok().text()
}

/// Starts the VM anew, as milner defines it but for a sed script.
fn start_edited(lab: &Lab, script: &str) {
    lab.write("edit.sed", script);
    lab.sh("milner-state spec | milner-vm render | sed -f edit.sed >vm.xml")
        .ok();
    lab.sh(&format!(
        "virsh destroy {CP}; virsh undefine --nvram {CP} && virsh define vm.xml && virsh start {CP}"
    ))
    .ok();
}

/// No time limit is in reach, so only the fault itself can end the watch. `doctor` then says the same.
#[track_caller]
fn assert_named(lab: &Lab, code: &str, fix: &str) -> Output {
    let failed = lab.sh("milner-state spec | milner-vm watch --timeout 1h --boot-timeout 1h");
    let failed = failed.error(1, code);
    assert!(failed.text_at("/hint").contains(fix), "{failed}");
    let found = lab.findings_on(CP);
    assert!(
        found.len() == 1 && found[0]["code"] == code && found[0]["fix"] == failed.at("/hint"),
        "{found:#?}"
    );
    failed
}

fn boots(lab: &Lab, medium: &str) -> usize {
    console(lab)
        .matches(&format!("[talos] booted from {medium}"))
        .count()
}

fn boots_the_iso_and_then_the_disk(arch: &str) {
    booted_lab(|lab| {
        one_control_plane(lab, arch, "");
        let up = lab
            .just("up")
            .ok()
            .says("] firmware")
            .says("] Node ready")
            .never_says("warning: milner-cp-1");
        assert!(
            up.stderr.find("] firmware") < up.stderr.find("] maintenance"),
            "{up}"
        );
        assert_eq!(lab.findings_on(CP), [Value::Null; 0]);
        lab.assert_ready(&[CP]);
        assert_eq!(
            (boots(lab, "iso"), boots(lab, "disk")),
            (1, 0),
            "{}",
            console(lab)
        );
        lab.virsh("net-dhcp-leases control-plane-net --mac 52:54:0a:05:00:02")
            .says("10.5.0.2/24");
        lab.sh("ip neighbour show 10.5.0.2")
            .ok()
            .says("52:54:0a:05:00:02");
        lab.kubectl("create configmap kept").ok();

        lab.virsh(&format!("shutdown {CP}"));
        eventually("the power button turns the guest off", || {
            lab.virsh(&format!("domstate {CP}")).text() == "shut off"
        });
        assert!(console(lab).contains("shutdown via ACPI received"));

        lab.just("up").ok();
        assert_eq!(
            (boots(lab, "iso"), boots(lab, "disk")),
            (0, 1),
            "{}",
            console(lab)
        );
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
        one_control_plane(
            lab,
            arch,
            "iso = 'dud.iso'\n[cluster]\ntalos_version = 'v1.13.9'",
        );
        lab.just("up")
            .exits(1)
            .says_once("milner-cp-1 is stuck in the UEFI firmware: the ISO is not bootable");
        assert_named(lab, "stuck-in-firmware", "milner-image verify");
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
        lab.up_without_talos();
        // In `just up` the wait would race the watch: unlike Talos, the stand-in is back in maintenance at once.
        let mut watch = lab.spawn("milner-state spec | milner-vm watch");
        watch.until_it_says("] Talos port");
        lab.sh("milner-state spec | milner-talos secrets | milner-talos apply");
        watch
            .wait()
            .error(1, "install-failed")
            .says("Talos failed on milner-cp-1")
            .says("install sequence: failed");
        let found = lab.findings_on(CP);
        assert!(
            found[0]["code"] == "install-failed"
                && found[0].to_string().contains("sequence: failed"),
            "{found:#?}"
        );
    });
}

#[test]
fn booted_arm64_firmware_cannot_see_a_cdrom_on_sata_or_lsilogic() {
    booted_lab(|lab| {
        one_control_plane(lab, "arm64", "");
        lab.up_without_talos();
        // libvirt makes a port for each further controller only if it is given none.
        start_edited(lab, "s/bus=.scsi./bus='sata'/\n/pcie-root-port/d");
        assert_named(lab, "cdrom-bus", "virtio-scsi").says("CD-ROM on the SATA bus");
        start_edited(lab, "s/virtio-scsi/lsilogic/\n/pcie-root-port/d");
        assert_named(lab, "cdrom-controller", "virtio-scsi").says("lsilogic controller");
        lab.sh("milner-state spec | milner-talos secrets").ok();
        lab.just("plan").ok().says("cdrom");
    });
}

#[test]
fn booted_amd64_secure_boot_a_panic_and_no_network_are_each_named() {
    booted_lab(|lab| {
        one_control_plane(lab, "amd64", "");
        lab.up_without_talos();
        start_edited(lab, "s/enabled=.no. name=/enabled='yes' name=/");
        assert_named(lab, "secure-boot", "turns Secure Boot off").says("Access Denied");

        // A kernel without its initrd finds no root.
        lab.sh("xorriso -osirrox on -indev $(find $XDG_CACHE_HOME -name '*.iso') -extract /EFI/Linux/Talos-v1.13.9.efi /tmp/kernel").ok();
        start_edited(
            lab,
            "s|</os>|<kernel>/tmp/kernel</kernel><cmdline>console=ttyS0 cryptomgr.notests</cmdline>&|",
        );
        assert_named(lab, "kernel-panic", "kernel_args").says("Unable to mount root fs");

        start_edited(lab, "/<interface/,/<\\/interface>/d");
        assert_named(lab, "no-network", "`just up` connects it").says("no network card");
    });
}

#[test]
fn booted_guest_on_a_full_drive_and_then_on_the_iso_again_is_named() {
    booted_lab(|lab| {
        let drive = lab.drive("/mnt/data", "400m");
        lab.config("[host]\narch = 'arm64'\ndata_root = '/mnt/data'\n[workers]\ncount = 0");
        lab.up_without_talos();
        drive.leave_free(512);
        lab.sh("milner-state spec | milner-talos secrets | milner-talos apply")
            .ok();
        assert_named(lab, "vm-disk-full", "free some space under /mnt/data");

        drive.resize("400m");
        lab.sh("milner-state spec | milner-vm apply").ok();
        eventually("the install goes on and ends", || {
            lab.node(CP)["installs"] == 1
        });
        start_edited(lab, "s/order=.1./order='3'/");
        assert_named(lab, "booted-the-iso", "`just up` puts the disk first")
            .says("already installed to disk");
    });
}
