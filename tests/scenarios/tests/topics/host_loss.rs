//! A host that does not answer is unknown, until it is given up.

use milner_scenarios::{Lab, big_hosts_lab, hosts_lab};

use super::changing::*;
use super::hosts::{WORKER_ON_IDA, converge_on};

/// Without the config, as on a machine that has never had it.
fn clear_from_itself(host: &Lab) {
    host.sh(
        r#"cd && env -u MILNER_CONFIG just -f "$CHECKOUT/Justfile" down milner --yes --no-backup"#,
    )
    .ok();
}

#[test]
fn slow_a_silent_host_keeps_its_nodes_and_the_others_go_on() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        let config =
            format!("workers.count = 1\nnodes.worker-1.volumes.data = '1GiB'\n{WORKER_ON_IDA}");
        start(lab, &config);
        let volume = ida.write_bytes(W1, "data", 7);
        lab.just("backup").ok();
        let before = ida.snapshot();
        let silent = "the host ida does not answer";

        lab.sh("lab-host cut ida").ok();
        lab.just("status").ok().says(silent);
        lab.just("health").exits(4).says(silent);
        lab.just("doctor").exits(4).says(silent);
        lab.just("backup").exits(1).says("--no-volumes");
        refused(lab, "down --yes", 1).says(silent);
        lab.edit("count = 1", "count = 2");
        lab.just("up").exits(1).says("just forget-host ida");
        assert_eq!(lab.domains(), [CP1, W2]);

        // Neither a move nor a config without the host makes the node anew.
        lab.config("workers.count = 2\nnodes.worker-1.volumes.data = '1GiB'");
        lab.just(DESTROY).exits(1).says(silent);
        assert_eq!(lab.domains(), [CP1, W2]);
        ida.assert_unchanged(&before);

        lab.sh("lab-host mend ida").ok();
        refused(lab, "forget-host ida --yes", 2).says("the host ida answers");
        lab.sh("lab-host cut ida").ok();
        refused(lab, "forget-host ida", 3);
        lab.just("forget-host ida --yes").ok();
        lab.kubectl(&format!("get node {W1}")).exits(1);
        lab.just(RESTART).exits(1).says("was lost with its host");
        lab.just("restore-volume worker-1-data").ok();
        converge(lab, RESTART, &[CP1, W1, W2]);
        lab.assert_bytes(&volume, 7);
    });
}

#[test]
fn slow_no_cluster_is_started_while_its_control_plane_may_be_on_a_silent_host() {
    hosts_lab(&["ida"], |lab| {
        start(lab, "control_plane.host = 'ida'\n[hosts.ida]");
        lab.sh("lab-host cut ida").ok();
        for config in ["control_plane.host = 'ida'\n[hosts.ida]", ""] {
            lab.config(config);
            refused(lab, DESTROY, 1).says("the host ida does not answer");
        }
        lab.config("cluster.name = 'other'\nnetwork.cidr = '10.6.0.0/24'\n[hosts.ida]");
        refused(lab, DESTROY, 1).says("the host ida does not answer");
    });
}

#[test]
fn long_the_api_outlives_any_one_of_three_hosts() {
    big_hosts_lab(&["ida", "kim"], |lab| {
        let three = "control_plane.count = 3\nworkers.count = 0\nnodes.cp-2.host = 'ida'\n";
        start(
            lab,
            &format!("{three}nodes.cp-3.host = 'kim'\n[hosts.ida]\n[hosts.kim]"),
        );
        lab.just("plan --check").ok().never_says("quorum");
        for (dead, witness) in [("milner-lab", "ida"), ("ida", "kim"), ("kim", "milner-lab")] {
            if witness != "milner-lab" {
                lab.copy_secrets_to(witness);
            }
            lab.sh(&format!("lab-host cut {dead}")).ok();
            until_kubernetes_answers(lab.on(witness));
            lab.sh(&format!("lab-host mend {dead}")).ok();
            lab.just("health --wait").ok();
        }

        lab.sh("lab-host cut kim").ok();
        lab.just("forget-host kim --yes").ok();
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2]);
        lab.config(&format!("{three}[hosts.ida]"));
        converge_on(
            lab,
            RESTART,
            &[("milner-lab", &[CP1, CP3]), ("ida", &[CP2])],
        )
        .says("the host default has 2 of 3 control planes");
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2, CP3]);
    });
}

#[test]
fn slow_a_host_that_was_given_up_comes_back_with_old_copies_only() {
    hosts_lab(&["ida"], |lab| {
        let volume = "workers.volumes.data = '1GiB'";
        let first =
            format!("{volume}\nworkers.host = 'ida'\ncontrol_plane.host = 'ida'\n[hosts.ida]");
        start(lab, &first);
        lab.on("ida").write_bytes(W1, "data", 7);
        lab.just("backup").ok();
        lab.sh("lab-host stop-libvirtd ida").ok();
        lab.just("forget-host ida --yes").exits(1).says("libvirt");
        lab.sh("lab-host start-libvirtd ida && lab-host cut ida")
            .ok();
        lab.just("forget-host ida --yes")
            .ok()
            .says("run `just restore latest`");
        lab.config(volume);
        lab.just("restore latest --yes").ok();
        let current = lab.write_bytes(W1, "data", 9);
        lab.kubectl("create configmap newer").ok();
        lab.sh("lab-host mend ida").ok();

        let old_copy = |host| format!("only its old copy on the host {host}");
        lab.config(&first);
        lab.just("plan")
            .never_says(&old_copy("default"))
            .never_says("unattached");
        lab.config(&format!("{volume}\n[hosts.ida]"));
        lab.just("plan")
            .ok()
            .says(&old_copy("ida"))
            .says("keeps an old copy of the volume");

        // On that machine, both of the config's hosts are itself, and have one lock.
        lab.on("ida")
            .just("up --timeout 5s")
            .exits(2)
            .says("are one machine");
        lab.config(volume);
        lab.on("ida")
            .just("up")
            .exits(1)
            .says("has given this host up");
        lab.config(&format!("{volume}\n[hosts.ida]"));
        clear_from_itself(lab.on("ida"));
        assert!(lab.on("ida").domains().is_empty());
        converge_on(lab, RESTART, &[("milner-lab", &[CP1, W1]), ("ida", &[])]);
        lab.kubectl("get configmap newer").ok();
        lab.assert_bytes(&current, 9);
    });
}

#[test]
fn long_a_cluster_is_restored_around_the_worker_that_outlived_its_host() {
    hosts_lab(&["ida"], |lab| {
        let volume = "workers.volumes.data = '1GiB'";
        start(
            lab,
            &format!("{volume}\ncontrol_plane.host = 'ida'\n[hosts.ida]"),
        );
        lab.just("backup").ok();
        let newer = lab.write_bytes(W1, "data", 9);
        lab.config(&format!("{volume}\nworkers.host = 'ida'\n[hosts.ida]"));
        refused(lab, "restore latest --yes", 1).says("is on the host default");

        lab.sh("lab-host cut ida").ok();
        lab.just("forget-host ida --yes").ok();
        lab.config(volume);
        lab.just("restore latest --yes").ok();
        converge(lab, RESTART, &[CP1, W1]);
        lab.assert_bytes(&newer, 9);

        // The next cluster of this name has no roster to outdate the one on that host.
        lab.just("down --yes --no-backup").ok();
        lab.just("delete-volume worker-1-data --yes").ok();
        start(lab, "");
        lab.sh("lab-host mend ida").ok();
        clear_from_itself(lab.on("ida"));
        assert_eq!(lab.domains(), [CP1, W1]);
    });
}

#[test]
fn long_a_host_that_dies_during_up_is_named() {
    hosts_lab(&["ida"], |lab| {
        lab.config(WORKER_ON_IDA);
        let mut up = lab.spawn_just("up --timeout 5m");
        lab.on("ida").until_stage(W1, "installing", &mut up);
        lab.sh("lab-host cut ida").ok();
        up.wait().exits(1).says("the host ida does not answer");
    });
}
