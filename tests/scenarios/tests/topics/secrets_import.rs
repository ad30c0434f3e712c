//! Secrets from talosctl and Terraform.

use milner_scenarios::{Desk, Shell, lab};

use super::changing::CP1;

const IMPORT: &str = "milner-talos --config milner.toml secrets import";

/// Makes `theirs/secrets.yaml` and `theirs/controlplane.yaml`. A bundle of Talos 1.6 needs no slow RSA key.
fn their_cluster(shell: &Shell) {
    shell
        .sh("mkdir theirs && cd theirs && talosctl gen secrets --talos-version v1.6")
        .ok();
    shell
        .sh("cd theirs && talosctl gen config c https://10.5.0.2:6443 --with-secrets secrets.yaml")
        .ok();
}

#[test]
fn imported_secrets_are_used_and_earlier_ones_are_set_aside() {
    let desk = Desk::http();
    desk.config("[cluster]\nsecrets_dir = 'keys'");
    their_cluster(&desk);
    let token = desk
        .sh("awk '/bootstraptoken/ { print $2 }' theirs/secrets.yaml")
        .ok()
        .text();
    desk.sh("milner-talos --config milner.toml render")
        .ok()
        .never_says(&token);
    let unused = desk.read("keys/secrets.yaml");

    desk.sh(&format!("{IMPORT} theirs/worker.yaml"))
        .error(2, "bad-secrets");
    let run = desk
        .sh(&format!("{IMPORT} theirs/controlplane.yaml"))
        .ok()
        .says("keys/secrets-")
        .never_says(&token);
    assert_eq!(run.at("/changes/0/action"), "replace");
    assert_eq!(
        desk.sh("cat keys/secrets-*.yaml").ok().text(),
        unused.trim_end()
    );
    desk.sh("milner-talos --config milner.toml render")
        .ok()
        .says(&token);

    let again = desk
        .sh(&format!("{IMPORT} <(cat theirs/secrets.yaml)"))
        .ok()
        .says("already holds");
    assert_eq!(again.at("/changes"), milner_scenarios::json!([]));
    assert_eq!(desk.sh("ls keys").ok().lines().len(), 2);
}

#[test]
fn slow_secrets_that_a_node_may_depend_on_are_never_replaced() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        their_cluster(lab);
        lab.sh(&format!("{IMPORT} theirs/secrets.yaml && talosctl gen secrets --talos-version v1.6 -o other.yaml"))
            .ok();
        lab.just("up").ok();
        lab.sh("talosctl --talosconfig theirs/talosconfig -e 10.5.0.2 -n 10.5.0.2 version")
            .ok();

        let knowing = "milner-state | milner-talos secrets import";
        lab.sh(&format!("{IMPORT} other.yaml"))
            .error(1, "secrets-in-use")
            .says(&format!("{knowing} other.yaml"));
        lab.sh(&format!("{knowing} other.yaml"))
            .error(1, "secrets-in-use")
            .says(CP1);

        // The wrong secrets give way to those that the node answers to.
        lab.sh(&format!("cp other.yaml {}/secrets.yaml", lab.secrets_dir()))
            .ok();
        lab.sh(&format!("{knowing} theirs/controlplane.yaml"))
            .ok()
            .says("the old ones are in");
        lab.just("plan --check").ok();

        lab.virsh(&format!("destroy {CP1}"));
        lab.sh(&format!("{knowing} other.yaml"))
            .error(1, "secrets-in-use");
        lab.just("MILNER_YES=1 down").ok();
        lab.sh(&format!("{knowing} other.yaml"))
            .ok()
            .says("the old ones are in");
    });
}
