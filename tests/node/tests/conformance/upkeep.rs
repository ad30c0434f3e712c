//! Upgrades, snapshots, power and logs.

use crate::lab::{Vm, eventually, generate_configs, in_lab, refused, sh};

const POD_IMAGES: &str = "kubectl --request-timeout 3s -n kube-system get pods -o json | jq -r '.items[] \
    | select(any(.status.conditions[]?; .type == \"Ready\" and .status == \"True\")) | .spec.containers[0].image' \
    | sed s,.*/,, | sort -u | xargs";

/// A Factory installer with one extension.
fn factory_image(version: &str) -> String {
    let schematic = r#"{"customization": {"systemExtensions": {"officialExtensions": ["siderolabs/iscsi-tools"]}}}"#;
    let id = sh(&format!(
        "curl -sf -d '{schematic}' $MILNER_FACTORY_URL/schematics | jq -r .id"
    ));
    format!("factory.talos.dev/metal-installer/{id}:{version}")
}

fn upgrade(vm: &Vm, image: &str) -> String {
    // talosctl 1.13 waits whenever it is the one to drain, and the stand-in has no events to wait for.
    let drains_itself = sh("talosctl upgrade --help").contains("--drain");
    let flags = if drains_itself {
        "--wait=false --drain=false"
    } else {
        "--wait=false"
    };
    vm.talosctl(&format!("upgrade {flags} --image {image}"))
}

#[test]
fn slow_a_node_upgrades_drains_and_rolls_back_as_talos_does() {
    in_lab(|| {
        let (cp, worker) = (Vm::start(2, "TALOS_V1_11_1"), Vm::start(3, "TALOS_V1_11_1"));
        generate_configs(
            "v1.11.1",
            "10.5.0.2",
            "--install-image ghcr.io/siderolabs/installer:v1.11.1",
        );
        cp.install("-f controlplane.yaml");
        worker.install("-f worker.yaml");
        eventually(&cp.talosctl("bootstrap"), "");
        sh(&cp.talosctl("kubeconfig"));
        worker.readiness_is("True");
        worker.reports(r#".version == "v1.11.1" and .schematic == null"#);
        let pods = "kube-apiserver:v1.34.0 kube-controller-manager:v1.34.0 kube-proxy:v1.34.0 kube-scheduler:v1.34.0";
        eventually(POD_IMAGES, pods);
        sh(
            "kubectl -n kube-system rollout status ds/kube-proxy; kubectl -n kube-system rollout status deploy/coredns",
        );

        // What a manifest made does not follow the config, until a client syncs it.
        sh("sed -i '/kube-proxy/s/v1.34.0/v1.34.1/' controlplane.yaml");
        sh(&cp.talosctl("apply-config -m no-reboot -f controlplane.yaml"));
        let synced =
            sh(&cp
                .talosctl("upgrade-k8s --to 1.34.1 --with-docs=false --with-examples=false 2>&1"));
        assert!(
            synced
                .lines()
                .any(|line| line.starts_with('+') && line.contains("kube-proxy:v1.34.1")),
            "{synced}"
        );
        worker.node_shows(".status.nodeInfo.kubeletVersion", "v1.34.1");
        eventually(POD_IMAGES, &pods.replace("v1.34.0", "v1.34.1"));
        refused(
            &cp.talosctl("image pull registry.k8s.io/kube-proxy:v1.34.99"),
            "NotFound",
        );

        let unknown = format!(
            "factory.talos.dev/metal-installer/{}:v1.12.6",
            "1".repeat(64)
        );
        for image in [
            &unknown,
            &factory_image("v1.12.77"),
            "ghcr.io/siderolabs/installer:v1.14.0-rc.1",
        ] {
            refused(&upgrade(&worker, image), "not found");
        }

        let owner = r#"[{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "1", "controller": true}]"#;
        for (name, owners) in [("owned", owner), ("bare", "[]")] {
            let pod = format!(
                r#"{{"metadata": {{"ownerReferences": {owners}}}, "spec": {{"nodeName": "n3"}}}}"#
            );
            sh(&format!("kubectl run {name} --image x --overrides '{pod}'"));
        }
        // The call is accepted, the node drains, and only the installer finds the step too long.
        sh(&upgrade(&worker, &factory_image("v1.14.0-rc.1")));
        worker.reports(r#".boots == 3 and .stage == "running" and (.install_error | test("1.11.1 is too old"))"#);
        assert_eq!(sh("kubectl get pods -o name"), "pod/bare");
        worker.node_shows(".spec.unschedulable", "");

        worker.set_faults("upgrade-hangs upgrade-rolls-back");
        sh(&upgrade(&worker, &factory_image("v1.12.6")));
        worker.reports(r#".version == "v1.12.6" and .ip == null"#);
        worker.node_shows(".spec.unschedulable", "true");
        worker.set_faults("upgrade-rolls-back");
        worker.reports(r#".version == "v1.11.1" and .stage == "running" and .rollbacks == 1"#);
        worker.node_shows(".spec.unschedulable", "");

        worker.set_faults("");
        sh("kubectl cordon n3");
        sh(&upgrade(&worker, &factory_image("v1.13.9")));
        worker.node_shows(".status.nodeInfo.osImage", "Talos (v1.13.9)");
        worker.node_shows(".spec.unschedulable", "true");
        worker.answers();
        assert!(sh(&worker.talosctl("service")).contains("ext-iscsid"));
        sh(&worker.talosctl("rollback"));
        worker.node_shows(".status.nodeInfo.osImage", "Talos (v1.11.1)");

        worker.answers();
        let boot = worker.report()["boot_id"].clone();
        sh(&worker.talosctl("reboot --wait=false --mode powercycle"));
        worker.reports(&format!(
            r#".boot_id != {boot} and .stage == "running" and .last_stop_clean"#
        ));
        worker.answers();
        sh("kubectl uncordon n3");
        sh(&worker.talosctl("shutdown --wait=false"));
        eventually("virsh domstate n3", "shut off");
        worker.node_shows(r".metadata.annotations.talos\.dev/cordoned", "true");
    });
}

#[test]
fn slow_a_snapshot_restores_a_cluster_and_a_damaged_one_does_not() {
    in_lab(|| {
        let (old, new) = (Vm::start(2, "TALOS_V1_13_9"), Vm::start(3, "TALOS_V1_13_9"));
        let cni = serde_json::json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "cilium"}, "spec": {
            "selector": {"matchLabels": {"a": "b"}},
            "template": {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "c", "image": "c"}]}},
        }});
        let patch = serde_json::json!({"cluster": {"inlineManifests": [{"name": "cni", "contents": cni.to_string()}]}});
        let bare =
            r#"{"cluster": {"network": {"cni": {"name": "none"}}, "proxy": {"disabled": true}}}"#;
        generate_configs(
            "v1.13.9",
            "10.5.0.2",
            &format!("--with-cluster-discovery=false --config-patch '{bare}'"),
        );
        old.install("-f controlplane.yaml");
        eventually(&old.talosctl("bootstrap"), "");
        sh(&old.talosctl("kubeconfig"));
        old.reports(r#".stage == "running""#);
        eventually(
            "kubectl describe node n2 | grep -c 'KubeletNotReady.*cni plugin not initialized'",
            "1",
        );
        sh(&old.talosctl(&format!("apply-config -f controlplane.yaml -p '{patch}'")));
        old.readiness_is("True");
        assert_eq!(sh("kubectl get ds -A -o name"), "daemonset.apps/cilium");

        sh("kubectl create secret generic keepsake --from-literal a=b");
        sh(&old.talosctl("etcd snapshot good.db"));
        assert!(sh(&old.talosctl("logs etcd --tail 1")).contains("{\"level\""));
        old.set_faults("cut-snapshot");
        refused(
            &old.talosctl("etcd snapshot cut.db"),
            "sha256 checksum not found",
        );
        refused(
            &old.talosctl("bootstrap --recover-from good.db"),
            "etcd data directory is not empty",
        );
        sh("virsh destroy n2; sed -i s/10.5.0.2:6443/10.5.0.3:6443/ controlplane.yaml kubeconfig");

        new.set_faults("no-dns");
        new.install("-f controlplane.yaml");
        eventually(
            &new.talosctl(
                "dmesg | grep -c 'retrying error: failed to pull image.*server misbehaving'",
            ),
            "1",
        );
        new.set_faults("stall-service-pull");
        eventually(
            &new.talosctl(
                "dmesg | grep -c 'failed to pull image \"registry.k8s.io/etcd.*i/o timeout'",
            ),
            "1",
        );
        refused(&new.talosctl("logs etcd"), "was not registered");
        new.set_faults("");

        // Only the checksum is wrong, which Talos finds after it has answered.
        sh("head -c -32 good.db > bad.db; head -c 32 /dev/zero >> bad.db");
        sh(&new.talosctl("bootstrap --recover-from bad.db"));
        eventually(
            &new.talosctl("service | grep -c 'etcd *Failed.*expected sha256'"),
            "1",
        );
        refused(
            &new.talosctl("bootstrap --recover-from good.db"),
            "etcd data directory is not empty",
        );
        sh(
            "virsh destroy n3; lab-root qemu-img create -f qcow2 n3-system.qcow2 10G; virsh start n3",
        );
        new.install("-f controlplane.yaml");
        new.reports(r#".installs == 1 and .stage == "booting""#);
        eventually(
            &new.talosctl("bootstrap --recover-from good.db >/dev/null"),
            "",
        );
        eventually(
            "kubectl --request-timeout 3s get secret keepsake -o jsonpath={.data.a}",
            "Yg==",
        );
        assert_eq!(
            sh(&new.talosctl("etcd members | awk 'NR > 1 { print $3 }'")),
            "n3"
        );
    });
}

/// Only talosctl 1.13 knows these calls, so this runs in `just test-real`.
#[test]
fn real_talosctl_upgrades_a_node_through_the_lifecycle_calls() {
    in_lab(|| {
        assert!(
            sh("talosctl version --client --short").contains("v1.13."),
            "MILNER_TALOSCTL must name talosctl 1.13"
        );
        let node = Vm::start(2, "TALOS_V1_13_8");
        generate_configs("v1.13.8", "10.5.0.2", "");
        node.install("-f controlplane.yaml");
        eventually(&node.talosctl("bootstrap"), "");
        sh(&node.talosctl("kubeconfig"));
        node.readiness_is("True");

        let install = |image: &str| node.talosctl(&format!("upgrade --no-reboot --image {image}"));
        refused(&install(&factory_image("v1.13.77")), "not found");
        node.set_faults("fail-upgrade");
        refused(&install(&factory_image("v1.13.9")), "exit code 1");
        node.set_faults("");
        sh(&install(&factory_image("v1.13.9")));
        node.reports(r#".upgrades == 1 and .upgrade_api == "lifecycle" and .version == "v1.13.8""#);

        sh(&node.talosctl("reboot --wait=false"));
        node.node_shows(".status.nodeInfo.osImage", "Talos (v1.13.9)");
    });
}
