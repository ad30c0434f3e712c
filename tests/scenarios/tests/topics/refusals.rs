//! `just up` when it cannot work: one clear error, and nothing half-made.

use milner_scenarios::{Lab, Output, json, lab};

#[track_caller]
fn refused(lab: &Lab, exit: i32) -> Output {
    let before = lab.snapshot();
    let output = lab
        .just("up")
        .exits(exit)
        .says_once("error:  ")
        .says_once("hint:")
        .never_says("panicked");
    lab.assert_unchanged(&before);
    output
}

#[test]
fn a_bad_iso_or_a_factory_error_makes_nothing() {
    lab(|lab| {
        lab.export("MILNER_TIMEOUT", "3s");
        for (faults, text) in [
            (json!({"damage": "truncated"}), "cut short"),
            (json!({"damage": "corrupt"}), "not an ISO 9660"),
            (json!({"damage": "wrong-arch"}), "64, not a"),
            (json!({"errors": 1000}), "500 Internal Server Error"),
        ] {
            lab.factory.faults(faults);
            refused(lab, 1).says(text);
        }
        lab.sh(&format!("test ! -e {}", lab.secrets_dir())).ok();
    });
}

#[test]
fn with_no_way_to_the_factory_up_names_iso_and_demo() {
    lab(|lab| {
        lab.root("iptables -A INPUT -p tcp --dport 8480 -j DROP")
            .ok();
        // Silently dropped, refused, no route, no such name. None of these leaves the lab.
        for factory in [
            &lab.factory.url,
            "http://127.0.0.1:8481",
            "https://10.5.0.99",
            "https://factory.invalid",
        ] {
            lab.config(&format!("[image]\nfactory = '{factory}'"));
            refused(lab, 1)
                .says(factory)
                .says("[image] iso")
                .says("just demo")
                .says("trying the Factory again");
        }
        lab.sh(&format!("test ! -e {}", lab.secrets_dir())).ok();
    });
}

#[test]
fn a_bad_config_is_named() {
    lab(|lab| {
        lab.write("patch.yaml", "machine: [");
        for (config, text) in [
            ("[control_plane]\ncount = 2", "control_plane.count"),
            ("[workers]\nmemory = 'lots'", "workers.memory"),
            ("[workers]\nmemroy = '4GiB'", "memroy"),
            ("[network]\ncidr = '10.5.0.0/33'", "network.cidr"),
            ("[cluster]\ntalos_version = 'latest'", "talos_version"),
            ("[cluster]\npatches = ['patch.yaml']", "patch.yaml"),
            ("[image]\nextensions = ['tailscal']", "tailscal"),
            ("[cluster", "milner.toml"),
        ] {
            lab.config(config);
            refused(lab, 2).says(text);
        }
        std::fs::remove_file(lab.path("milner.toml")).unwrap();
        refused(lab, 2).says("milner.toml");
    });
}

#[test]
fn an_absent_libvirt_is_named() {
    lab(|lab| {
        lab.sh("lab-host stop-libvirtd").ok();
        for recipe in ["up", "MILNER_YES=1 down"] {
            lab.just(recipe)
                .exits(1)
                .says_once("error:  ")
                .says("qemu:///system");
        }
        for tool in ["milner-net", "milner-vm"] {
            lab.sh(&format!(
                "milner-state spec | milner-image fetch | {tool} apply"
            ))
            .any_error(1)
            .says("qemu:///system");
        }
        lab.sh("lab-host start-libvirtd").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn what_has_our_name_and_is_not_ours_is_refused_and_left_alone() {
    lab(|lab| {
        let domain = "<domain type='qemu'><name>milner-worker-1</name><memory>65536</memory><os><type arch='x86_64'>hvm</type></os></domain>";
        let pool = "<pool type='dir'><name>talos-images</name><target><path>/mnt/theirs</path></target></pool>";
        for (kind, name, xml) in [
            (
                "net-",
                "control-plane-net",
                "<network><name>control-plane-net</name></network>",
            ),
            (
                "net-",
                "milner-milner-record",
                "<network><name>milner-milner-record</name></network>",
            ),
            ("pool-", "talos-images", pool),
            ("", "milner-worker-1", domain),
        ] {
            lab.write("theirs.xml", xml);
            lab.virsh(&format!("{kind}define theirs.xml"));
            let before = lab.snapshot();
            refused(lab, 1).says(name);
            lab.just("MILNER_YES=1 down").never_says("panicked");
            lab.assert_unchanged(&before);
            lab.virsh(&format!("{kind}undefine {name}"));
        }
    });
}

#[test]
fn a_strangers_file_where_a_disk_belongs_is_refused_and_left_alone() {
    lab(|lab| {
        let file = "/var/lib/libvirt/images/talos-kvm/milner-cp-1-disk.qcow2";
        lab.root(&format!(
            "mkdir -p $(dirname {file}) && echo precious > {file}"
        ))
        .ok();
        lab.just("up").exits(1).says("milner-cp-1-disk.qcow2");
        assert_eq!(lab.domains(), [""; 0]);
        lab.just("MILNER_YES=1 down").ok();
        assert_eq!(lab.root(&format!("cat {file}")).ok().text(), "precious");
    });
}
