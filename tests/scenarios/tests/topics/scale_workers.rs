//! More workers, and fewer.

use milner_scenarios::lab;

use super::changing::*;

#[test]
fn slow_workers_come_and_go_without_disturbing_the_others() {
    lab(|lab| {
        start(lab, "[workers]\ncount = 1");
        let (running, network) = (boots(lab, &[CP1, W1]), network_run(lab));
        lab.edit("count = 1", "count = 3");
        converge(lab, "up", &[CP1, W1, W2, W3]);
        assert_eq!(lab.labelled("node-role=worker"), [W1, W2, W3]);

        lab.run_pods(&[W1, W2, W3]);
        let third = boots(lab, &[W3]);
        lab.config("[workers]\ncount = 3\n[nodes.worker-2]\nabsent = true");
        converge(lab, DESTROY, &[CP1, W1, W3]);
        assert_gone(lab, W2);
        assert_eq!(
            (lab.nodes_with_pods(), boots(lab, &[W3])),
            (vec![W1.into(), W3.into()], third)
        );

        lab.config("[workers]\ncount = 2");
        converge(lab, DESTROY, &[CP1, W1, W2]);
        assert_gone(lab, W3);
        assert_eq!(
            (boots(lab, &[CP1, W1]), network_run(lab)),
            (running.clone(), network)
        );

        lab.kubectl(&format!("get node {CP1} -o jsonpath={{.spec.taints}}"))
            .ok()
            .says("control-plane");
        lab.config("[workers]\ncount = 0");
        converge(lab, DESTROY, &[CP1]);
        lab.kubectl(&format!("get node {CP1} -o jsonpath={{.spec.taints}}"))
            .ok()
            .never_says("control-plane");
        assert_eq!(boots(lab, &[CP1]), running[..1]);
    });
}

#[test]
fn long_a_drain_respects_a_disruption_budget_until_its_time_limit() {
    lab(|lab| {
        start(lab, "[cluster]\ndrain_timeout = '2s'\n[workers]\ncount = 2");
        lab.run_pods(&[W1, W2]);
        lab.forbid_eviction(W2);
        lab.edit("count = 2", "count = 1");
        refused(lab, DESTROY, 1)
            .says("on-milner-worker-2")
            .says("budget")
            .says("drain_timeout");
        assert_eq!(lab.nodes_with_pods(), [W1, W2]);
        assert_eq!(lab.cordoned(), [""; 0]);

        // Taking the edit back must also take back the cordon of a run that was killed.
        lab.config("[workers]\ncount = 1");
        let mut up = lab.spawn_just(DESTROY);
        up.until_it_says("on-milner-worker-2");
        up.kill();
        assert_eq!(lab.cordoned(), [W2]);
        lab.edit("count = 1", "count = 2");
        converge(lab, "up", &[CP1, W1, W2]);

        lab.config("[workers]\ncount = 1");
        let mut up = lab.spawn_just(DESTROY);
        up.until_it_says("on-milner-worker-2");
        assert_eq!(lab.cordoned(), [W2]);
        assert_eq!(lab.node(W2)["stage"], "running");
        lab.allow_eviction(W2);
        up.wait().ok();
        settled(lab, &[CP1, W1]);
        assert_gone(lab, W2);
        assert_eq!(lab.nodes_with_pods(), [W1]);
    });
}

#[test]
fn long_dead_workers_are_removed() {
    lab(|lab| {
        start(lab, "[workers]\ncount = 3");
        lab.run_pods(&[W1, W2, W3]);

        // Kubernetes still takes this one for Ready, and its pod will never confirm that it has ended.
        power_off(lab, W3);
        let boots_so_far = lab.node(W3)["boots"].clone();
        lab.edit("count = 3", "count = 2");
        converge(lab, DESTROY, &[CP1, W1, W2]);
        assert_gone(lab, W3);
        assert_eq!(lab.node(W3)["boots"], boots_so_far);

        hang(lab, W2);
        lab.edit("count = 2", "count = 1");
        converge(lab, DESTROY, &[CP1, W1]);
        assert_gone(lab, W2);
    });
}
