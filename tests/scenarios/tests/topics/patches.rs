//! Patches and labels, as they are rendered and on a running cluster.

use milner_scenarios::{Desk, Lab, lab};

use super::changing::*;

const RENDER: &str = "milner-talos --config milner.toml render --node worker-1";

#[test]
fn a_folder_applies_in_name_order_and_an_error_names_its_file_and_line() {
    let desk = Desk::http();
    desk.sh("mkdir 'my patches'").ok();
    desk.write(
        "my patches/2-last.yaml",
        "- {op: add, path: /machine/certSANs/-, value: last}",
    );
    let first = "\u{feff}---\r\nmachine:\r\n  certSANs: [first]\r\n---\r\n";
    desk.write(
        "my patches/1-first.yml",
        first
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    desk.config("[cluster]\npatches = ['my patches/']\n[workers]\npatches = [{ machine.certSANs = ['role'] }]");
    let rendered = desk
        .sh(RENDER)
        .ok()
        .says("- first\n    - last\n    - role\n")
        .text();
    assert_eq!(desk.sh(RENDER).ok().text(), rendered);

    desk.write(
        "my patches/15-disk.yaml",
        "machine:\n  install:\n    disk: /dev/sda\n",
    );
    desk.sh(RENDER)
        .error(2, "bad-patch")
        .says("my patches/15-disk.yaml:3: ")
        .says("which the VM lacks");
    desk.config("[workers]\npatches = [\n'''\nmachine:\n  kublet: {}\n''']");
    desk.sh(RENDER)
        .error(2, "bad-patch")
        .says("milner.toml:5: ");
}

#[test]
fn a_plan_refuses_what_would_fail_on_a_node_and_changes_nothing() {
    lab(|lab| {
        lab.write("chart.yaml", "Pulled: quay.io/cilium");
        for (config, words) in [
            (
                "[cluster]\npatches = [{ machine.install.disk = '/dev/sda' }]",
                "which the VM lacks",
            ),
            ("[cluster]\nkubernetes_version = '1.30.1'", "v1.31 to v1.36"),
            (
                "[workers]\npatches = [{ machine.kubelet.image = 'a/kubelet:v1.37.0' }]",
                "v1.31 to v1.36",
            ),
            ("[cluster]\nmanifests = ['chart.yaml']", "chart.yaml:1: "),
            (
                "[image]\nextensions = ['tailscale']",
                "kind: ExtensionServiceConfig",
            ),
        ] {
            lab.config(config);
            lab.just("plan").exits(2).says(words);
        }
        lab.just("up").exits(2).says("every 70 minutes");
        lab.assert_host_is_empty();

        // The printed patch is the whole fix, and its absence counts once the ISO is uploaded too.
        lab.sh("milner-state plan | jq -r .hint | sed 1d > tailscale.yaml")
            .exits(2);
        lab.edit(
            "[image]",
            "[cluster]\npatches = ['tailscale.yaml']\n[image]",
        );
        lab.up_without_talos();
        lab.sh("milner-state plan").ok();
        lab.edit("[cluster]", "[control_plane]");
        refused(lab, "up", 2).says(&format!("no patch gives {W1}"));
    });
}

#[test]
fn slow_labels_and_patches_are_applied_live_and_taken_back() {
    lab(|lab| {
        start(lab, "");
        let running = boots(lab, &[CP1, W1]);
        lab.kubectl(&format!(
            "label node {W1} node-role.kubernetes.io/by-hand=yes"
        ))
        .ok();
        let annotations = || {
            lab.kubectl("get nodes -o jsonpath='{.items[*].metadata.annotations.rack}'")
                .ok()
                .text()
        };

        lab.config(
            "[cluster]\npatches = [{ machine.nodeAnnotations.rack = 'any' }]\n\
             [workers]\nlabels = { tier = 'gold', 'node-role.kubernetes.io/worker' = '' }\n\
             [control_plane]\nlabels = { 'node-role.kubernetes.io/infra' = 'yes' }\n\
             [nodes.worker-1]\npatches = [{ machine.nodeAnnotations.rack = 'left' }]",
        );
        converge(lab, "up", &[CP1, W1]);
        assert_eq!(
            lab.labelled("tier=gold,node-role.kubernetes.io/worker"),
            [W1]
        );
        assert_eq!(lab.labelled("node-role.kubernetes.io/infra=yes"), [CP1]);
        assert_eq!(annotations(), "any left");

        lab.kubectl(&format!("label node {W1} node-role.kubernetes.io/worker-"))
            .ok();
        lab.just("plan --check")
            .exits(4)
            .says("node-role.kubernetes.io/worker");
        lab.edit("'yes'", "'no'");
        converge(lab, "up", &[CP1, W1]);
        assert_eq!(lab.labelled("node-role.kubernetes.io/worker"), [W1]);
        assert_eq!(lab.labelled("node-role.kubernetes.io/infra=no"), [CP1]);

        lab.config("");
        converge(lab, "up", &[CP1, W1]);
        lab.kubectl("get nodes --show-labels")
            .ok()
            .never_says("tier")
            .never_says("io/worker")
            .never_says("io/infra");
        assert_eq!(
            lab.labelled("node-role=worker,node-role.kubernetes.io/by-hand"),
            [W1]
        );
        assert_eq!(lab.labelled("node-role.kubernetes.io/control-plane"), [CP1]);
        assert_eq!(annotations(), "");

        lab.config("[workers]\npatches = [{ machine.kubelet.nonsense = 'yes' }]");
        refused(lab, RESTART, 2)
            .says("nonsense")
            .says(&format!("render --node {W1}"));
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
    lab.sh("milner-state spec | milner-talos apply")
        .any_error(3);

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
        assert_eq!(
            lab.talosctl(&format!("-n {ip} read /var/greeting"))
                .ok()
                .text(),
            "hello"
        );
        assert_eq!(lab.node(node)["boots"], 3);
    }
    assert_eq!(boots(lab, &[CP1]), control_plane);
}

#[test]
fn long_a_patch_that_needs_a_reboot_rolls_on_1_13() {
    lab(|lab| a_file_takes_a_rolling_restart_on(lab, "v1.13.9"));
}

#[test]
fn long_a_patch_that_needs_a_reboot_rolls_on_1_14_which_does_not_say_so() {
    lab(|lab| a_file_takes_a_rolling_restart_on(lab, "v1.14.0-rc.1"));
}

#[test]
fn slow_a_change_never_leaves_a_node_cut_off() {
    lab(|lab| {
        lab.config("network.cidr = '10.100.0.0/24'");
        refused(lab, "up", 2).says("service subnet 10.96.0.0/12");
        lab.assert_host_is_empty();

        // The node is given `env: {}` now, and must take live changes once that is gone.
        start(lab, "cluster.patches = [{ machine.env = {} }]");
        let running = boots(lab, &[CP1, W1]);
        lab.config("cluster.patches = ['net.yaml']");
        for (patch, words) in [
            (
                "machine: {kubelet: {nodeIP: {validSubnets: [192.168.77.0/24]}}}",
                "leaves out the node's address",
            ),
            (
                "cluster: {network: {podSubnets: [10.42.0.0/16]}}",
                "a running cluster cannot change",
            ),
            (
                "machine: {systemDiskEncryption: {ephemeral: {provider: luks2, keys: [{nodeID: {}}]}}}",
                "just rebuild",
            ),
            (
                "{apiVersion: v1alpha1, kind: NetworkDefaultActionConfig, ingress: block}",
                "port 50000",
            ),
        ] {
            lab.write("net.yaml", patch);
            refused(lab, RESTART, 2).says("net.yaml:1: ").says(words);
        }

        // The manual's firewall shuts what it does not name, and leaves the cluster well.
        let manual = include_str!("../../../../docs/reference/machine-config.md");
        let firewall = manual
            .split("```yaml\n")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap();
        lab.write("net.yaml", firewall);
        lab.just("plan").ok().says("-> block").never_says("hidden");
        let knock = "curl -sS --connect-timeout 1 http://10.5.0.20:81";
        lab.sh(knock).exits(7);
        converge(lab, "up", &[CP1, W1]).says("trying the change to its network");
        lab.sh(knock).exits(28);

        lab.write(
            "hole.yaml",
            "{apiVersion: v1alpha1, kind: BlackholeRouteConfig, name: 10.5.0.1/32}",
        );
        lab.config("cluster.patches = ['net.yaml']\nworkers.patches = ['hole.yaml']");
        lab.just("up")
            .error(1, "change-failed")
            .says("Talos has undone it");
        lab.config("cluster.patches = ['net.yaml']");
        settled(lab, &[CP1, W1]);
        assert_eq!(boots(lab, &[CP1, W1]), running);
    });
}

#[test]
fn long_tailscale_never_takes_the_place_of_a_nodes_address_and_restarts_no_node_for_it() {
    lab(|lab| {
        lab.config(
            "network.cidr = '192.168.50.0/24'\nimage.extensions = ['tailscale']\n\
             cluster.patches = ['ts.yaml']\nworkers.count = 0",
        );
        let service = |more: &str| {
            let kind = "apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: tailscale";
            lab.write(
                "ts.yaml",
                format!("{{{kind}, environment: [TS_AUTHKEY=a, {more}]}}"),
            );
        };
        service("TS_USERSPACE=true");
        lab.just("up").ok().never_says("advertisedSubnets");
        let running = boots(lab, &[CP1]);

        service("TS_USERSPACE=false");
        lab.just("up").ok().says("advertisedSubnets");
        lab.just("plan --check").ok();
        assert_eq!(boots(lab, &[CP1]), running);
        lab.kubectl("get nodes -o wide").ok().says("192.168.50.2");
    });
}
