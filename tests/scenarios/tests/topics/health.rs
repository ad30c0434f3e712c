//! `just health` and `milner-state --watch`. topics/power.rs has both on three control planes.

use milner_scenarios::{Lab, Value, eventually, json, lab};

use super::changing::*;

/// The codes of the reasons why the cluster is not healthy, sorted, each once.
#[track_caller]
pub fn ailments(lab: &Lab) -> Vec<String> {
    let health = lab.just("health");
    let reasons = health.at("/reasons").as_array().unwrap().clone();
    assert_eq!(
        (health.at("/healthy"), health.at("/reason").is_null()),
        (json!(reasons.is_empty()), reasons.is_empty())
    );
    health.exits(if reasons.is_empty() { 0 } else { 4 });
    let mut codes = Vec::from_iter(
        reasons
            .iter()
            .map(|it| it["code"].as_str().unwrap().to_owned()),
    );
    codes.sort();
    codes.dedup();
    codes
}

#[test]
fn what_hides_the_cluster_is_a_reason_and_watching_prints_only_changes() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0\n[host]\ndata_root = '/mnt/data'");
        let drive = lab.drive("/mnt/data", "64m");
        assert_eq!(ailments(lab), ["no-secrets", "vm-not-running"]);
        lab.up_without_talos();
        lab.sh("milner-talos --config milner.toml secrets").ok();
        lab.just("env")
            .ok()
            .says("write kubeconfig")
            .says("write talosconfig");
        eventually("the node awaits its config", || {
            ailments(lab) == ["no-quorum", "talos-not-running"]
        });

        drive.leave_free(0);
        assert_eq!(
            ailments(lab),
            ["no-quorum", "no-space", "talos-not-running"]
        );
        drive.resize("64m");

        let mut watch = lab.spawn("milner-state --watch");
        watch.until_it_says("\"maintenance\"");
        lab.root(&format!("head -c 8M /dev/zero >{}/filler", drive.shelf))
            .ok();
        // Its reader goes while nothing changes. Meanwhile the other one has looked again, too.
        lab.sh("milner-state --watch | (head -1 && sleep 2.5)")
            .ok()
            .never_says("error")
            .json();
        lab.virsh(&format!("suspend {CP1}"));
        watch.until_it_says("\"paused\"");
        let lines = Vec::from_iter(
            watch
                .kill()
                .stdout
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap()),
        );
        let states = Vec::from_iter(
            lines
                .iter()
                .map(|line| line["nodes"][0]["vm"]["state"].clone()),
        );
        assert_eq!(states, ["running", "paused"]);

        lab.write(&format!("{}/secrets.yaml", lab.secrets_dir()), "[");
        assert_eq!(ailments(lab), ["bad-secrets"]);
        lab.sh("lab-host stop-libvirtd").ok();
        assert_eq!(ailments(lab), ["no-libvirt"]);
    });
}

#[test]
fn slow_a_node_stuck_in_booting_is_not_healthy_although_kubernetes_is() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        lab.faults(CP1, &["waiting-extension"]);
        lab.just("up").exits(1).says("reboots every 70 minutes");
        lab.assert_ready(&[CP1]);
        assert_eq!(ailments(lab), ["talos-not-running"]);
        lab.just("health --table")
            .exits(4)
            .says("booting")
            .says("ext-acme");
        lab.just("MILNER_TIMEOUT=3s start")
            .exits(4)
            .says("ext-acme");
    });
}
