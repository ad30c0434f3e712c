//! A live change for which Talos restarts the API server or the kubelet goes to one node at a time.

use milner_scenarios::{Lab, Value, big_lab, lab};

use super::changing::*;

fn applies<const N: usize>(lab: &Lab, nodes: [&str; N]) -> [Value; N] {
    nodes.map(|node| lab.node(node)["applies"].clone())
}

#[test]
fn long_a_flag_that_the_api_server_refuses_breaks_one_control_plane_however_often_it_is_run() {
    big_lab(|lab| {
        let nodes = [CP1, CP2, CP3];
        let with_flag = |flag: &str| {
            lab.config(&format!(
                "workers.count = 0\n[control_plane]\ncount = 3\npatches = [{{ cluster.apiServer.extraArgs.{flag} }}]"
            ));
        };
        start(lab, "workers.count = 0\ncontrol_plane.count = 3");
        with_flag("no-such-flag = 'true'");
        for obstacle in ["the API server is not ready", "its turn comes once"] {
            let mut up = lab.spawn_just("up");
            up.until_it_says(obstacle);
            up.kill();
            assert_eq!(
                applies(lab, nodes)
                    .iter()
                    .filter(|count| **count == 1)
                    .count(),
                2
            );
        }

        with_flag("api-audiences = 'rolled'");
        let run = converge(lab, "up", &nodes).stderr;
        let is_event = |line: &&str| {
            line.starts_with("update machine-config") && line.contains("api-audiences")
        };
        let events = run
            .lines()
            .filter(|line| is_event(line) || line.ends_with("has taken effect"));
        let events: Vec<bool> = events.map(|line| is_event(&line)).collect();
        assert_eq!(events, [true, false].repeat(3), "{run}");
        lab.just("health").ok();
    });
}

#[test]
fn slow_a_change_that_talos_accepts_and_cannot_use_is_taken_back() {
    lab(|lab| {
        start(lab, "workers.count = 0");
        lab.config("workers.count = 0\ncluster.patches = [{ cluster.apiServer.extraArgs.etcd-servers = 'other' }]");
        lab.just("up")
            .exits(1)
            .says("has its old config back")
            .says("is not allowed");
        lab.config("workers.count = 0");
        settled(lab, &[CP1]);
    });
}

#[test]
fn slow_a_kubelet_that_does_not_come_back_stops_the_change() {
    lab(|lab| {
        start(lab, "workers.count = 2");
        lab.config("[workers]\ncount = 2\npatches = [{ machine.kubelet.extraArgs.v = '2' }]");
        [W1, W2]
            .iter()
            .for_each(|node| lab.faults(node, &["stall-components"]));
        lab.just("MILNER_TIMEOUT=10s up")
            .exits(1)
            .says("did not come back")
            .says("its kubelet is not running");
        assert_eq!(
            applies(lab, [W1, W2])
                .iter()
                .filter(|count| **count == 1)
                .count(),
            1
        );

        [W1, W2].iter().for_each(|node| lab.faults(node, &[]));
        converge(lab, "up", &[CP1, W1, W2]);
        assert_eq!(applies(lab, [W1, W2]), [2; 2]);
    });
}
