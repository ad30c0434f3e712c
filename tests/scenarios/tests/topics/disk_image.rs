//! `boot = "disk"`: the checked disk image, the overlays on it, and how long it stays.

use milner_scenarios::{Desk, Lab, booted_lab, eventually, json, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const YES: &str = "MILNER_YES=1";
const DISK: &str = "[image]\nboot = 'disk'\n";
const POOL: &str = "/var/lib/libvirt/images/talos-kvm";

/// The paths of the ISOs and base images under a folder.
fn images(lab: &Lab, folder: &str) -> Vec<String> {
    lab.files_under(folder)
        .into_iter()
        .filter(|file| file.contains("/milner-talos-"))
        .collect()
}

/// The file that qemu-img finds under a node's system disk.
#[track_caller]
fn base_of(lab: &Lab, node: &str) -> String {
    let disk = lab.image_of(node, "disk");
    lab.root(&format!(
        "qemu-img info -U --backing-chain --output=json {disk}"
    ))
    .ok()
    .text_at("/1/filename")
}

fn in_maintenance(lab: &Lab, node: &str) {
    eventually("the node is in maintenance mode", || {
        let report = lab.node(node);
        assert_ne!(report["stage"], "stuck", "{report}");
        report["stage"] == "maintenance"
    });
}

#[test]
fn a_disk_image_is_unpacked_sparsely_checked_cached_and_pruned() {
    let desk = Desk::http();
    desk.image("fetch").ok();
    desk.config(DISK);
    desk.image("verify")
        .error(4, "iso-missing")
        .says("no disk image");
    desk.factory.faults(json!({"sha256": "right"}));
    let fetched = desk.image("fetch").ok();
    let [path, hash, id] = ["path", "sha256", "schematic_id"]
        .map(|it| fetched.text_at(&format!("/image/resolved/{it}")));
    assert_eq!(
        fetched.at("/image/resolved/checks"),
        json!(["length", "gpt", "version", "arch", "published-sha256"])
    );
    let version = fetched.text_at("/image/resolved/version");
    let served = format!("curl -fsSL $MILNER_FACTORY_URL/image/{id}/{version}/metal-amd64.raw.zst");
    desk.sh(&format!(
        "{served} | zstd -dc | cmp - {path} && sha256sum {path}"
    ))
    .ok()
    .says(&hash);
    desk.sh(&format!("(( $(du -k {path} | cut -f1) < 1024 ))"))
        .ok();

    let requests = desk.factory.requests();
    desk.image(&format!("fetch --set image.sha256={hash}"))
        .ok()
        .says("recorded-sha256")
        .says("pinned-sha256");
    desk.image(&format!("verify --set image.sha256={}", "a".repeat(64)))
        .error(4, "iso-pin");
    desk.image("verify --set image.boot=iso").ok();
    desk.image("fetch --set image.iso=milner.toml")
        .any_error(2)
        .says("image.boot");
    desk.image("fetch --set image.boot=raw")
        .any_error(2)
        .says("disk");
    assert_eq!(desk.factory.requests(), requests);

    for (damage, code, why) in [
        (
            "printf x | dd bs=1 seek=30M conv=notrunc of=",
            "iso-corrupt",
            "when it was downloaded",
        ),
        (
            "/usr/sbin/sfdisk -q --delete ",
            "iso-corrupt",
            "no partition named META",
        ),
        ("truncate -s 20M ", "iso-truncated", "truncated"),
        ("head -c 1M /dev/zero >", "iso-corrupt", "no GPT"),
    ] {
        desk.sh(&format!("{damage}{path}")).ok();
        desk.image("verify").error(4, code).says(why);
    }
    desk.image("fetch").ok().says("replaces the cached one");
    desk.image("prune").ok();
    assert_eq!(desk.cached_isos(), ["metal-amd64.raw"]);
    desk.image("prune --all").ok();
    assert_eq!(desk.cached_isos(), [""; 0]);
}

#[test]
fn a_bad_disk_image_is_one_error_and_is_not_kept() {
    let desk = Desk::http();
    desk.config(DISK);
    for (faults, code) in [
        (json!({"damage": "short"}), "iso-truncated"),
        (json!({"damage": "corrupt"}), "iso-corrupt"),
        (json!({"damage": "wrong-arch"}), "iso-wrong-arch"),
        (json!({"damage": "wrong-version"}), "iso-wrong-version"),
        (json!({"sha256": "wrong"}), "iso-checksum"),
    ] {
        desk.factory.faults(faults);
        desk.image("fetch")
            .error(1, code)
            .says("the disk image from");
        assert_eq!(desk.cached_isos(), [""; 0]);
    }
    desk.factory
        .faults(json!({"damage": "truncated", "times": 1}));
    desk.image("fetch").ok().says("trying the Factory again");
}

#[test]
fn slow_a_disk_image_of_300_mb_takes_no_tool_50_mib() {
    lab(|lab| {
        lab.config(&format!("{DISK}[workers]\ncount = 0"));
        lab.factory.faults(json!({"filling": 300}));
        let measured =
            |tool: &str, verb: &str| format!("/usr/bin/time -f %M -o {tool} {tool} {verb}");
        let (fetch, upload) = (
            measured("milner-image", "fetch"),
            measured("milner-vm", "prepare"),
        );
        let path = lab
            .sh(&format!("milner-state spec | {fetch} | {upload}"))
            .ok()
            .text_at("/image/resolved/path");
        for tool in ["milner-image", "milner-vm"] {
            let kibibytes: u64 = lab.read(tool).trim().parse().unwrap();
            assert!(kibibytes < 50 << 10, "{tool} took {kibibytes} KiB");
        }
        let base = &images(lab, POOL)[0];
        lab.root(&format!("cmp {path} {base}")).ok();
        let (size, space) = lab.image_sizes(base);
        assert!(
            space >= 300 << 20 && space + (30 << 20) < size,
            "{space} of {size}"
        );
    });
}

#[test]
fn slow_overlays_need_no_install_and_keep_their_base_through_an_upgrade() {
    lab(|lab| {
        let cluster =
            "[cluster]\ntalos_version = 'v1.13.8'\n[host]\narch = 'arm64'\n[workers]\ncount = 0";
        lab.config(&format!("{DISK}extensions = ['iscsi-tools']\n{cluster}"));
        lab.up_with("");
        let node = lab.node(CP);
        assert!(
            node["boots"] == 1 && node["installs"] == 0 && node["applies"] == 1,
            "{node}"
        );
        let old = base_of(lab, CP);
        assert_eq!(
            (images(lab, POOL), lab.factory.downloads()),
            (vec![old.clone()], 1)
        );

        lab.edit("v1.13.8", "v1.13.9");
        lab.edit("count = 0", "count = 1");
        lab.up_with(YES);
        lab.assert_ready(&[CP, WORKER]);
        let new = base_of(lab, WORKER);
        assert!(
            new.contains("v1.13.9-arm64") && base_of(lab, CP) == old,
            "{new}"
        );
        assert_eq!(images(lab, POOL), [old, new]);
        for (name, upgrades) in [(CP, 1), (WORKER, 0)] {
            let node = lab.node(name);
            assert!(
                node["version"] == "v1.13.9"
                    && node["installs"] == 0
                    && node["upgrades"] == upgrades,
                "{node}"
            );
        }
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn slow_a_base_stays_for_as_long_as_an_overlay_needs_it() {
    lab(|lab| {
        let tidy = || {
            lab.sh("milner-state spec | milner-image fetch | milner-vm tidy")
                .ok()
        };
        lab.config(&format!(
            "{DISK}[cluster]\ntalos_version = 'v1.13.8'\n[control_plane]\ndisk = '5GiB'"
        ));
        lab.just("up")
            .exits(2)
            .says("the disk of milner-cp-1 is 5GiB")
            .says("7GiB or more");
        lab.assert_host_is_empty();
        lab.edit("5GiB", "7GiB");
        lab.up_without_talos();
        in_maintenance(lab, CP);
        let old = base_of(lab, CP);
        assert_eq!(
            (base_of(lab, WORKER), images(lab, POOL)),
            (old.clone(), vec![old.clone()])
        );
        assert!(lab.image_sizes(&lab.image_of(CP, "disk")).1 < 1 << 20);

        // With no VM and no record, only the overlays tell.
        lab.sh("lab-host wipe-libvirt").ok();
        lab.edit("v1.13.8", "v1.13.9");
        tidy();
        assert_eq!(images(lab, POOL).len(), 2);
        lab.virsh("net-dumpxml milner-milner-record")
            .says(r#""bases":{"milner-cp-1-disk.qcow2":"milner-talos-v1.13.8"#);

        // A base that is gone comes back if the same bytes can be had, and otherwise never.
        lab.edit("v1.13.9", "v1.13.8");
        lab.root(&format!("rm {old}")).ok();
        tidy();
        assert_eq!(images(lab, POOL), [old.as_str()]);
        lab.root(&format!("mv {old} saved")).ok();
        lab.factory.faults(json!({"damage": "flipped"}));
        lab.sh(
            "milner-state spec | milner-image prune --all | milner-image fetch | milner-net apply | milner-vm apply",
        )
        .error(3, "needs-rebuild")
        .says("the base image under its system disk is gone");
        assert!(!images(lab, POOL).contains(&old) && lab.domains().is_empty());
        lab.root(&format!(
            "mv saved {old} && cp {POOL}/{CP}-disk.qcow2 {POOL}/mine.qcow2"
        ))
        .ok();

        lab.edit("v1.13.8", "v1.13.9");
        lab.sh("milner-state spec | milner-vm wipe --yes").ok();
        tidy();
        assert!(
            images(lab, POOL).contains(&old),
            "someone's copy of a disk needs it"
        );
        lab.root(&format!("rm {POOL}/mine.qcow2")).ok();
        tidy();
        assert!(matches!(&images(lab, POOL)[..], [only] if only.contains("v1.13.9")));
    });
}

#[test]
fn long_another_boot_changes_no_node_and_bases_follow_a_killed_move() {
    lab(|lab| {
        let tap = lab.tap();
        lab.sh("mkdir /mnt/a /mnt/b").ok();
        lab.config(&format!(
            "[image]\nboot = 'iso'\n[host]\nuri = '{}'\ndata_root = '/mnt/a'\n[workers]\ncount = 0",
            tap.uri
        ));
        lab.up_with("");
        let as_it_is = |node: &str| {
            (
                lab.domain_id(node),
                lab.attached_files(node),
                lab.node(node)["applies"].clone(),
            )
        };
        let installed = as_it_is(CP);
        lab.edit("'iso'", "'disk'");
        lab.up_with("");
        assert_eq!(as_it_is(CP), installed);
        lab.edit("count = 0", "count = 1");
        lab.up_with("");
        assert!(lab.node(CP)["installs"] == 1 && lab.node(WORKER)["installs"] == 0);
        lab.edit("'disk'", "'iso'");
        lab.just("plan --check").ok();
        lab.edit("'iso'", "'disk'");

        lab.write_bytes(WORKER, "disk", 7);
        let (before, downloads) = (images(lab, "/mnt"), lab.factory.downloads());
        lab.sh("milner-state spec | milner-image prune --all").ok();
        lab.edit("/mnt/a", "/mnt/b");
        // While an image is copied, and then, two images and one node later, while the overlay is.
        for nth in [1, 4] {
            tap.hold("upload to a volume", nth);
            let mut up = lab.spawn_just("MILNER_YES=1 up");
            assert!(tap.until_held(&mut up));
            up.kill();
            tap.release();
            assert_eq!(images(lab, "/mnt/a"), before);
        }
        lab.up_with(YES);
        lab.assert_ready(&[CP, WORKER]);
        let moved: Vec<String> = before
            .iter()
            .map(|file| file.replace("/mnt/a", "/mnt/b"))
            .collect();
        assert!(moved.contains(&base_of(lab, WORKER)));
        assert_eq!(
            (images(lab, "/mnt"), lab.factory.downloads()),
            (moved, downloads)
        );
        assert_eq!(lab.files_under("/mnt/a"), [""; 0]);
        lab.assert_bytes(&lab.image_of(WORKER, "disk"), 7);

        // The ISO goes with the last node that came from it.
        lab.sh("milner-state spec --node cp-1 | milner-vm wipe --yes | milner-vm tidy")
            .ok();
        assert_eq!(images(lab, "/mnt"), [base_of(lab, WORKER)]);
    });
}

/// A config that the node takes is enough, so no Kubernetes is started.
fn boots_from_an_overlay(arch: &str) {
    booted_lab(|lab| {
        lab.config(&format!(
            "{DISK}[host]\narch = '{arch}'\n[workers]\ncount = 0"
        ));
        let pipe = "milner-state spec | milner-image fetch | milner-net apply | milner-vm apply | milner-talos apply";
        let checks = lab.sh(pipe).ok().at("/image/resolved/checks");
        assert_eq!(checks, json!(["length", "gpt", "version", "arch"]));
        let node = lab.node(CP);
        assert!(
            node["stage"] == "booting" && node["boots"] == 1 && node["installs"] == 0,
            "{node}"
        );
        let console = lab
            .root(&format!("strings /var/log/libvirt/qemu/{CP}-console.log"))
            .ok();
        assert_eq!(
            console.stdout.matches("[talos] booted from disk").count(),
            1,
            "{console}"
        );
        assert_eq!(images(lab, POOL), [base_of(lab, CP)]);
    });
}

#[test]
fn booted_amd64_guest_boots_from_an_overlay() {
    boots_from_an_overlay("amd64");
}

#[test]
fn booted_arm64_guest_boots_from_an_overlay() {
    boots_from_an_overlay("arm64");
}
