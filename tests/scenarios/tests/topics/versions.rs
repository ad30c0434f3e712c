//! Releases of Talos that are newer than milner, and `just outdated`.

use milner_scenarios::{Desk, HandmadeVm, Lab, Output, Value, json, lab};

use super::changing::*;
use super::upgrades::kubernetes_versions;

fn later_releases() -> Value {
    json!({
        "talos": ["v1.14.6", "v1.14.7", "v1.15.2", "v1.20.1", "v1.21.0-beta.1"],
        "kubernetes": ["v1.37.1"],
    })
}

#[track_caller]
fn outdated(lab: &Lab) -> Output {
    lab.sh("milner-image releases | milner-state outdated -")
        .ok()
}

#[track_caller]
fn contracts(lab: &Lab) -> String {
    lab.kubectl("get nodes -o jsonpath={.items[*].metadata.annotations.milner/contract}")
        .ok()
        .text()
}

#[test]
fn releases_are_the_newest_stable_patches_or_else_unknown() {
    let (desk, markers) = (Desk::http(), Desk::http());
    desk.factory.faults(later_releases());
    let all = desk.image("releases").ok();
    assert_eq!(
        all.at("/releases/talos/stable"),
        json!([
            "v1.20.1", "v1.15.2", "v1.14.7", "v1.13.9", "v1.12.11", "v1.11.6"
        ])
    );
    assert_eq!(all.at("/releases/kubernetes/stable/0"), "v1.37.1");
    assert_eq!(all.at("/releases/kubernetes/stable/8"), "v1.29.15");
    assert_eq!(desk.image("versions").ok().at("/latest"), "v1.20.1");

    let url = &markers.factory.url;
    desk.export(
        "MILNER_KUBERNETES_RELEASES_URL",
        &format!("{url}/kubernetes"),
    );
    for (down, unknown, known) in [
        (&markers, "kubernetes", "talos"),
        (&desk, "talos", "kubernetes"),
    ] {
        down.factory.faults(json!({"down": true}));
        let found = desk.image("releases --timeout 1s").ok();
        let reason = found.text_at(&format!("/releases/{unknown}/unknown"));
        assert!(reason.contains(&down.factory.url), "{reason}");
        found.text_at(&format!("/releases/{known}/stable/0"));
        down.factory.faults(json!({}));
    }

    let with_password = url.replace("://", "://me:hunter2@");
    desk.export("MILNER_KUBERNETES_RELEASES_URL", &with_password);
    desk.image("releases")
        .error(2, "bad-config")
        .never_says("hunter2");
}

#[test]
fn slow_outdated_leads_step_by_step_to_a_talos_that_milner_does_not_know() {
    lab(|lab| {
        let file = lab.path("milner.toml").display().to_string();
        let local = lab.path("milner.local.toml").display().to_string();
        lab.factory.faults(later_releases());
        lab.config("workers.count = 0\n[cluster]\nkubernetes_version = 'v1.32.13'");
        lab.write("milner.local.toml", "[cluster]\ntalos_version = 'v1.14.7'");
        lab.just("outdated")
            .ok()
            .says("Talos       unknown  v1.15.2, v1.20.1")
            .says("no node answers");
        lab.just("outdated --config absent.toml")
            .error(2, "no-config")
            .says_once("absent.toml");
        lab.just("up").ok();
        lab.create_keepsake();

        // Talos 1.15 would not run this Kubernetes.
        let found = outdated(lab);
        assert_eq!(found.at("/talos/runs"), json!(["v1.14.7"]));
        assert_eq!(found.at("/talos/next"), Value::Null);
        let reason = found.text_at("/talos/reasons/0");
        assert!(reason.contains("upgrade Kubernetes first"), "{reason}");
        assert_eq!(
            found.at("/kubernetes/newer"),
            json!(["v1.33.5", "v1.34.3", "v1.35.4", "v1.36.3", "v1.37.1"])
        );
        lab.just("outdated")
            .ok()
            .says(&format!("{file}:3: set `kubernetes_version = \"v1.33.5\"`"));
        lab.edit("v1.32.13", "v1.33.5");
        lab.just("outdated")
            .ok()
            .says("`just up`, as the config has v1.33.5");
        lab.just(RESTART).ok();

        let line = "talos_version = \"v1.15.2\"";
        assert_eq!(
            outdated(lab).at("/talos/next/edit"),
            json!({"place": format!("{local}:2"), "line": line, "add": false})
        );
        lab.write("milner.local.toml", format!("[cluster]\n{line}"));
        converge(lab, RESTART, &[CP1]);

        // With no version in the config, a new node gets the cluster's and not the default.
        lab.sh("rm milner.local.toml").ok();
        lab.config("\n[cluster]");
        converge(lab, "up", &[CP1, W1]);
        assert_eq!(lab.node(W1)["version"], "v1.15.2");
        assert_eq!(contracts(lab), "v1.14 v1.14");
        lab.just("outdated")
            .ok()
            .says("cannot go straight to v1.20.1")
            .says(&format!("{file}:2: add `kubernetes_version = \"v1.34.3\"`"));

        lab.factory.faults(json!({"down": true}));
        lab.just("outdated --timeout 1s")
            .ok()
            .says("Talos       v1.15.2  unknown")
            .says("Kubernetes  v1.33.5  unknown")
            .says("cannot reach the Image Factory");
    });
}

#[test]
fn slow_a_far_newer_talos_comes_up_and_its_extensions_can_be_reordered() {
    lab(|lab| {
        lab.factory.faults(later_releases());
        let image = "[image]\nboot = 'disk'\nextensions = ['nfsd', 'siderolabs/i915']";
        start(
            lab,
            &format!("workers.count = 0\n{image}\n[cluster]\ntalos_version = 'v1.20.1'"),
        );
        assert_eq!(lab.node(CP1)["version"], "v1.20.1");
        assert_eq!(kubernetes_versions(lab), ["v1.42.0"]);
        assert_eq!(contracts(lab), "v1.14");

        lab.edit("'nfsd', 'siderolabs/i915'", "'i915', 'siderolabs/nfsd'");
        settled(lab, &[CP1]);

        // This Talos lacks the call by which earlier ones pull an image ahead of time.
        let applies = lab.node(CP1)["applies"].clone();
        lab.just(&format!(
            "{RESTART} --set cluster.kubernetes_version=v1.43.99"
        ))
        .exits(1)
        .says("cannot pull registry.k8s.io/kube-apiserver:v1.43.99");
        assert_eq!(lab.node(CP1)["applies"], applies);
    });
}

#[test]
fn slow_a_newer_talos_is_adopted_with_the_newest_format_that_milner_knows() {
    lab(|lab| {
        lab.factory.faults(later_releases());
        let host = "<host mac='52:54:00:10:00:01' ip='10.5.0.2'/>";
        lab.handmade_network("control-plane-net", "cp-bridge", "10.5.0", host);
        lab.handmade_pool("talos-images", "/mnt/data/images/talos-kvm");
        lab.handmade_iso("talos-images", "talos.iso", "v1.15.2", "customization: {}");
        lab.handmade_vm(&HandmadeVm {
            name: CP1,
            number: 1,
            network: "control-plane-net",
            pool: "talos-images",
            disks: &["cp.qcow2"],
            isos: &["talos.iso"],
        });
        lab.virsh(&format!("start {CP1}"));
        let plain = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
        let installer =
            format!("--install-image factory.talos.dev/metal-installer/{plain}:v1.15.2");
        lab.handmade_cluster("v1.15.2", &["10.5.0.2"], &installer);

        let before = boots(lab, &[CP1]);
        let secrets = lab.path("secrets.yaml");
        lab.just(&format!("MILNER_YES=1 adopt {}", secrets.display()))
            .ok();
        lab.just("plan --check").ok();
        assert_eq!(boots(lab, &[CP1]), before);
        let cluster = lab.sh("milner-state").ok().at("/cluster");
        assert_eq!(cluster["talos_version"], "v1.15.2");
        assert_eq!(cluster["live"]["contract"], "v1.14");
    });
}
