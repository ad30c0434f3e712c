//! Names, addresses, the endpoint and the architecture: followed where Talos allows, else rebuilt as announced.

use milner_scenarios::{Lab, big_lab, lab};

use super::changing::*;

#[track_caller]
fn assert_address(lab: &Lab, node: &str, ip: &str, mac: &str) {
    lab.virsh(&format!("domiflist {node}")).says(mac);
    lab.virsh(&format!("net-dhcp-leases control-plane-net --mac {mac}"))
        .says(&format!("{ip}/"));
    lab.talosctl(&format!("-n {ip} version")).ok();
    let address = format!(
        r#"get node {node} -o jsonpath='{{.status.addresses[?(@.type=="InternalIP")].address}}'"#
    );
    assert_eq!(lab.kubectl(&address).ok().text(), ip);
}

#[test]
fn slow_the_network_and_the_bridge_are_renamed_under_running_nodes() {
    lab(|lab| {
        start(lab, "");
        let running = boots(lab, &[CP1, W1]);
        for (config, network, bridge) in [
            ("[network]\nname = 'renamed'", "renamed", "cp-bridge"),
            (
                "[network]\nname = 'renamed'\nbridge = 'br-new'",
                "renamed",
                "br-new",
            ),
            ("", "control-plane-net", "cp-bridge"),
        ] {
            lab.config(config);
            converge(lab, RESTART, &[CP1, W1]);
            assert_eq!(
                lab.virsh("net-list --all --name | grep -v record").lines(),
                [network]
            );
            assert_eq!(lab.virsh("net-list --autostart --name").lines(), [network]);
            assert_eq!(
                lab.sh("ip -br link show type bridge | cut -d' ' -f1")
                    .ok()
                    .lines(),
                [bridge]
            );
            lab.virsh(&format!("dumpxml --inactive {W1}"))
                .says(&format!("network='{network}'"));
            lab.talosctl("-n 10.5.0.20 version").ok();
        }
        assert_eq!(boots(lab, &[CP1, W1]), running);
    });
}

#[test]
fn long_a_worker_follows_its_ip_and_its_mac() {
    lab(|lab| {
        start(lab, "");
        let (control_plane, disk) = (boots(lab, &[CP1]), lab.node(W1)["disk_id"].clone());
        for (config, ip, mac) in [
            ("ip = '10.5.0.50'", "10.5.0.50", "52:54:0a:05:00:32"),
            (
                "ip = '10.5.0.50'\nmac = '52:54:00:00:00:09'",
                "10.5.0.50",
                "52:54:00:00:00:09",
            ),
            (
                "mac = '52:54:00:00:00:09'",
                "10.5.0.20",
                "52:54:00:00:00:09",
            ),
        ] {
            lab.config(&format!("[nodes.worker-1]\n{config}"));
            converge(lab, RESTART, &[CP1, W1]);
            assert_address(lab, W1, ip, mac);
            assert_eq!(
                lab.virsh("net-dumpxml control-plane-net | grep '<host '")
                    .lines()
                    .len(),
                2
            );
        }
        assert_eq!(
            (boots(lab, &[CP1]), &lab.node(W1)["disk_id"]),
            (control_plane, &disk)
        );
    });
}

#[test]
fn long_two_workers_swap_addresses() {
    lab(|lab| {
        start(lab, "[workers]\ncount = 2");
        lab.config("[workers]\ncount = 2\n[nodes.worker-1]\nip = '10.5.0.21'\n[nodes.worker-2]\nip = '10.5.0.20'");
        converge(
            lab,
            &format!("MILNER_TIMEOUT=90s {RESTART}"),
            &[CP1, W1, W2],
        );
        assert_address(lab, W1, "10.5.0.21", "52:54:0a:05:00:15");
        assert_address(lab, W2, "10.5.0.20", "52:54:0a:05:00:14");
    });
}

#[test]
fn long_the_endpoint_moves_to_a_vip_and_back() {
    lab(|lab| {
        start(lab, "");
        for (vip, endpoint) in [
            (true, "https://10.5.0.10:6443"),
            (false, "https://10.5.0.2:6443"),
        ] {
            lab.config(&format!(
                "[cluster]\nendpoint = '{endpoint}'\n[network]\nvip = {vip}"
            ));
            assert_eq!(with_impact(lab, "restart"), [CP1, W1]);
            converge(lab, RESTART, &[CP1, W1]).says("tokens");
            assert_issuer(lab, endpoint);
            lab.kubectl("config view --minify").ok().says(endpoint);
            assert_eq!(lab.node(CP1)["vip"].is_string(), vip);
        }
    });
}

#[test]
fn long_one_of_three_control_planes_moves_by_being_rebuilt() {
    big_lab(|lab| {
        start(lab, "[control_plane]\ncount = 3\n[workers]\ncount = 0");
        let running = boots(lab, &[CP2, CP3]);
        lab.edit("count = 0", "count = 0\n[nodes.cp-1]\nip = '10.5.0.7'");
        assert_eq!(with_impact(lab, "destroy"), [CP1]);
        converge(lab, DESTROY, &[CP1, CP2, CP3]);
        assert_address(lab, CP1, "10.5.0.7", "52:54:0a:05:00:07");
        assert_eq!(lab.etcd_members("10.5.0.7"), [CP1, CP2, CP3]);
        lab.talosctl("etcd members")
            .ok()
            .says("10.5.0.7:2380")
            .never_says("10.5.0.2:");
        assert_eq!(boots(lab, &[CP2, CP3]), running);
    });
}

#[test]
fn long_what_talos_cannot_follow_rebuilds_the_cluster_and_keeps_volumes() {
    lab(|lab| {
        let mut config = "[workers]\nvolumes = { data = '1GiB' }\n".to_owned();
        start(lab, &config);
        lab.write_bytes(W1, "data", 7);
        for (edit, ip, mac, arch) in [
            (
                "[network]\ncidr = '10.6.0.0/24'\n",
                "10.6.0.2",
                "52:54:0a:06:00:02",
                "x86_64",
            ),
            (
                "[nodes.cp-1]\nip = '10.6.0.7'\n",
                "10.6.0.7",
                "52:54:0a:06:00:07",
                "x86_64",
            ),
            (
                "[host]\narch = 'arm64'\n",
                "10.6.0.7",
                "52:54:0a:06:00:07",
                "aarch64",
            ),
        ] {
            config += edit;
            lab.config(&config);
            refused(lab, RESTART, 3)
                .says("rebuild")
                .says("state is lost");
            lab.just(DESTROY).ok();
            lab.assert_keepsake_is_lost();
            lab.create_keepsake();
            settled(lab, &[CP1, W1]);
            assert_address(lab, CP1, ip, mac);
            assert_issuer(lab, &format!("https://{ip}:6443"));
            lab.virsh(&format!("dumpxml {W1}"))
                .says(&format!("arch='{arch}'"));
            assert!(lab.node(W1)["volumes"]["data"].is_object());
            lab.assert_bytes(&lab.image_of(W1, "data"), 7);
        }
    });
}
