//! Memory and vCPUs.

use milner_scenarios::{Lab, big_lab, lab};

use super::changing::*;

/// The running VM and its Kubernetes Node both have this size.
#[track_caller]
fn assert_size(lab: &Lab, node: &str, gib: u64, vcpus: u32) {
    let kib = gib << 20;
    lab.virsh(&format!("dumpxml {node}"))
        .says(&format!(">{kib}</memory>"))
        .says(&format!(">{vcpus}</vcpu>"));
    let cpu = lab.kubectl(&format!(
        "get node {node} -o jsonpath={{.status.capacity.cpu}}"
    ));
    assert_eq!(cpu.ok().text(), vcpus.to_string());
}

#[test]
fn slow_workers_shrink_one_at_a_time_before_another_is_added() {
    lab(|lab| {
        start(lab, "[workers]\ncount = 2");
        let control_plane = boots(lab, &[CP1]);
        lab.config("[workers]\ncount = 3\nmemory = '2GiB'\nvcpus = 1");
        lab.just("plan").ok().never_says("downtime");
        roll(lab, &[W1, W2], |_| {
            assert_eq!(lab.virsh("list --name").lines(), [CP1, W1, W2])
        });
        settled(lab, &[CP1, W1, W2, W3]);
        for worker in [W1, W2, W3] {
            assert_size(lab, worker, 2, 1);
        }

        // The host has room for the one that grows only once the other has shrunk.
        lab.edit(
            "vcpus = 1",
            "vcpus = 1\n[nodes.worker-1]\nmemory = '3GiB'\n[nodes.worker-2]\nmemory = '1GiB'",
        );
        let (mut order, third) = (Vec::new(), boots(lab, &[W3]));
        roll(lab, &[W1, W2], |node| order.push(node.to_owned()));
        assert_eq!(order, [W2, W1]);
        settled(lab, &[CP1, W1, W2, W3]);
        assert_size(lab, W1, 3, 1);
        assert_size(lab, W2, 1, 1);
        assert_eq!(
            (boots(lab, &[CP1]), boots(lab, &[W3])),
            (control_plane, third)
        );
    });
}

#[test]
fn long_pods_with_nowhere_to_go_are_shut_down_with_their_node_as_announced() {
    lab(|lab| {
        start(lab, "");
        lab.run_pods(&[W1]);
        // A drain would never get past this.
        lab.forbid_eviction(W1);
        lab.config("[cluster]\ndrain_timeout = '2s'\n[control_plane]\nmemory = '3GiB'\n[workers]\nvcpus = 3");
        let plan = lab.just("plan").ok();
        for node in [CP1, W1] {
            assert!(
                plan.stdout
                    .lines()
                    .any(|line| line.contains(node) && line.contains("downtime")),
                "{plan}"
            );
        }
        converge(lab, RESTART, &[CP1, W1]);
        assert_size(lab, CP1, 3, 2);
        assert_size(lab, W1, 4, 3);
        assert_eq!(lab.nodes_with_pods(), [W1]);
        for node in [CP1, W1].map(|node| lab.node(node)) {
            assert_eq!(
                [&node["boots"], &node["installs"], &node["unclean_stops"]],
                [3, 1, 0],
                "{node}"
            );
        }
    });
}

#[test]
fn long_control_planes_restart_one_at_a_time_and_not_while_one_is_down() {
    big_lab(|lab| {
        start(
            lab,
            "[control_plane]\ncount = 3\nmemory = '2GiB'\n[workers]\ncount = 0",
        );
        lab.edit("2GiB", "3GiB");
        lab.just("plan").ok().never_says("downtime");
        roll(lab, &[CP1, CP2, CP3], |_| {
            assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2, CP3])
        });
        settled(lab, &[CP1, CP2, CP3]);
        for node in [CP1, CP2, CP3] {
            assert_size(lab, node, 3, 2);
        }

        hang(lab, CP3);
        until_kubernetes_answers(lab);
        let running = boots(lab, &[CP1, CP2]);
        lab.edit("count = 0", "count = 0\n[nodes.cp-1]\nvcpus = 3");
        lab.just(&format!("MILNER_TIMEOUT=15s {RESTART}"))
            .exits(1)
            .says(CP3);
        assert_eq!(boots(lab, &[CP1, CP2]), running);
        lab.assert_keepsake();
    });
}
