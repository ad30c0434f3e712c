//! `just replace NODE` and `just rebuild NODE`, and a node that was reset or deleted by hand.

use milner_scenarios::{Lab, Output, big_lab, eventually, lab};

use super::changing::*;

/// Replaces a node: it boots anew, and its UUID, its disk and its siblings stay.
#[track_caller]
fn replace(lab: &Lab, node: &str, nodes: &[&str]) {
    let identity = || (lab.virsh(&format!("domuuid {node}")).text(), lab.node(node));
    let (uuid, before) = identity();
    alone(lab, "replace", node, nodes);
    let (new_uuid, after) = identity();
    assert_eq!(new_uuid, uuid);
    assert_ne!(after["boot_id"], before["boot_id"]);
    for fact in ["disk_id", "installs", "volumes", "ip"] {
        assert_eq!(after[fact], before[fact], "{fact}");
    }
}

/// Rebuilds a node: its system disk is new, and its siblings are not.
#[track_caller]
fn rebuild(lab: &Lab, node: &str, nodes: &[&str]) {
    let before = lab.node(node);
    alone(lab, "rebuild", node, nodes).never_says("state is lost");
    let after = lab.node(node);
    assert_ne!(after["disk_id"], before["disk_id"]);
    assert_eq!(
        (&after["volumes"], &after["bootstraps"]),
        (&before["volumes"], &0.into())
    );
}

#[track_caller]
fn alone(lab: &Lab, recipe: &str, node: &str, nodes: &[&str]) -> Output {
    let siblings = Vec::from_iter(nodes.iter().copied().filter(|other| *other != node));
    let applies = || {
        Vec::from_iter(
            siblings
                .iter()
                .map(|sibling| lab.node(sibling)["applies"].clone()),
        )
    };
    let before = (boots(lab, &siblings), applies(), network_run(lab));
    let run = converge(lab, &format!("MILNER_YES=1 {recipe} {node}"), nodes);
    assert_eq!((boots(lab, &siblings), applies(), network_run(lab)), before);
    run
}

/// Resets a node with talosctl, and waits until it is at `stage`.
#[track_caller]
fn reset(lab: &Lab, node: &str, flags: &str, stage: &str) {
    let ip = lab.node(node)["ip"].as_str().unwrap().to_owned();
    lab.talosctl(&format!("-e {ip} -n {ip} reset --wait=false {flags}"))
        .ok();
    eventually(&format!("{node} is {stage}"), || {
        let now = lab.node(node);
        let state = lab.virsh(&format!("domstate {node}")).text();
        now["stage"] == stage && (now["api"] == "anyone" || state == "shut off")
    });
}

fn taints(lab: &Lab, node: &str) -> Vec<String> {
    let filter = r#".spec.taints[]? | "\(.key)=\(.value // ""):\(.effect)""#;
    lab.kubectl(&format!(
        "get node {node} -o json | jq -r '{filter}' | sort"
    ))
    .ok()
    .lines()
}

#[test]
fn long_taints_follow_the_config_and_return_with_a_node_that_was_deleted_or_reset() {
    lab(|lab| {
        let nodes = [CP1, W1];
        let workers = "[workers]\nvolumes = { data = '1GiB' }\n";
        start(
            lab,
            &format!("{workers}taints = ['gpu=a:NoSchedule', 'old:NoExecute']"),
        );
        assert_eq!(taints(lab, W1), ["gpu=a:NoSchedule", "old=:NoExecute"]);
        lab.kubectl(&format!("taint node {W1} gpu=theirs:PreferNoSchedule"))
            .ok();

        lab.config(&format!(
            "{workers}taints = ['gpu=b:NoSchedule', 'new:NoExecute']"
        ));
        refused(lab, "up", 3).says("taint: gpu=a:NoSchedule -> gpu=b:NoSchedule");
        lab.sh("milner-state spec | milner-talos wait").ok();
        assert!(!taints(lab, W1).contains(&"new=:NoExecute".into()));
        converge(lab, RESTART, &nodes);
        let ours = ["gpu=b:NoSchedule", "new=:NoExecute"];
        assert_eq!(
            taints(lab, W1),
            [ours[0], "gpu=theirs:PreferNoSchedule", ours[1]]
        );

        lab.kubectl(&format!("delete node {W1}")).ok();
        refused(lab, "up", 3).says("its Node is gone");
        converge(lab, RESTART, &nodes);
        assert_eq!(lab.node(W1)["stale_pod_network"], false);
        assert_eq!(taints(lab, W1), ours);

        lab.write_bytes(W1, "data", 7);
        reset(lab, W1, "", "off");
        assert_eq!(lab.cordoned(), [W1]);
        converge(lab, "up", &nodes);
        assert_eq!(lab.node(W1)["installs"], 2);
        assert_eq!(taints(lab, W1), ours);
        lab.assert_bytes(&lab.image_of(W1, "data"), 7);

        // The only control plane takes the cluster's state with it, which a backup may bring back.
        reset(lab, CP1, "--graceful=false --reboot", "maintenance");
        refused(lab, RESTART, 3).says("state is lost");
        lab.just(DESTROY).ok();
        lab.create_keepsake();
        settled(lab, &nodes);
        assert_eq!(lab.node(W1)["stale_pod_network"], false);
        assert_eq!(taints(lab, W1), ours);
    });
}

#[test]
fn long_a_worker_is_replaced_and_rebuilt_alone() {
    lab(|lab| {
        let nodes = [CP1, W1, W2];
        start(
            lab,
            "[workers]\ncount = 2\nvolumes = { data = '1GiB' }\nlabels = { 'node-role.kubernetes.io/worker' = '' }",
        );
        for recipe in ["replace", "rebuild"] {
            refused(lab, &format!("{recipe} worker-1"), 3).says(W1);
            refused(lab, &format!("MILNER_YES=1 {recipe} worker-9"), 2)
                .says("worker-9")
                .says(W2);
        }
        lab.run_pods(&[W1, W2]);
        lab.write_bytes(W1, "data", 7);
        replace(lab, W1, &nodes);
        assert_eq!(
            (lab.nodes_with_pods(), &lab.node(W1)["unclean_stops"]),
            (vec![W2.into()], &0.into())
        );
        lab.run_pods(&[W1]);
        rebuild(lab, W1, &nodes);
        assert_eq!(lab.nodes_with_pods(), [W2]);
        lab.assert_bytes(&lab.image_of(W1, "data"), 7);
        assert_eq!(lab.labelled("node-role.kubernetes.io/worker"), [W1, W2]);

        // An edit that waits for a sibling goes on waiting.
        let sibling = boots(lab, &[W2]);
        lab.edit("count = 2", "count = 2\nvcpus = 1");
        lab.just("MILNER_YES=1 replace worker-1").ok();
        assert_eq!(with_impact(lab, "restart"), [W2]);
        lab.edit("count = 2", "count = 1");
        lab.just("MILNER_YES=1 rebuild worker-1").ok();
        assert_eq!(boots(lab, &[W2]), sibling);
    });
}

#[test]
fn long_a_hung_worker_is_replaced_and_a_stopped_one_rebuilt() {
    lab(|lab| {
        start(lab, "");
        power_off(lab, W1);
        let disk = lab.node(W1)["disk_id"].clone();
        alone(lab, "rebuild", W1, &[CP1, W1]);
        assert_ne!(lab.node(W1)["disk_id"], disk);

        let id = lab.domain_id(W1);
        hang(lab, W1);
        let mut run = lab.spawn_just("MILNER_YES=1 replace worker-1");
        eventually("the hung VM is gone", || {
            run.is_done() || lab.virsh("list --id").lines().iter().all(|it| *it != id)
        });
        lab.faults(W1, &[]);
        run.wait().ok();
        assert_ne!(lab.domain_id(W1), id);
        settled(lab, &[CP1, W1]);
    });
}

#[test]
fn long_one_of_three_control_planes_is_replaced_and_rebuilt_into_the_same_etcd() {
    big_lab(|lab| {
        let nodes = [CP1, CP2, CP3];
        let members = || {
            lab.talosctl("-n 10.5.0.4 etcd members | awk 'NR > 1 { print $3, $2 }'")
                .ok()
                .lines()
        };
        start(lab, "[control_plane]\ncount = 3\n[workers]\ncount = 0");
        let before = members();
        replace(lab, CP2, &nodes);
        assert_eq!(members(), before);

        rebuild(lab, CP1, &nodes);
        assert_eq!(lab.etcd_members("10.5.0.2"), nodes);
        let after = members();
        assert!(
            after[0] != before[0] && after[1..] == before[1..],
            "{before:?} became {after:?}"
        );

        power_off(lab, CP2);
        until_kubernetes_answers(lab);
        refused(lab, "MILNER_YES=1 MILNER_TIMEOUT=20s rebuild cp-3", 1).says("quorum");
        refused(lab, "MILNER_YES=1 MILNER_TIMEOUT=20s replace cp-3", 1).says("quorum");
        rebuild(lab, CP2, &nodes);
        assert_eq!(lab.etcd_members("10.5.0.3"), nodes);

        // The first leaves etcd and powers off. The third stays listed as a member.
        for (node, flags, stage) in [
            (CP1, "", "off"),
            (CP3, "--graceful=false --reboot", "maintenance"),
        ] {
            reset(lab, node, flags, stage);
            converge(lab, "up", &nodes);
            assert_eq!(lab.etcd_members("10.5.0.3"), nodes);
            assert_eq!(lab.node(node)["bootstraps"], 0);
        }
    });
}

#[test]
fn long_the_only_control_plane_keeps_the_state_when_replaced_and_says_that_a_rebuild_loses_it() {
    lab(|lab| {
        start(lab, "");
        replace(lab, CP1, &[CP1, W1]);

        refused(lab, "rebuild cp-1", 3)
            .says("state is lost")
            .says("it reboots");
        let disk = lab.node(W1)["disk_id"].clone();
        lab.just("MILNER_YES=1 rebuild cp-1").ok();
        assert_eq!(lab.node(W1)["stale_pod_network"], false);
        lab.assert_keepsake_is_lost();
        lab.create_keepsake();
        settled(lab, &[CP1, W1]);
        assert_eq!(lab.labelled("node-role=worker"), [W1]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1]);
        assert_eq!(lab.node(W1)["disk_id"], disk);
    });
}
