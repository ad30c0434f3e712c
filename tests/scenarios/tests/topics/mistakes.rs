//! What people type by mistake does what they meant, or fails and says how.

use milner_scenarios::{Desk, lab};

use super::changing::*;

#[test]
fn a_data_root_that_does_not_exist_is_never_made_and_the_plan_names_the_file_system() {
    lab(|lab| {
        lab.config("workers.count = 0");
        lab.up_without_talos();
        lab.config("workers.count = 0\nhost.data_root = '/mnt/t9/milner'");
        refused(lab, DESTROY, 1).says("/mnt/t9/milner, which does not exist");
        lab.sh("milner-vm --config milner.toml prepare")
            .error(1, "drive-missing");
        lab.just("doctor").exits(4).says("drive-missing");
        assert!(!lab.path("/mnt/t9").exists());

        lab.drive("/mnt/t9", "64m");
        lab.root("mkdir /mnt/t9/milner").ok();
        lab.sh("milner-talos --config milner.toml secrets").ok();
        lab.just("plan")
            .ok()
            .says("disks land on the file system at /mnt/t9 (tmpfs, 64.0 MiB free of 64.0 MiB)");
    });
}

#[test]
fn more_memory_than_the_host_has_takes_a_setting() {
    lab(|lab| {
        lab.config("[workers]\ncount = 2\nmemory = '20GiB'");
        refused(lab, "up", 1)
            .says("42.0 GiB of memory in all, and the host has 24.0 GiB")
            .says("overcommit = true");
        lab.just("plan --set host.overcommit=true")
            .ok()
            .says("42.0 GiB of memory in all");
    });
}

#[test]
fn down_removes_the_cluster_of_the_folder_and_never_passes_for_the_removal_of_a_node() {
    lab(|lab| {
        lab.up_without_talos();
        for node in ["worker-1", W1] {
            refused(lab, &format!("MILNER_YES=1 down {node}"), 2)
                .says("`absent = true` under [nodes.worker-1]");
        }
        lab.sh("milner-talos --config milner.toml secrets").ok();
        lab.sh("mkdir other empty && echo 'cluster.name = \"other\"' >other/milner.toml")
            .ok();
        let after_env = |rest: &str| {
            let start = r#"unset MILNER_CONFIG; export JUST_JUSTFILE=$CHECKOUT/Justfile; eval "$(just env)""#;
            lab.sh(&format!("{start} && {rest}")).ok()
        };
        after_env("cd other && MILNER_YES=1 just down && milner-state spec --table")
            .says("The cluster other ");
        assert_eq!(lab.domains(), [CP1, W1]);
        after_env("cd empty && milner-state spec --table && MILNER_YES=1 just down")
            .says("The cluster milner ");
        lab.assert_host_is_empty();
    });
}

#[test]
fn yes_allows_a_destroy_only_to_a_verb_that_is_named_for_one() {
    lab(|lab| {
        lab.config("workers.count = 0\ncontrol_plane.volumes.data = '1GiB'");
        lab.up_without_talos();
        power_off(lab, CP1);
        lab.root(&format!("rm {}", lab.image_of(CP1, "data"))).ok();
        for verb in ["apply", "restart"] {
            let refusal = lab
                .sh(&format!("milner-vm --config milner.toml {verb} --yes"))
                .error(3, "needs-consent");
            refusal.says("MILNER_ALLOW=destroy");
        }
        lab.sh("MILNER_ALLOW=destroy milner-vm --config milner.toml apply --yes")
            .ok();
        lab.sh("milner-vm --config milner.toml wipe --yes").ok();
        assert_eq!(lab.domains(), [""; 0]);
    });
}

#[test]
fn the_lock_is_one_for_every_uri_and_its_wait_ends_and_names_the_holder() {
    lab(|lab| {
        let mut holder =
            lab.spawn(r#"exec 9<"$(milner-state lock | jq -r .path)" && flock 9 && echo held && exec sleep 99"#);
        holder.until_it_says("held");
        let other_uri = "--set host.uri=qemu+unix:///system";
        lab.just(&format!("MILNER_TIMEOUT=1s up {other_uri}"))
            .exits(1)
            .says("gave up after 1s")
            .says("(sleep 99)");
        lab.sh("milner-net --config milner.toml apply --timeout 1s")
            .error(1, "locked")
            .says("(sleep 99)");
        holder.kill();
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_config_that_cannot_mean_what_it_says_is_refused() {
    let desk = Desk::http();
    desk.config("host.uri = 'qemu+tcp://mini/system'");
    desk.sh("milner-state spec")
        .any_error(2)
        .says("but not by plain SSH");
    desk.sh("cp $CHECKOUT/examples/asahi-mac-mini.toml milner.toml")
        .ok();
    desk.sh("milner-state spec --set workers.count=0")
        .any_error(2)
        .says("absent = true");
}

#[test]
fn a_teardown_keeps_the_uri_of_a_broken_config_or_asks_for_it() {
    let desk = Desk::http();
    desk.config("[host]\nuri = 'qemu+unix:///system?socket=/run/other'\n[workers\ncount = ");
    let uri = desk
        .sh("milner-state spec --teardown lab")
        .ok()
        .text_at("/host/uri");
    assert_eq!(uri, "qemu+unix:///system?socket=/run/other");
    desk.config("[host\nuri = qemu+unix:///system");
    desk.sh("milner-state spec --teardown lab")
        .any_error(2)
        .says("--set host.uri=");
}

#[test]
fn a_secrets_folder_that_exists_keeps_its_mode() {
    let desk = Desk::http();
    desk.config("cluster.secrets_dir = '.'");
    let modes =
        desk.sh("chmod 755 . && milner-talos --config milner.toml secrets >/dev/null && stat -c %a . secrets.yaml");
    assert_eq!(modes.ok().text(), "755\n600");
}
