//! What milner generates before any patch.

use milner_model::{Code, TalosVersion};
use serde_json::json;

use super::*;

#[test]
fn configs_differ_from_talosctl_s_only_where_meant() {
    let dir = tempfile::tempdir().unwrap();
    talosctl(dir.path(), "gen secrets").unwrap();
    let secrets = Secrets::load(dir.path()).unwrap().unwrap();
    let spec = document("");
    for (contract, node, role) in [
        (11, CP, "controlplane"),
        (11, WORKER, "worker"),
        (12, CP, "controlplane"),
        (12, WORKER, "worker"),
    ] {
        let arguments = format!(
            "gen config milner https://10.5.0.2:6443 --with-secrets secrets.yaml --talos-version v1.{contract} \
             --kubernetes-version 1.34.1 --install-disk /dev/vda --install-image {INSTALLER} -t {role} -o -"
        );
        let mut expected = values(&talosctl(dir.path(), &arguments).unwrap());
        let machine = &mut expected[0]["machine"];
        machine["network"] = json!({ "interfaces": [{ "deviceSelector": { "driver": "virtio_net" }, "dhcp": true }] });
        machine["nodeAnnotations"] = json!({ "milner/contract": format!("v1.{contract}") });
        if node == WORKER {
            machine["nodeLabels"] = json!({ "node-role": "worker" });
        }
        if contract == 11 {
            machine["network"]["hostname"] = node.into();
        } else {
            expected[1] =
                json!({ "apiVersion": "v1alpha1", "kind": "HostnameConfig", "hostname": node });
        }
        if contract == 12 && node == CP {
            expected[0]["cluster"]["apiServer"]["certSANs"] = json!(["10.5.0.2"]);
        }
        // With documentation on, talosctl also prints these while they are empty.
        expected[0]["machine"]
            .as_object_mut()
            .unwrap()
            .retain(|key, value| key == "certSANs" || *value != json!({}));
        expected[0]["cluster"]
            .as_object_mut()
            .unwrap()
            .retain(|_, value| *value != json!([]));
        let ours = render(
            &spec,
            spec.node(node).unwrap(),
            &settings(contract),
            &secrets,
            INSTALLER,
        )
        .unwrap();
        assert_eq!(values(&ours.to_yaml()), expected, "{role} of v1.{contract}");
    }
}

#[test]
fn every_shape_is_valid_and_gives_its_settings_back() {
    let volumes = "volumes = { data = \"1GiB\", a-rather-long-volume-name = \"1GiB\" }";
    let toml =
        format!("host.arch = 'arm64'\n[control_plane]\ncount = 3\n{volumes}\n[workers]\n{volumes}");
    let full = milner_config::from_text(&toml, Path::new("/nonexistent")).unwrap();
    for contract in 11..=14 {
        let with_vip = Settings {
            vip: full.network.vip,
            ..settings(contract)
        };
        for (spec, settings) in [(&document(""), settings(contract)), (&full, with_vip)] {
            for node in [CP, WORKER] {
                let config = rendered(spec, node, &settings, &[]).unwrap();
                validate(&config).unwrap();
                assert_eq!(
                    config.to_yaml(),
                    rendered(spec, node, &settings, &[]).unwrap().to_yaml()
                );
                let live = MachineConfig::parse(reencoded(&config).as_bytes()).unwrap();
                assert_eq!(live.hostname(), Some(node));
                assert_eq!(
                    milner_talos_config::diff(&live, &config, &Default::default()),
                    []
                );
                if node == CP {
                    assert_eq!(live.settings(Minor(99)).unwrap(), settings);
                }
            }
        }
    }
}

#[test]
fn the_vip_is_in_the_certificate_while_the_endpoint_is_elsewhere() {
    let spec = document("control_plane.count = 3");
    let settings = Settings {
        vip: spec.network.vip,
        ..settings(13)
    };
    let main = &values(
        &rendered(&spec, "milner-cp-2", &settings, &[])
            .unwrap()
            .to_yaml(),
    )[0];
    assert_eq!(
        main["cluster"]["apiServer"]["certSANs"],
        json!(["10.5.0.2", "10.5.0.10", "10.5.0.3"])
    );
    assert_eq!(
        main["machine"]["network"]["interfaces"][0]["vip"]["ip"],
        "10.5.0.10"
    );
}

#[test]
fn a_worker_has_no_private_key_and_no_label_that_its_kubelet_may_not_set() {
    let spec =
        document(r#"workers.labels = { "node-role.kubernetes.io/worker" = "", on = "010" }"#);
    let text = rendered(&spec, WORKER, &settings(13), &[])
        .unwrap()
        .to_yaml();
    assert!(
        text.lines()
            .filter(|line| line.trim().starts_with("key:"))
            .all(|line| line.ends_with("\"\""))
    );
    assert!(!text.contains("node-role.kubernetes.io") && !text.contains("secretbox"));
    assert!(text.contains(r#""on": "010""#));
}

#[test]
fn without_workers_the_control_planes_take_the_work() {
    let delete = "machine: {nodeLabels: {node.kubernetes.io/exclude-from-external-load-balancers: {$patch: delete}}}";
    for patches in [&[][..], &[delete]] {
        let config = rendered(&document("workers.count = 0"), CP, &settings(13), patches).unwrap();
        validate(&config).unwrap();
        let main = &values(&config.to_yaml())[0];
        assert_eq!(main["cluster"]["allowSchedulingOnControlPlanes"], true);
        assert_eq!(main["machine"]["nodeLabels"], json!({}));
    }
}

#[test]
fn a_node_with_volumes_names_every_disk_by_its_serial() {
    let config = rendered(
        &document("workers.volumes.data = \"1GiB\""),
        WORKER,
        &settings(13),
        &[],
    )
    .unwrap();
    let documents = values(&config.to_yaml());
    assert_eq!(
        documents[0]["machine"]["install"]["disk"],
        "/dev/disk/by-id/virtio-system"
    );
    assert_eq!(
        documents[2]["provisioning"]["diskSelector"]["match"],
        "'/dev/disk/by-id/virtio-vol-data' in disk.symlinks"
    );
}

#[test]
fn a_config_without_the_annotation_takes_the_fallback_contract() {
    let config = control_plane(13, &["machine: {nodeAnnotations: {$patch: delete}}"]).unwrap();
    assert_eq!(config.settings(Minor(12)).unwrap().contract, Minor(12));
}

#[test]
fn kubernetes_must_be_in_the_release_s_range() {
    for (talos, oldest, newest) in [
        ("1.11.6", 29, 34),
        ("1.12.0", 30, 35),
        ("1.13.9", 31, 36),
        ("1.14.0-rc.1", 32, 37),
    ] {
        let talos: TalosVersion = talos.parse().unwrap();
        let check = |minor| talos.check_runs(&format!("1.{minor}.9").parse().unwrap());
        let outcomes = [oldest - 1, oldest, newest, newest + 1]
            .map(|minor| check(minor).map_err(|error| error.code));
        let refused = || Err(Code::KubernetesVersion);
        assert_eq!(outcomes, [refused(), Ok(()), Ok(()), refused()]);
        talos.check_runs(&talos.default_kubernetes()).unwrap();
    }
}
