//! What Kubernetes loses with a system disk or a drain is named first.

use milner_scenarios::{Lab, Value, json, lab};

use super::backup::back_up;
use super::changing::*;

fn create_volume(lab: &Lab, name: &str, node: Option<&str>, mut spec: Value) {
    spec["capacity"] = json!({"storage": "1Gi"});
    spec["accessModes"] = json!(["ReadWriteOnce"]);
    if !["cp", "unclaimed"].contains(&name) {
        spec["claimRef"] = json!({"namespace": "apps", "name": name});
    }
    if let Some(node) = node {
        let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        spec["nodeAffinity"] =
            json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
    }
    let object = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec});
    lab.write("volume.json", object.to_string());
    lab.kubectl("create --validate=false -f volume.json").ok();
}

/// The PersistentVolumes that a recipe shows as a `destroy` before it asks.
#[track_caller]
fn lost_by(lab: &Lab, recipe: &str) -> Vec<String> {
    let name = |row: &str| match row.split_whitespace().collect::<Vec<_>>()[..] {
        ["destroy", "lose", "persistent-volume", name, ..] => Some(name.to_owned()),
        _ => None,
    };
    refused(lab, recipe, 3)
        .stderr
        .lines()
        .filter_map(name)
        .collect()
}

#[test]
fn slow_each_wipe_lists_the_persistent_volumes_and_each_drain_the_pods_without_a_controller() {
    lab(|lab| {
        start(lab, "workers.volumes.data = '1GiB'");
        let csi = |driver: &str| json!({"csi": {"driver": driver, "volumeHandle": "1"}});
        create_volume(
            lab,
            "cp",
            Some(CP1),
            json!({"hostPath": {"path": "/var/local/a"}}),
        );
        create_volume(
            lab,
            "kept",
            Some(W1),
            json!({"local": {"path": "/var/mnt/data/a"}}),
        );
        create_volume(lab, "longhorn", None, csi("driver.longhorn.io"));
        create_volume(lab, "nas", None, csi("nfs.csi.k8s.io"));
        create_volume(lab, "unclaimed", None, csi("driver.longhorn.io"));
        create_volume(
            lab,
            "worker",
            Some(W1),
            json!({"local": {"path": "/var/mnt/database"}}),
        );

        assert_eq!(lost_by(lab, "down"), ["cp", "longhorn", "worker"]);
        assert_eq!(lost_by(lab, "rebuild worker-1"), ["longhorn", "worker"]);
        assert_eq!(
            lost_by(lab, "MILNER_YES=1 up --set workers.count=0"),
            ["longhorn", "worker"]
        );
        assert_eq!(
            lost_by(lab, &format!("restore {}", back_up(lab))),
            ["cp", "longhorn"]
        );
        assert_eq!(lost_by(lab, "reboot"), [""; 0]);

        lab.run_pods(&[W1]);
        let bare = json!({"spec": {"nodeName": W1}});
        lab.kubectl(&format!("run bare --image app --overrides '{bare}'"))
            .ok();
        for recipe in ["reboot worker-1", "up --set workers.count=0"] {
            let run = lab
                .just(&format!("MILNER_YES=1 MILNER_ALLOW=destroy {recipe}"))
                .ok();
            run.says("milner-worker-1: no controller will bring back default/bare\n");
        }
    });
}
