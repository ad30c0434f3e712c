//! Hosts join and leave a running cluster, and nodes move between them.

use milner_scenarios::{Sweep, Then, hosts_lab};

use super::changing::*;
use super::hosts::{WORKER_ON_IDA, converge_on};

#[test]
fn slow_a_host_is_added_and_a_node_moves_there_and_back_with_its_volume() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        let volume = "workers.volumes.data = '1GiB'\n";
        start(lab, volume);
        let old_copy = lab.write_bytes(W1, "data", 7);

        lab.config(&format!("{volume}[hosts.ida]"));
        assert_eq!(with_impact(lab, "restart"), ["control-plane-net", CP1, W1]);
        assert_eq!(with_impact(lab, "destroy"), [""; 0]);
        refused(lab, "up", 3);
        ida.assert_host_is_empty();
        converge_on(lab, RESTART, &[("milner-lab", &[CP1, W1]), ("ida", &[])]);

        lab.config(&format!("{volume}{WORKER_ON_IDA}"));
        assert_eq!(with_impact(lab, "destroy"), [W1]);
        refused(lab, RESTART, 3);
        refused(lab, "restore-volume worker-1-data --yes", 1).says("may be writing to the volume");
        for _ in 0..2 {
            lab.just(DESTROY)
                .exits(1)
                .says("just restore-volume milner-worker-1-data");
            assert_eq!(
                (lab.domains(), ida.domains()),
                (vec![CP1.to_owned()], vec![])
            );
        }
        lab.just("restore-volume worker-1-data").ok();
        converge_on(lab, "up", &[("milner-lab", &[CP1]), ("ida", &[W1])]);
        ida.assert_bytes(&ida.image_of(W1, "data"), 7);
        lab.assert_bytes(&old_copy, 7);

        // The copy that was left behind is out of date by now.
        ida.write_bytes(W1, "data", 8);
        lab.config(volume);
        lab.just(DESTROY)
            .exits(1)
            .says("its volume milner-worker-1-data is on the host ida");
        lab.just("restore-volume worker-1-data --yes").ok();
        converge_on(lab, RESTART, &[("milner-lab", &[CP1, W1]), ("ida", &[])]);
        lab.assert_bytes(&old_copy, 8);

        lab.just("delete-volume worker-1-data --yes")
            .ok()
            .says("on ida");
        converge(lab, "up", &[CP1, W1]);
        ida.assert_host_is_empty();
        lab.assert_bytes(&old_copy, 8);
    });
}

#[test]
fn sweep_adding_a_host() {
    hosts_lab(&["ida"], |lab| {
        let (tap, ida) = (&lab.tap(), lab.on("ida"));
        let alone = format!("host.uri = '{}'\nworkers.count = 0\n", tap.uri);
        let go_down = || {
            lab.just("down --yes --no-backup").ok();
            lab.assert_host_is_empty();
            ida.assert_host_is_empty();
        };
        let prepare = || {
            go_down();
            start(lab, &alone);
            lab.config(&(alone.replace("count = 0", "count = 1") + WORKER_ON_IDA));
        };
        let sweep = Sweep {
            lab,
            tap,
            recipe: RESTART,
            sample: 1,
            then: &[Then::Up, Then::Down],
        };
        sweep.run(prepare, |then| match then {
            Then::Up => drop(converge_on(
                lab,
                RESTART,
                &[("milner-lab", &[CP1]), ("ida", &[W1])],
            )),
            Then::Down => go_down(),
        });
    });
}

#[test]
fn long_a_whole_cluster_moves_to_another_host_with_its_volume() {
    hosts_lab(&["ida"], |lab| {
        let config = "workers.volumes.data = '1GiB'\n[hosts.ida]";
        start(lab, config);
        let volume = lab.write_bytes(W1, "data", 7);
        lab.config(&format!(
            "workers.host = 'ida'\ncontrol_plane.host = 'ida'\n{config}"
        ));
        lab.just(DESTROY)
            .exits(1)
            .says("the cluster's state is lost")
            .says("just restore-volume");
        lab.just("restore-volume worker-1-data").ok();
        lab.just(RESTART).ok();
        assert_eq!(lab.on("ida").domains(), [CP1, W1]);
        assert!(lab.domains().is_empty());
        lab.on("ida").assert_bytes(&volume, 7);
        let pinned = format!("image.sha256='{}'", "a".repeat(64));
        lab.just(&format!("down --yes --set \"{pinned}\"")).ok();
    });
}
