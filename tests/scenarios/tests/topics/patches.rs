//! Patches, labels and the Talos version, on a running cluster.

use milner_scenarios::{Lab, lab};

use super::changing::*;

#[test]
fn slow_labels_and_patches_are_applied_live_and_taken_back() {
    lab(|lab| {
        start(lab, "");
        let running = boots(lab, &[CP1, W1]);
        lab.kubectl(&format!("label node {W1} node-role.kubernetes.io/by-hand=yes")).ok();
        let annotations = || lab.kubectl("get nodes -o jsonpath='{.items[*].metadata.annotations.rack}'").ok().text();

        lab.config(
            "[cluster]\npatches = [{ machine.nodeAnnotations.rack = 'any' }]\n\
             [workers]\nlabels = { tier = 'gold', 'node-role.kubernetes.io/worker' = '' }\n\
             [control_plane]\nlabels = { 'node-role.kubernetes.io/infra' = 'yes' }\n\
             [nodes.worker-1]\npatches = [{ machine.nodeAnnotations.rack = 'left' }]",
        );
        converge(lab, "up", &[CP1, W1]);
        assert_eq!(lab.labelled("tier=gold,node-role.kubernetes.io/worker"), [W1]);
        assert_eq!(lab.labelled("node-role.kubernetes.io/infra=yes"), [CP1]);
        assert_eq!(annotations(), "any left");

        lab.kubectl(&format!("label node {W1} node-role.kubernetes.io/worker-")).ok();
        lab.just("plan --check").exits(4).says("node-role.kubernetes.io/worker");
        lab.edit("'yes'", "'no'");
        converge(lab, "up", &[CP1, W1]);
        assert_eq!(lab.labelled("node-role.kubernetes.io/worker"), [W1]);
        assert_eq!(lab.labelled("node-role.kubernetes.io/infra=no"), [CP1]);

        lab.config("");
        converge(lab, "up", &[CP1, W1]);
        lab.kubectl("get nodes --show-labels").ok().never_says("tier").never_says("io/worker").never_says("io/infra");
        assert_eq!(lab.labelled("node-role=worker,node-role.kubernetes.io/by-hand"), [W1]);
        assert_eq!(lab.labelled("node-role.kubernetes.io/control-plane"), [CP1]);
        assert_eq!(annotations(), "");

        lab.config("[workers]\npatches = [{ machine.kubelet.nonsense = 'yes' }]");
        refused(lab, RESTART, 2).says("nonsense").says(&format!("render --node {W1}"));
        assert_eq!(boots(lab, &[CP1, W1]), running);
    });
}

fn a_file_takes_a_rolling_restart_on(lab: &Lab, version: &str) {
    let base = format!("[cluster]\ntalos_version = '{version}'\n[workers]\ncount = 2\n");
    start(lab, &base);
    let control_plane = boots(lab, &[CP1]);
    let file = "{ path = '/var/greeting', op = 'create', permissions = 420, content = 'hello' }";
    lab.config(&format!("{base}patches = [{{ machine.files = [{file}] }}]"));
    assert_eq!(with_impact(lab, "restart"), [W1, W2]);
    refused(lab, "up", 3);
    lab.sh("milner-state spec | milner-talos apply").any_error(3);

    // Talos has the config by now, and the restart that it needs must not be forgotten.
    lab.run_pods(&[W1]);
    lab.forbid_eviction(W1);
    let mut up = lab.spawn_just(RESTART);
    up.until_it_says("on-milner-worker-1");
    up.kill();
    lab.allow_eviction(W1);
    assert_eq!(with_impact(lab, "restart"), [W1, W2]);

    roll(lab, &[W1, W2], |_| ());
    settled(lab, &[CP1, W1, W2]);
    for (node, ip) in [(W1, "10.5.0.20"), (W2, "10.5.0.21")] {
        assert_eq!(lab.talosctl(&format!("-n {ip} read /var/greeting")).ok().text(), "hello");
        assert_eq!(lab.node(node)["boots"], 3);
    }
    assert_eq!(boots(lab, &[CP1]), control_plane);
}

#[test]
fn slow_a_patch_that_needs_a_reboot_rolls_on_1_13() {
    lab(|lab| a_file_takes_a_rolling_restart_on(lab, "v1.13.9"));
}

#[test]
fn slow_a_patch_that_needs_a_reboot_rolls_on_1_14_which_does_not_say_so() {
    lab(|lab| a_file_takes_a_rolling_restart_on(lab, "v1.14.0-rc.1"));
}

#[test]
fn slow_a_new_talos_version_reaches_only_new_and_rebuilt_nodes() {
    lab(|lab| {
        start(lab, "[cluster]\ntalos_version = 'v1.11.6'");
        let running = boots(lab, &[CP1, W1]);
        let versions = || [CP1, W1, W2].map(|node| lab.node(node)["version"].clone());
        lab.config("[cluster]\ntalos_version = 'v1.13.9'\n[workers]\ncount = 2");
        converge(lab, "up", &[CP1, W1, W2]).says("keeps Talos v1.11.6");
        assert_eq!(versions(), ["v1.11.6", "v1.11.6", "v1.13.9"]);
        assert_eq!(boots(lab, &[CP1, W1]), running);

        converge(lab, "MILNER_YES=1 rebuild worker-1", &[CP1, W1, W2]);
        assert_eq!(versions(), ["v1.11.6", "v1.13.9", "v1.13.9"]);
        let columns = r"{.status.nodeInfo.kubeletVersion} {.metadata.annotations.milner/contract}";
        let kept =
            lab.kubectl(&format!(r#"get nodes -o jsonpath='{{range .items[*]}}{columns}{{"\n"}}{{end}}' | uniq"#));
        let kept = kept.ok().says("v1.34.1").says("1.11");
        assert_eq!(kept.lines().len(), 1, "{kept}");
    });
}
