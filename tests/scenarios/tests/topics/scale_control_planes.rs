//! From one control plane to three and back, and what etcd's quorum forbids.

use milner_scenarios::{Lab, big_lab, eventually};

use super::changing::*;

const THREE: &str = "[control_plane]\ncount = 3\n[workers]\ncount = 0\n";

fn kubelets(lab: &Lab) -> Vec<String> {
    lab.kubectl("get nodes --no-headers | awk '{ print $NF }' | sort -u")
        .ok()
        .lines()
}

#[test]
fn slow_one_control_plane_grows_to_three_and_shrinks_to_one() {
    big_lab(|lab| {
        start(lab, "[cluster]\nkubernetes_version = '1.34.1'");
        let (running, network) = (boots(lab, &[CP1, W1]), network_run(lab));

        // A new cluster would get a later Kubernetes, and the VIP as its endpoint.
        lab.config("[control_plane]\ncount = 3");
        converge(lab, "up", &[CP1, CP2, CP3, W1]).says(r#"endpoint = "https://10.5.0.10:6443""#);
        for ip in ["10.5.0.2", "10.5.0.3", "10.5.0.4"] {
            assert_eq!(lab.etcd_members(ip), [CP1, CP2, CP3]);
            let discovery = lab.kubectl(&format!(
                "-s https://{ip}:6443 get --raw /.well-known/openid-configuration"
            ));
            assert_eq!(discovery.ok().text_at("/issuer"), "https://10.5.0.2:6443");
        }
        assert_eq!(
            [CP1, CP2, CP3].map(|node| lab.node(node)["bootstraps"].clone()),
            [1, 0, 0]
        );
        assert_eq!(kubelets(lab), ["v1.34.1"]);
        lab.kubectl("config view --minify")
            .ok()
            .says("https://10.5.0.10:6443");
        lab.talosctl("config info")
            .ok()
            .says("10.5.0.4")
            .never_says("10.5.0.10");

        lab.config("");
        assert_eq!(with_impact(lab, "destroy"), [CP2, CP3]);
        converge(lab, DESTROY, &[CP1, W1]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1]);
        assert_gone(lab, CP2);
        assert_gone(lab, CP3);
        lab.talosctl("config info").ok().never_says("10.5.0.3");
        assert_eq!(
            (boots(lab, &[CP1, W1]), network_run(lab)),
            (running, network)
        );
    });
}

#[test]
fn long_three_control_planes_shrink_to_one_that_keeps_the_vip_endpoint() {
    big_lab(|lab| {
        start(lab, "[control_plane]\ncount = 3");
        let running = boots(lab, &[CP1, W1]);
        // The dead one must leave first: without the living one, the other two have no quorum.
        power_off(lab, CP2);
        lab.config("[workers]\ncount = 2");
        converge(lab, DESTROY, &[CP1, W1, W2]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1]);
        assert_gone(lab, CP2);
        assert_gone(lab, CP3);
        assert_issuer(lab, "https://10.5.0.10:6443");
        assert_eq!(lab.node(CP1)["vip"], "10.5.0.10");
        assert_eq!(boots(lab, &[CP1, W1]), running);
    });
}

#[test]
fn long_the_first_control_plane_leaves_and_returns_without_a_second_bootstrap() {
    big_lab(|lab| {
        start(lab, THREE);
        let running = boots(lab, &[CP2, CP3]);
        lab.config(&format!("{THREE}[nodes.cp-1]\nabsent = true"));
        converge(lab, DESTROY, &[CP2, CP3]);
        assert_eq!(lab.etcd_members("10.5.0.3"), [CP2, CP3]);
        assert_gone(lab, CP1);
        lab.talosctl("etcd members").ok();

        lab.config(THREE);
        lab.faults(CP1, &["stall-promotion"]);
        let up = lab.spawn_just("up");
        eventually("it is a learner", || {
            lab.just("status").stdout.contains("(learner)")
        });
        up.kill();
        let joined_in = boots(lab, &[CP1]);
        refused(lab, "MILNER_YES=1 stop", 1).says("learner");
        lab.sh("milner-state spec --node cp-1 | milner-talos drain --yes --timeout 1s")
            .error(1, "quorum")
            .says("learner");
        let mut reboot = lab.spawn_just("MILNER_YES=1 reboot cp-1");
        reboot.until_it_says("waiting for milner-cp-1");
        assert_eq!(boots(lab, &[CP1]), joined_in);
        lab.faults(CP1, &[]);
        reboot.wait().ok();
        settled(lab, &[CP1, CP2, CP3]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2, CP3]);
        assert_eq!(lab.node(CP1)["bootstraps"], 0);
        assert_eq!(boots(lab, &[CP2, CP3]), running);
    });
}

#[test]
fn long_a_removal_that_costs_quorum_is_refused_and_a_hung_member_goes() {
    big_lab(|lab| {
        start(lab, THREE);
        hang(lab, CP3);
        until_kubernetes_answers(lab);
        lab.config(&format!("{THREE}[nodes.cp-2]\nabsent = true"));
        refused(lab, &format!("MILNER_TIMEOUT=20s {DESTROY}"), 1)
            .says("quorum")
            .says(CP3);
        lab.sh("milner-state spec --config /dev/null --set control_plane.count=3 --set workers.count=0 --node cp-2 | milner-talos leave --yes --timeout 10s")
            .any_error(1)
            .says("quorum");
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2, CP3]);
        assert_eq!(lab.cordoned(), [""; 0]);

        lab.edit("cp-2", "cp-3");
        converge(lab, DESTROY, &[CP1, CP2]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2]);
        assert_gone(lab, CP3);

        // One of two is no quorum, so the dead one cannot be voted out, and its disk is the way back.
        hang(lab, CP2);
        lab.config("[workers]\ncount = 0");
        refused(lab, &format!("MILNER_TIMEOUT=20s {DESTROY}"), 1)
            .says("quorum")
            .says(CP2);
        power_off(lab, CP2);
        lab.faults(CP2, &[]);
        lab.virsh(&format!("start {CP2}"));
        until_kubernetes_answers(lab);
        converge(lab, DESTROY, &[CP1]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1]);
    });
}

#[test]
fn long_a_grown_cluster_moves_its_endpoint_before_that_node_goes() {
    big_lab(|lab| {
        start(lab, "[workers]\ncount = 0");
        lab.config(THREE);
        converge(lab, "up", &[CP1, CP2, CP3]);
        lab.config(&format!("{THREE}[nodes.cp-1]\nabsent = true"));
        // The first stays until the others have restarted, so two of three always answer.
        refused(lab, "up", 3)
            .says("the endpoint moves to https://10.5.0.10:6443")
            .never_says("API is down");
        converge(lab, DESTROY, &[CP2, CP3]);
        assert_issuer(lab, "https://10.5.0.10:6443");
        assert_eq!(lab.etcd_members("10.5.0.3"), [CP2, CP3]);
    });
}
