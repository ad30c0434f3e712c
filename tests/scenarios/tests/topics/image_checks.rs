//! What milner-image refuses to call a verified ISO, downloaded or local.

use milner_scenarios::{Desk, json};

#[test]
fn a_bad_download_is_one_error_and_is_not_kept() {
    let desk = Desk::http();
    for (faults, code) in [
        (json!({"damage": "truncated"}), "iso-truncated"),
        (json!({"damage": "short"}), "iso-truncated"),
        (json!({"damage": "corrupt"}), "iso-corrupt"),
        (json!({"damage": "wrong-arch"}), "iso-wrong-arch"),
        (json!({"damage": "wrong-version"}), "iso-wrong-version"),
        (
            json!({"damage": "flipped", "sha256": "right"}),
            "iso-checksum",
        ),
        (json!({"sha256": "wrong"}), "iso-checksum"),
    ] {
        desk.factory.faults(faults);
        desk.image("fetch --timeout 3s")
            .error(1, code)
            .never_says("Signature");
        assert_eq!(desk.cached_isos(), [""; 0]);
    }
}

#[test]
fn a_checksum_that_cannot_be_had_costs_only_its_check() {
    for fault in ["failing", "garbled"] {
        let desk = Desk::http();
        desk.factory.faults(json!({"sha256": fault}));
        desk.image("fetch --timeout 1s")
            .ok()
            .says("warning: no published checksum is checked")
            .never_says("published-sha256");
        desk.image("verify").ok();
    }
}

#[test]
fn a_published_hash_and_a_pin_are_checked_and_listed() {
    let desk = Desk::http();
    desk.factory.faults(json!({"sha256": "right"}));
    let pin = desk
        .image("fetch")
        .ok()
        .says("published-sha256")
        .text_at("/image/resolved/sha256");
    desk.config(&format!("[image]\nsha256 = '{pin}'"));
    assert_eq!(
        desk.image("fetch").ok().at("/image/resolved/checks"),
        json!([
            "length",
            "iso9660",
            "version",
            "arch",
            "recorded-sha256",
            "published-sha256",
            "pinned-sha256"
        ])
    );

    desk.edit(&pin, &"0".repeat(64));
    desk.image("verify").error(4, "iso-pin").says(&pin);
    desk.image("fetch").error(1, "iso-pin").says(&pin);
    desk.config("");
    desk.image("verify").ok();
}

#[test]
fn a_local_iso_gets_the_same_checks_and_no_request() {
    let desk = Desk::http();
    let path = desk
        .image("fetch --set host.arch=arm64")
        .ok()
        .text_at("/image/resolved/path");
    desk.sh(&format!(
        "mv {path} good.iso && rm -r cache && head -c 200000 good.iso > short.iso && : > empty.iso"
    ))
    .ok();
    desk.sh("cp good.iso tree.iso && dd if=/dev/zero of=tree.iso bs=2048 seek=21 count=1 conv=notrunc && mkfifo fifo")
        .ok();
    desk.config("[host]\narch = 'arm64'\n[image]\niso = 'good.iso'");
    let requests = desk.factory.requests();
    let good = desk.image("fetch").ok();
    assert_eq!(
        good.at("/image/resolved/path"),
        json!(desk.path("good.iso"))
    );
    assert_eq!(
        (good.at("/image/resolved/checks"), good.at("/changes")),
        (json!(["iso9660", "version", "arch"]), json!([]))
    );
    for (setting, code) in [
        ("image.iso=short.iso", "iso-truncated"),
        ("image.iso=empty.iso", "iso-corrupt"),
        ("image.iso=tree.iso", "iso-corrupt"),
        ("image.iso=fifo", "iso-corrupt"),
        ("image.iso=.", "iso-corrupt"),
        ("image.iso=absent.iso", "iso-unreadable"),
        ("host.arch=amd64", "iso-wrong-arch"),
        ("cluster.talos_version=v1.13.8", "iso-wrong-version"),
        (&format!("image.sha256={}", "a".repeat(64)), "iso-pin"),
    ] {
        desk.image(&format!("fetch --set {setting}")).error(2, code);
        desk.image(&format!("verify --set {setting}"))
            .error(4, code);
    }
    assert_eq!(desk.factory.requests(), requests);
}

/// The stand-in's ISO and the product's reader could share a mistake; xorriso shares none.
#[test]
fn an_iso_made_by_xorriso_with_the_options_of_talos_is_read() {
    let desk = Desk::http();
    desk.config("[cluster]\ntalos_version = 'v1.14.0-rc.1'\n[host]\narch = 'arm64'\n[image]\niso = 'talos.iso'");
    let make = "xorrisofs -e --interval:appended_partition_2:all:: -append_partition 2 0xef esp.img \
        -partition_cyl_align all -partition_offset 16 -iso_mbr_part_type 0x83 -no-emul-boot -iso-level 3 \
        -volid TALOS_V1_14_0_RC_1 -o talos.iso tree";
    // Enough neighbours to push the loader into the directory's second sector.
    desk.sh("truncate -s 4M esp.img && mkdir -p tree/EFI/BOOT && touch tree/EFI/BOOT/A{1..60}.EFI")
        .ok();
    desk.sh(make).ok();
    let unknown = desk.image("fetch").ok().says("architecture is not checked");
    assert_eq!(
        unknown.at("/image/resolved/checks"),
        json!(["iso9660", "version"])
    );

    desk.sh(&format!("echo MZ > tree/EFI/BOOT/BOOTAA64.EFI && {make}"))
        .ok();
    assert_eq!(
        desk.image("fetch").ok().at("/image/resolved/checks"),
        json!(["iso9660", "version", "arch"])
    );
    desk.image("fetch --set host.arch=amd64")
        .error(2, "iso-wrong-arch");
    desk.sh("truncate -s -2M talos.iso").ok();
    desk.image("fetch").error(2, "iso-truncated");
}
