//! The real tier: real Talos and Kubernetes in each VM. `just test-real DIR` runs these, and nothing else does.
//!
//! An emulated cluster takes minutes to come up, so each test takes one through several changes.

use milner_scenarios::{Lab, checkout, eventually, json, real_lab};

use super::changing::*;

const WITH_A_VOLUME: &str = "[workers]\nvolumes = { data = '1GiB' }\n";

/// Makes every config ask for the images that docs/real-talos.md lists, and allow for emulation.
fn fit_the_config_to_the_lab(lab: &Lab) {
    let patches = checkout().join("scripts/lab.d");
    let (mirror, emulated) = (patches.join("mirror.yaml"), patches.join("emulated.yaml"));
    // An emulated guest with two processors spends half of its time on keeping them in step.
    let config = format!(
        "cluster = {{ kubernetes_version = 'v1.34.3', patches = [{mirror:?}, {emulated:?}] }}\n\
         control_plane.vcpus = 1\nworkers.vcpus = 1"
    );
    lab.write("milner.local.toml", config);
    lab.export("MILNER_TIMEOUT", "30m");
}

fn ip_of(node: &str) -> &'static str {
    match node {
        CP1 => "10.5.0.2",
        W1 => "10.5.0.20",
        _ => panic!("{node} has no address here"),
    }
}

/// A file on a node, as talosctl reads it.
#[track_caller]
fn read(lab: &Lab, node: &str, path: &str) -> String {
    lab.talosctl(&format!("-e {0} -n {0} read {path}", ip_of(node)))
        .ok()
        .text()
}

#[track_caller]
fn boot_id(lab: &Lab, node: &str) -> String {
    read(lab, node, "/proc/sys/kernel/random/boot_id")
}

/// Runs a shell line in a pod that has the worker's volume at /data, and returns what it printed.
///
/// The volume gets there by the PersistentVolume and the claim of examples/volume.yaml.
#[track_caller]
fn in_a_pod(lab: &Lab, line: &str) -> String {
    lab.kubectl("apply -f $CHECKOUT/examples/volume.yaml").ok();
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "app"},
        "spec": {
            "restartPolicy": "Never",
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            "containers": [{
                "name": "app",
                "image": "docker.io/library/busybox:1.37",
                "command": ["sh", "-c", line],
                "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            }],
        },
    });
    lab.write("pod.json", pod.to_string());
    eventually("pods have their service account", || {
        lab.kubectl("get serviceaccount default").succeeded()
    });
    lab.kubectl("create -f pod.json").ok();

    let phase = || {
        lab.kubectl("get pod app -o jsonpath={.status.phase}")
            .text()
    };
    eventually("the pod has ended", || {
        ["Succeeded", "Failed"].contains(&phase().as_str())
    });
    let printed = lab.kubectl("logs app").ok().text();
    assert_eq!(phase(), "Succeeded", "{printed}");
    lab.kubectl("delete pod app").ok();
    printed
}

#[track_caller]
fn assert_the_volume_is_whole(lab: &Lab) {
    assert_eq!(in_a_pod(lab, "cat /data/keepsake"), "irreplaceable");
}

#[test]
fn real_a_cluster_keeps_its_volume_through_patches_a_stop_and_a_rebuild() {
    real_lab(|lab| {
        fit_the_config_to_the_lab(lab);
        start(lab, WITH_A_VOLUME);
        is_healthy_and_stays_as_it_is(lab);
        in_a_pod(lab, "echo irreplaceable >/data/keepsake");
        takes_a_live_patch(lab);
        takes_a_patch_that_needs_a_reboot(lab);
        stops_and_starts(lab);
        rebuilds_its_worker(lab);
    });
}

fn is_healthy_and_stays_as_it_is(lab: &Lab) {
    // Until these have their images, an emulated node is too busy to pass its own health checks.
    for workload in [
        "daemonset/kube-flannel",
        "daemonset/kube-proxy",
        "deployment/coredns",
    ] {
        lab.kubectl(&format!(
            "-n kube-system rollout status {workload} --timeout 20m --request-timeout 0"
        ))
        .ok();
    }
    settled(lab, &[CP1, W1]);
    lab.just("health --wait").ok();
    lab.sh("milner-state spec | milner-talos inspect --table")
        .ok();
    // The one processor is all that is wrong with the nodes.
    let findings = lab.sh("milner-state doctor | jq '[.findings[] | select(.node != null).code]'");
    assert_eq!(findings.json(), json!(["below-minimum"]));

    let (host, boots) = (lab.snapshot(), [CP1, W1].map(|node| boot_id(lab, node)));
    lab.just("up").ok().says("No changes");
    lab.assert_unchanged(&host);
    assert_eq!([CP1, W1].map(|node| boot_id(lab, node)), boots);
}

fn takes_a_live_patch(lab: &Lab) {
    let boot = boot_id(lab, W1);
    lab.config(&format!(
        "{WITH_A_VOLUME}patches = [{{ machine.sysctls.'vm.swappiness' = '17' }}]"
    ));
    converge(lab, "up", &[CP1, W1]);
    eventually("the sysctl is set", || {
        read(lab, W1, "/proc/sys/vm/swappiness") == "17"
    });
    assert_eq!(boot_id(lab, W1), boot);
}

fn takes_a_patch_that_needs_a_reboot(lab: &Lab) {
    let boot = boot_id(lab, W1);
    let file = "{ path = '/var/note', op = 'create', permissions = 0o644, content = 'new' }";
    lab.config(&format!(
        "{WITH_A_VOLUME}patches = [{{ machine.files = [{file}] }}]"
    ));
    lab.just("up").exits(3);
    converge(lab, RESTART, &[CP1, W1]);
    assert_ne!(boot_id(lab, W1), boot);
    assert_eq!(read(lab, W1, "/var/note"), "new");
}

fn stops_and_starts(lab: &Lab) {
    lab.just("MILNER_YES=1 stop").ok();
    assert_eq!(lab.virsh("list --name").text(), "");
    lab.just("health").exits(4).says("vm-not-running");
    lab.just("start").ok().says("is healthy");
    settled(lab, &[CP1, W1]);
    assert_the_volume_is_whole(lab);
}

fn rebuilds_its_worker(lab: &Lab) {
    lab.config(WITH_A_VOLUME);
    converge(lab, "MILNER_YES=1 rebuild worker-1", &[CP1, W1]);
    lab.talosctl(&format!("-n {} read /var/note", ip_of(W1)))
        .exits(1)
        .says("no such file");
    assert_the_volume_is_whole(lab);
}

#[test]
fn real_a_cluster_is_restored_and_goes_down_but_for_its_volume() {
    real_lab(|lab| {
        fit_the_config_to_the_lab(lab);
        start(lab, &format!("image.boot = 'disk'\n{WITH_A_VOLUME}"));
        in_a_pod(lab, "echo irreplaceable >/data/keepsake");
        is_restored_from_a_backup(lab);
        goes_down_but_for_its_volume(lab);
    });
}

fn is_restored_from_a_backup(lab: &Lab) {
    let archive = lab.just("backup").ok().text();
    lab.kubectl("delete configmap keepsake").ok();
    converge(lab, &format!("MILNER_YES=1 restore {archive}"), &[CP1, W1]);
    assert_the_volume_is_whole(lab);
}

fn goes_down_but_for_its_volume(lab: &Lab) {
    let volume = lab.image_of(W1, "data");
    lab.just("MILNER_YES=1 down").ok();
    assert_eq!(lab.domains(), [""; 0]);
    assert_eq!(
        lab.root("find /var/lib/libvirt -name '*.qcow2' -o -name '*.iso'")
            .ok()
            .lines(),
        [volume]
    );
}

#[test]
fn real_a_control_plane_from_a_disk_image_is_upgraded() {
    real_lab(|lab| {
        fit_the_config_to_the_lab(lab);
        let system = || {
            lab.kubectl("get nodes -o jsonpath='{.items[*].status.nodeInfo.osImage}'")
                .ok()
                .text()
        };
        start(
            lab,
            "cluster.talos_version = 'v1.13.8'\nimage.boot = 'disk'\nworkers.count = 0",
        );
        assert_eq!(system(), "Talos (v1.13.8)");

        lab.edit("v1.13.8", "v1.13.9");
        converge(lab, RESTART, &[CP1]);
        assert_eq!(system(), "Talos (v1.13.9)");
    });
}

#[test]
fn real_one_control_plane_grows_to_three_and_back() {
    real_lab(|lab| {
        fit_the_config_to_the_lab(lab);
        start(
            lab,
            "image.boot = 'disk'\ncontrol_plane.count = 1\nworkers.count = 0",
        );

        lab.edit("control_plane.count = 1", "control_plane.count = 3");
        converge(lab, "up", &[CP1, CP2, CP3]);
        assert_eq!(lab.etcd_members("10.5.0.4"), [CP1, CP2, CP3]);
        lab.kubectl("config view")
            .ok()
            .says("https://10.5.0.10:6443");

        lab.edit("control_plane.count = 3", "control_plane.count = 1");
        converge(lab, DESTROY, &[CP1]);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1]);
    });
}
