//! `just stop` and `just start`, and what three control planes survive.

use milner_scenarios::{Lab, big_lab, eventually, lab};

use super::backup::back_up;
use super::certificates::expire;
use super::changing::*;
use super::health::ailments;

fn running(lab: &Lab) -> Vec<String> {
    lab.virsh("list --name").lines()
}

#[test]
fn workers_stop_first_and_power_is_cut_only_when_asked() {
    lab(|lab| {
        lab.just("start").exits(1).says("just up");
        lab.up_without_talos();
        eventually("the worker is up", || {
            lab.node(W1)["stage"] == "maintenance"
        });
        refused(lab, "stop", 3).says(W1);
        lab.sh("milner-vm --config milner.toml stop")
            .error(3, "needs-consent");

        // The worker is no longer in the config, and still part of the cluster.
        lab.config("[workers]\ncount = 0");
        lab.faults(W1, &["ignore-power-button"]);
        lab.just("MILNER_YES=1 MILNER_TIMEOUT=1s stop")
            .exits(1)
            .says("--force");
        assert_eq!(running(lab), [CP1, W1]);
        lab.just("MILNER_YES=1 MILNER_TIMEOUT=3s stop --force")
            .ok()
            .says("its power is cut");
        assert_eq!(running(lab), [""; 0]);
        lab.just("stop").ok();

        // Edits wait for `just up`.
        lab.config("[workers]\ncount = 2\nmemory = '3GiB'");
        lab.virsh("net-destroy control-plane-net");
        let started = lab
            .sh("milner-vm --config milner.toml start")
            .ok()
            .says("no VM for milner-worker-2");
        assert_eq!(started.at("/select"), milner_scenarios::json!([CP1, W1]));
        assert_eq!(running(lab), [CP1, W1]);
        lab.virsh(&format!("dominfo {W1}")).says("4194304 KiB");
    });
}

#[test]
fn slow_only_a_guest_that_neither_answers_nor_writes_has_its_power_cut() {
    lab(|lab| {
        start(
            lab,
            "workers.count = 0\ncontrol_plane.volumes.data = '1GiB'",
        );
        lab.faults(CP1, &["ignore-power-button"]);
        converge(lab, "MILNER_YES=1 reboot", &[CP1]).says("so Talos is asked");
        assert_eq!(lab.node(CP1)["unclean_stops"], 0);

        let id = lab.domain_id(CP1);
        lab.faults(CP1, &["stall-shutdown"]);
        for recipe in ["down --no-backup", "replace cp-1"] {
            lab.just(&format!("MILNER_YES=1 MILNER_TIMEOUT=4s {recipe}"))
                .exits(1)
                .says("has not shut down in 4s");
            assert_eq!(lab.virsh("net-list --name").lines(), ["control-plane-net"]);
        }

        hang(lab, CP1);
        let write = "qemu-io -d virtio-disk1/virtio-backend \"aio_write 4M 4k\"";
        let writer = lab.spawn(&format!(
            "while virsh -c qemu:///system qemu-monitor-command {CP1} --hmp '{write}'; do :; done"
        ));
        let restart = "milner-vm --config milner.toml restart --yes --timeout 20s";
        lab.sh(restart).error(1, "will-not-stop");
        assert_eq!(lab.domain_id(CP1), id);
        writer.kill();
        lab.sh(restart)
            .ok()
            .says("neither answers nor writes to its disks, so its power is cut");
    });
}

#[test]
fn slow_three_control_planes_survive_a_stop_the_loss_of_the_vips_holder_and_then_of_quorum() {
    big_lab(|lab| {
        let all = [CP1, CP2, CP3, W1];
        start(lab, "[control_plane]\ncount = 3");
        eventually("the cluster is healthy", || ailments(lab).is_empty());

        let stop = lab.just("MILNER_YES=1 stop").ok().stderr;
        let at = |text: &str| stop.rfind(text).unwrap();
        assert!(
            [CP1, CP2, CP3]
                .iter()
                .all(|cp| at(&format!("stop domain {W1}")) < at(&format!("{cp}: shutting down")))
        );
        assert_eq!(running(lab), [""; 0]);
        all.iter().for_each(|node| {
            eventually("it stopped cleanly", || {
                lab.node(node)["last_stop_clean"] == true
            })
        });
        assert_eq!(ailments(lab), ["no-quorum", "vm-not-running"]);
        expire(lab, &lab.secrets_dir());
        lab.just("start").ok().says("is healthy");
        settled(lab, &all);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2, CP3]);

        let holder = [CP1, CP2, CP3]
            .into_iter()
            .find(|node| lab.node(node)["vip"] == "10.5.0.10")
            .unwrap();
        let rest = Vec::from_iter([CP1, CP2, CP3].into_iter().filter(|node| *node != holder));
        let whole = back_up(lab);
        // As if Kubernetes had been changed since.
        lab.sh("milner-state | milner-talos render --node worker-1 | sed 's/kubelet:v[0-9.]*/kubelet:v1.35.0/' >w1")
            .ok();
        lab.sh("grep kubelet:v1.35.0 w1").ok();
        lab.talosctl("-e 10.5.0.20 -n 10.5.0.20 apply-config -f w1")
            .ok();
        power_off(lab, holder);
        until_kubernetes_answers(lab);
        lab.kubectl("config view --minify")
            .ok()
            .says("https://10.5.0.10:6443");
        eventually("a write goes through the VIP", || {
            lab.kubectl("create configmap later").succeeded()
        });
        // etcd's own health check fails while a leader is elected.
        eventually("only the lost node is amiss", || {
            ailments(lab) == ["vm-not-running"]
        });

        // An archive of the limping cluster does not push out the last one of the whole.
        lab.config("[control_plane]\ncount = 3\n[backup]\nkeep = 1");
        assert!(back_up(lab).contains("unhealthy") && lab.path(&whole).exists());

        // One member is stopped, one has lost its disk, and the survivor holds newer data.
        let disk = lab.image_of(rest[0], "disk");
        power_off(lab, rest[0]);
        lab.root(&format!("rm {disk}")).ok();
        eventually("quorum is lost", || {
            ailments(lab).contains(&"no-quorum".into())
        });
        let worker = lab.node(W1);
        refused(lab, &format!("restore {whole}"), 3)
            .says(rest[1])
            .never_says(&format!("rebuild node {W1}"));
        lab.just(&format!("MILNER_YES=1 restore {whole}"))
            .ok()
            .says("create backup");
        settled(lab, &all);
        lab.kubectl("get configmap later").exits(1).says("NotFound");
        assert_eq!(lab.etcd_members("10.5.0.4"), [CP1, CP2, CP3]);
        assert!(
            lab.node(W1)["disk_id"] == worker["disk_id"]
                && lab.node(W1)["boot_id"] != worker["boot_id"]
        );
        lab.kubectl("get nodes").ok().never_says("v1.35.0");
        lab.just("health --wait").ok();
    });
}
