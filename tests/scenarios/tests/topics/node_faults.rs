//! Nodes that misbehave: `just up` says where it is stuck, and the next one finishes the job.

use milner_scenarios::{Lab, eventually, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";

/// `just up` fails with an error that names the control plane and `layer`. On a busy machine the short time limit
/// can run out at an earlier layer, and the next run carries on from there.
#[track_caller]
fn assert_stuck_at(lab: &Lab, layer: &str) {
    let mut errors = (0..15).map(|_| {
        let failed = lab
            .just("MILNER_TIMEOUT=3s up")
            .exits(1)
            .says_once("error:  ");
        failed
            .stderr
            .split("error:  ")
            .nth(1)
            .unwrap()
            .split("hint:")
            .next()
            .unwrap()
            .to_owned()
    });
    assert!(
        errors.any(|error| error.contains(CP) && error.contains(layer)),
        "no error named {layer:?}"
    );
}

#[test]
fn a_slow_install_and_dropped_connections_are_waited_out() {
    lab(|lab| {
        lab.config("[cluster]\ntalos_version = 'v1.12.11'");
        lab.faults(CP, &["slow-install", "drop-connections"]);
        let mut up = lab.spawn_just("up");
        lab.until_stage(CP, "maintenance", &mut up);
        up.until_it_says("waiting for milner-cp-1: Talos does not answer");
        lab.faults(CP, &["slow-install"]);
        lab.until_stage(CP, "installing", &mut up);
        lab.faults(CP, &[]);
        up.wait().ok();
        lab.assert_ready(&[CP, WORKER]);
        assert_eq!(
            (&lab.node(CP)["installs"], &lab.node(CP)["bootstraps"]),
            (&1.into(), &1.into())
        );
    });
}

#[test]
fn slow_each_fault_on_the_way_up_is_named_and_the_next_up_carries_on() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        for (fault, text) in [
            ("fail-install", "install"),
            ("slow-install", "installing"),
            ("no-time-sync", "sync"),
        ] {
            lab.faults(CP, &[fault]);
            assert_stuck_at(lab, text);
        }
        assert_ne!(lab.node(CP)["failed_installs"], 0);
        lab.faults(CP, &[]);
        lab.just("up").ok();
        lab.assert_ready(&[CP]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP]);
        lab.kubectl("get nodes -o jsonpath='{..taints}'")
            .ok()
            .never_says("control-plane");

        let (host, node) = (lab.snapshot(), lab.node(CP));
        for (fault, text) in [("foreign-ca", "another"), ("drop-connections", "50000")] {
            lab.faults(CP, &[fault]);
            assert_stuck_at(lab, text);
            lab.assert_unchanged(&host);
        }
        lab.faults(CP, &[]);
        lab.just("up").ok();
        assert_eq!(lab.node(CP), node);
    });
}

#[test]
fn slow_up_waits_for_the_scheduler_and_a_busy_node_is_neither_dead_nor_hurried() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        lab.faults(CP, &["stall-scheduler"]);
        let mut up = lab.spawn_just("up");
        up.until_it_says("the control plane's pods are not ready");
        lab.assert_ready(&[CP]);
        lab.just("health")
            .exits(4)
            .says("talos-not-ready")
            .says("kube-scheduler-milner-cp-1 not ready");
        assert!(!up.is_done());
        lab.faults(CP, &[]);
        up.wait().ok();

        lab.faults(CP, &["slow-api"]);
        lab.just("health").ok();

        // A look takes 13.5 s and asks for the version twice, so without a rest a second one would begin in this time.
        let asked = || {
            lab.sh(&format!(
                "grep -c 'slow call.*/Version' $LAB_DIR/log/nodes/{CP}.talos.log"
            ))
            .ok()
            .json()
        };
        assert_eq!(asked(), 2);
        lab.faults(CP, &["slow-api", "stall-scheduler"]);
        lab.sh("milner-state spec | timeout 20 milner-talos wait")
            .exits(124);
        assert_eq!(asked(), 4);
    });
}

#[test]
fn slow_a_pull_that_failed_at_first_is_no_finding_and_a_half_written_disk_is_rebuilt() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        lab.faults(CP, &["slow-install", "fail-format"]);
        let mut up = lab.spawn_just("up");
        lab.until_stage(CP, "installing", &mut up);
        eventually("the installer runs", || {
            lab.just("logs cp-1")
                .stdout
                .contains("running Talos installer")
        });
        lab.just("logs cp-1").ok().says("network is unreachable");
        lab.sh("milner-state doctor")
            .says("Talos is installing")
            .never_says("image-pull");

        lab.faults(CP, &["fail-format"]);
        eventually("the ISO has halted", || lab.node(CP)["stage"] == "stuck");
        up.kill();
        lab.faults(CP, &[]);
        lab.just("MILNER_YES=1 rebuild cp-1").ok();
        lab.assert_ready(&[CP]);
    });
}
