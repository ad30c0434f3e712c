//! `just up` from nothing to a working cluster, and `just down` back to nothing.

use milner_scenarios::{Desk, Lab, big_lab, checkout, json, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const PLAIN: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";
const TAILSCALE: &str = "4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b";

fn assert_one_and_one(lab: &Lab) {
    lab.assert_ready(&[CP, WORKER]);
    assert_eq!(lab.labelled("node-role=worker"), [WORKER]);
    assert_eq!(lab.etcd_members("10.5.0.2"), [CP]);
}

fn assert_comes_up_with(lab: &Lab, version: &str, schematic: &str) {
    lab.just("up").ok();
    assert_one_and_one(lab);
    for (node, ip) in [(CP, "10.5.0.2"), (WORKER, "10.5.0.20")] {
        lab.talosctl(&format!("-e {ip} -n {ip} version | sed -n '/^Server/,$p'"))
            .ok()
            .says(version);
        assert_eq!(
            lab.node(node)["installer_image"],
            format!("127.0.0.1:8480/metal-installer/{schematic}:{version}")
        );
    }
}

#[test]
fn talos_1_11_from_a_local_iso_with_no_factory() {
    lab(|lab| {
        lab.config("[cluster]\ntalos_version = 'v1.11.6'\n[image]");
        let iso = lab
            .sh("milner-state spec | milner-image fetch")
            .ok()
            .text_at("/image/resolved/path");
        lab.sh(&format!(
            "mv {iso} talos.iso && rm -r $XDG_CACHE_HOME/milner"
        ))
        .ok();
        lab.edit("[image]", "[image]\niso = 'talos.iso'");
        lab.factory.faults(json!({"down": true}));
        assert_comes_up_with(lab, "v1.11.6", PLAIN);
    });
}

#[test]
fn talos_1_12_with_tailscale() {
    lab(|lab| {
        lab.write(
            "ts.yaml",
            "{apiVersion: v1alpha1, kind: ExtensionServiceConfig, name: tailscale, environment: [TS_AUTHKEY=x]}",
        );
        lab.config(&format!(
            "[cluster]\ntalos_version = 'v1.12.11'\npatches = ['ts.yaml']\n[image]\nschematic = '{TAILSCALE}'"
        ));
        assert_comes_up_with(lab, "v1.12.11", TAILSCALE);
    });
}

#[test]
fn talos_1_14() {
    lab(|lab| {
        lab.config("[cluster]\ntalos_version = 'v1.14.0-rc.1'");
        assert_comes_up_with(lab, "v1.14.0-rc.1", PLAIN);
    });
}

#[test]
fn the_defaults_come_up_stay_up_go_down_and_come_up_again() {
    lab(|lab| {
        lab.just("up").ok().says("just env");
        assert_one_and_one(lab);
        assert_eq!(lab.virsh("list --autostart --name").lines(), [CP, WORKER]);
        assert_eq!(
            lab.virsh("net-list --autostart --name").lines(),
            ["control-plane-net"]
        );
        lab.virsh("net-dhcp-leases control-plane-net --mac 52:54:0a:05:00:14")
            .says("10.5.0.20/24");

        let secrets = || {
            lab.sh(&format!(
                "cd {} && stat -c '%n %a %i %y' *",
                lab.secrets_dir()
            ))
            .ok()
            .lines()
        };
        let (host, files, requests, node) = (
            lab.snapshot(),
            secrets(),
            lab.factory.requests(),
            lab.node(CP),
        );
        lab.just("up").ok();
        lab.assert_unchanged(&host);
        assert_eq!(
            (secrets(), lab.factory.requests(), lab.node(CP)),
            (files, requests, node)
        );

        lab.just("down").exits(3);
        lab.assert_unchanged(&host);
        for _ in 0..2 {
            lab.just("MILNER_YES=1 down").ok();
            lab.assert_host_is_empty();
        }
        lab.factory.faults(json!({"down": true}));
        lab.just("up").ok();
        assert_one_and_one(lab);
    });
}

#[test]
fn long_three_control_planes_and_two_workers_from_the_ha_example() {
    big_lab(|lab| {
        lab.config(&lab.read(checkout().join("examples/ha.toml").to_str().unwrap()));
        lab.just("up").ok();
        let control_planes = [CP, "milner-cp-2", "milner-cp-3"];
        lab.assert_ready(&[CP, "milner-cp-2", "milner-cp-3", WORKER, "milner-worker-2"]);
        assert_eq!(
            lab.labelled("node-role=worker"),
            [WORKER, "milner-worker-2"]
        );
        for ip in ["10.5.0.2", "10.5.0.3", "10.5.0.4"] {
            assert_eq!(lab.etcd_members(ip), control_planes);
        }
        lab.kubectl("config view --minify")
            .ok()
            .says("https://10.5.0.10:6443");
        lab.talosctl("config info")
            .ok()
            .says("10.5.0.4")
            .never_says("10.5.0.10");

        let host = lab.snapshot();
        lab.just("up").ok();
        lab.assert_unchanged(&host);
    });
}

#[test]
fn the_mac_mini_example_comes_up_on_its_drive() {
    lab(|lab| {
        lab.root("mkdir /mnt/data && mount -t tmpfs drive /mnt/data && mkdir /mnt/data/milner")
            .ok();
        lab.config(
            &lab.read(
                checkout()
                    .join("examples/asahi-mac-mini.toml")
                    .to_str()
                    .unwrap(),
            ),
        );
        lab.just("up").ok();
        assert_one_and_one(lab);
        lab.virsh(&format!("dumpxml {WORKER}"))
            .says("aarch64")
            .says("20971520")
            .says(">6</vcpu>");
        lab.virsh(&format!("domblklist {WORKER}"))
            .says("/mnt/data/milner/images/talos-kvm/milner-worker-1-disk.qcow2");
        lab.virsh("net-dhcp-leases control-plane-net --mac 52:54:00:10:00:04")
            .says("10.5.0.20/24");
    });
}

#[test]
fn workers_need_a_control_plane_first() {
    lab(|lab| {
        lab.just("workers").exits(1).says("just control-plane");
        lab.assert_host_is_empty();
        lab.just("control-plane").ok();
        assert_eq!(lab.domains(), [CP]);
        lab.assert_ready(&[CP]);
        let id = lab.domain_id(CP);
        lab.just("workers").ok();
        assert_one_and_one(lab);
        assert_eq!(lab.domain_id(CP), id);
    });
}

#[test]
fn env_and_status_work_with_nodes_up_and_down() {
    lab(|lab| {
        lab.just("up").ok();
        lab.write("env.sh", lab.just("env").ok().stdout);
        let with_env = |line: &str| {
            lab.sh(&format!(
                "unset MILNER_CONFIG LIBVIRT_DEFAULT_URI; . ./env.sh && cd / && {line}"
            ))
            .ok()
        };
        with_env("kubectl get nodes").says(WORKER);
        with_env("talosctl health");
        with_env("virsh list").says(CP);
        let nodes = || {
            with_env(
                "milner-state | jq '.nodes | map([.name, .vm.state, .talos.stage, .talos.version, .kubernetes.ready])'",
            )
            .json()
        };
        assert_eq!(
            nodes(),
            json!([
                [CP, "running", "running", "v1.13.9", true],
                [WORKER, "running", "running", "v1.13.9", true]
            ])
        );
        lab.just("status").ok().says(WORKER).says("10.5.0.20");

        lab.virsh(&format!("destroy {CP}"));
        assert_eq!(nodes()[0], json!([CP, "stopped", null, null, null]));
        lab.virsh(&format!("destroy {WORKER}"));
        lab.just("status").ok().says("stopped");
    });
}

#[test]
fn the_demo_builds_a_cluster_and_ends_when_there_is_no_terminal() {
    let desk = Desk::http();
    let demo =
        desk.sh(r#"cd "$CHECKOUT" && env -u MILNER_CONFIG MILNER_BIN="${PATH%%:*}" just demo"#);
    demo.ok().says("stand-in").says(WORKER).says("10.5.0.20");
}
