//! A full disk, a restart of libvirtd and a second run, each in the middle of `just up`.

use milner_scenarios::{Lab, Tap, lab};

const CP: &str = "milner-cp-1";

fn configure(lab: &Lab, tap: &Tap, root: &str) {
    lab.sh(&format!("mkdir -p {root}")).ok();
    lab.config(&format!(
        "[host]\nuri = '{}'\ndata_root = '{root}'\n[workers]\ncount = 0\n\
         [control_plane]\nvolumes = {{ data = '1GiB' }}",
        tap.uri
    ));
}

#[track_caller]
fn assert_one_cluster(lab: &Lab) {
    lab.assert_ready(&[CP]);
    assert_eq!(lab.etcd_members("10.5.0.2"), [CP]);
    assert!(
        lab.node(CP)["installs"] == 1 && lab.node(CP)["bootstraps"] == 1,
        "{}",
        lab.node(CP)
    );
}

#[test]
fn a_drive_that_fills_up_during_the_upload_leaves_no_half_iso_in_use() {
    lab(|lab| {
        let (tap, drive) = (lab.tap(), lab.drive("/mnt/data", "64m"));
        configure(lab, &tap, "/mnt/data");
        tap.hold("start a pool", 2);
        let mut up = lab.spawn_just("up");
        assert!(tap.until_held(&mut up));
        drive.leave_free(64);
        tap.release();
        up.wait().exits(1).says("/mnt/data").says("No space left");
        assert_eq!(lab.virsh("list --name").text(), "");

        drive.resize("64m");
        lab.up_with("");
        assert_one_cluster(lab);
        lab.root(&format!(
            "cmp $(find $XDG_CACHE_HOME -name '*.iso') {}",
            lab.attached_files(CP)[2]
        ))
        .ok();
    });
}

#[test]
fn long_libvirtd_restarts_while_the_cluster_is_built_and_while_it_moves() {
    lab(|lab| {
        let tap = lab.tap();
        configure(lab, &tap, "/mnt/old");
        // The run may carry on or give up; if it gives up, it says why, and the next one finishes.
        let restart_at = |call: &str, nth: usize| {
            tap.hold(call, nth);
            let mut up = lab.spawn_just("MILNER_YES=1 up");
            assert!(tap.until_held(&mut up), "{}", up.stderr());
            lab.sh("lab-host restart-libvirtd").ok();
            tap.release();
            let up = up.wait();
            if !up.succeeded() {
                up.exits(1)
                    .says_once("error:  ")
                    .says("libvirt")
                    .never_says("panicked");
            }
        };
        restart_at("upload to a volume", 1);
        restart_at("define a domain", 1);

        // Talos needs nothing of libvirt, so a restart during the install must not even fail the run.
        lab.faults(CP, &["slow-install"]);
        let mut up = lab.spawn_just("up");
        lab.until_stage(CP, "installing", &mut up);
        lab.sh("lab-host restart-libvirtd").ok();
        lab.faults(CP, &[]);
        up.wait().ok();
        lab.kubectl("create configmap kept").ok();
        lab.write_bytes(CP, "data", 7);

        configure(lab, &tap, "/mnt/new");
        restart_at("upload to a volume", 2);
        restart_at("delete a volume", 2);
        lab.up_with("MILNER_YES=1");
        assert_one_cluster(lab);
        lab.kubectl("get configmap kept").ok();
        lab.assert_bytes(&lab.image_of(CP, "data"), 7);
        assert_eq!(lab.files_under("/mnt/old"), [""; 0]);
    });
}

#[test]
fn two_runs_at_once_take_turns() {
    lab(|lab| {
        let tap = lab.tap();
        configure(lab, &tap, "/mnt/data");
        tap.hold("create a volume", 1);
        let mut first = lab.spawn_just("up");
        assert!(tap.until_held(&mut first));
        tap.take_calls();
        let mut second = lab.spawn_just("up");
        second.until_it_says("waiting for another run");
        assert_eq!(tap.take_calls(), [""; 0]);
        tap.release();
        first.wait().ok();
        second.wait().ok().says("No changes");
        assert_one_cluster(lab);
    });
}

#[test]
fn a_listing_of_interfaces_that_one_of_them_has_interrupted_is_made_again() {
    lab(|lab| {
        lab.config("");
        lab.sh("mkdir bin").ok();
        let warning =
            "mkdir warned 2>/dev/null && echo 'Dump was interrupted and may be inconsistent.' >&2";
        lab.write(
            "bin/ip",
            format!("#!/bin/sh\n{warning}\nPATH=${{PATH#*:}} exec ip \"$@\""),
        );
        lab.sh("chmod +x bin/ip && PATH=$PWD/bin:$PATH milner-state plan && test -d warned")
            .ok();
    });
}
