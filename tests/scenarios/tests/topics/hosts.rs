//! One cluster on several hosts.

use milner_scenarios::{Lab, containers_hosts_lab, eventually, hosts_lab};

use super::changing::*;

/// `[hosts.ida]` comes last, so that more keys can follow.
pub const WORKER_ON_IDA: &str =
    "nodes.worker-1.host = 'ida'\n[hosts.ida]\nuri = 'qemu+ssh://ida/system'\n";

/// Runs a recipe, after which each host has exactly these nodes, all is ready, and the plan is empty.
#[track_caller]
pub fn converge_on(lab: &Lab, recipe: &str, hosts: &[(&str, &[&str])]) -> milner_scenarios::Output {
    let run = lab.just(recipe).ok();
    let mut all = Vec::new();
    for (host, nodes) in hosts {
        assert_eq!(lab.on(host).domains(), *nodes, "on {host}");
        all.extend_from_slice(nodes);
    }
    all.sort();
    lab.assert_ready(&all);
    lab.assert_keepsake();
    lab.just("plan --check").ok();
    run
}

const SPLIT: &[(&str, &[&str])] = &[("milner-lab", &[CP1]), ("ida", &[W1])];

fn ping(lab: &Lab, node: &str, to: &str, size: u32) -> bool {
    lab.in_node(node, &format!("ping -c 1 -W 1 -M do -s {} {to}", size - 28))
        .succeeded()
}

#[test]
fn slow_every_recipe_works_with_an_arm64_worker_on_a_second_host() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        let config = format!("workers.volumes.data = '1GiB'\n{WORKER_ON_IDA}arch = 'arm64'");
        lab.config(&config);
        lab.just("plan")
            .ok()
            .says("the host default has 1 of 1 control planes");
        start(lab, &config);
        converge_on(lab, "up", SPLIT).says("No changes.");
        assert!(
            ida.attached_files(W1)
                .iter()
                .any(|file| file.contains("-arm64-"))
        );
        assert!(ping(lab, CP1, "10.5.0.20", 1230) && !ping(lab, CP1, "10.5.0.20", 1231));

        lab.just("status")
            .ok()
            .says("running on ida")
            .says("linked from 100.64.0.2");
        lab.just("health").ok();
        lab.just("doctor")
            .never_says("error:")
            .says("on the host ida");
        ida.root("echo on ida >>/var/log/libvirt/qemu/milner-worker-1-console.log")
            .ok();
        lab.just("console worker-1 --log").ok().says("on ida");
        lab.just("logs worker-1 kubelet").ok();
        lab.just("support")
            .ok()
            .never_says("left out logs/milner-worker-1/console.log");

        let volume = ida.write_bytes(W1, "data", 7);
        lab.just("backup")
            .ok()
            .says("copied the volume milner-worker-1-data");
        ida.write_bytes(W1, "data", 8);
        converge_on(lab, "restore-volume worker-1-data --yes", SPLIT);
        ida.assert_bytes(&volume, 7);

        lab.just("stop --yes").ok();
        assert_eq!(ida.virsh(&format!("domstate {W1}")).text(), "shut off");
        converge_on(lab, "start", SPLIT);

        for host in ["ida", "milner-lab"] {
            lab.sh(&format!("lab-host reboot {host}")).ok();
            lab.just("health --wait").ok();
            assert!(ping(lab, CP1, "10.5.0.20", 1230));
        }

        lab.config("");
        lab.just("down --yes").ok();
        assert!(lab.domains().is_empty() && ida.domains().is_empty());
        ida.assert_bytes(&volume, 7);
        lab.just("delete-volume worker-1-data --yes").ok();
        lab.assert_host_is_empty();
        ida.assert_host_is_empty();
    });
}

#[test]
fn long_a_cluster_on_two_hosts_is_upgraded_and_restored_onto_empty_ones() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        let versions = "cluster = { talos_version = 'v1.13.8', kubernetes_version = '1.35.1' }";
        start(
            lab,
            &format!("{versions}\nworkers.volumes.data = '1GiB'\n{WORKER_ON_IDA}arch = 'arm64'"),
        );
        lab.edit("v1.13.8", "v1.13.9");
        lab.edit("1.35.1", "1.35.2");
        converge_on(lab, RESTART, SPLIT);
        lab.just("status")
            .ok()
            .never_says("v1.13.8")
            .never_says("1.35.1");

        let volume = ida.write_bytes(W1, "data", 7);
        lab.just("backup").ok();
        lab.just("down --yes --no-backup").ok();
        lab.just("delete-volume worker-1-data --yes").ok();
        converge_on(lab, "restore latest --yes", SPLIT);
        ida.assert_bytes(&volume, 7);
    });
}

#[test]
fn slow_a_laptop_runs_the_cluster_and_waits_for_a_run_on_another_machine() {
    hosts_lab(&["ida"], |lab| {
        let (laptop, ida) = (lab.on("laptop"), lab.on("ida"));
        lab.sh("mkdir apps").ok();
        lab.write("apps/a.yaml", super::manifests::config_map("plain", "{}"));
        super::charts::write_chart(
            lab,
            "a",
            "1.0.0",
            &[("a.yaml", &super::manifests::config_map("charted", "{}"))],
        );
        lab.config("cluster.manifests = ['apps']\ncharts.a.chart = 'charts/a'\nhost.uri = 'qemu+ssh://ida/system'");
        laptop.just("up").ok().says("needs a way to the nodes");
        laptop.just("plan --check").ok();
        laptop.just("backup").ok();
        laptop.copy_secrets_to("ida");
        ida.assert_ready(&[CP1, W1]);
        ida.kubectl("get cm plain charted").ok();

        lab.faults(W1, &["no-time-sync"]);
        let mut first = laptop.spawn_just("reboot worker-1 --yes");
        first.until_it_says("time sync");
        let on_the_host = "--set host.uri=qemu:///system";
        ida.just(&format!("MILNER_TIMEOUT=1s up {on_the_host}"))
            .exits(1)
            .says("lock");
        // This machine has no secrets, and takes them from their copy.
        let mut second = lab.spawn_just("up");
        second.until_it_says("a run that has locked the host default");
        first.kill();
        lab.faults(W1, &[]);
        second.wait().ok();

        laptop.just("down --yes").ok();
        ida.assert_host_is_empty();
    });
}

#[test]
fn a_host_is_refused_before_anything_is_made_unless_its_link_and_its_drive_are_safe() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        let assert_refused = |exit, words: &[&str]| {
            words
                .iter()
                .fold(lab.just("up").exits(exit), |run, words| run.says(words));
            lab.assert_host_is_empty();
            ida.assert_host_is_empty();
        };
        lab.config(&WORKER_ON_IDA.replace("//ida", "//ida.lan"));
        assert_refused(
            2,
            &[
                "neither Tailscale nor WireGuard",
                "address = \"100.64.0.1\"",
                "trusted_lan",
            ],
        );
        lab.just("plan --set network.trusted_lan=true").ok();

        lab.config(&format!("{WORKER_ON_IDA}data_root = '/mnt/data'"));
        assert_refused(1, &["on the host ida", "hosts.ida.data_root is /mnt/data"]);
        ida.root("mkdir /mnt/data && echo '/dev/sdz /mnt/data ext4 nofail' >>/etc/fstab")
            .ok();
        assert_refused(1, &["on the host ida", "/mnt/data", "mount"]);

        lab.config(WORKER_ON_IDA);
        lab.sh("lab-host undo-setup ida").ok();
        assert_refused(1, &["scripts/setup host ida"]);
        lab.just("doctor").exits(4).says("scripts/setup host ida");

        lab.config("nodes.worker-1.host = 'idaa'\n[hosts.ida]");
        assert_refused(2, &["milner.toml:1", "name one of default, ida"]);
    });
}

#[test]
fn slow_a_blocked_port_and_a_narrow_path_are_named() {
    hosts_lab(&["ida"], |lab| {
        let drop_on_ida = |rule: &str| {
            let chain = format!(
                "table inet wall {{ chain in {{ type filter hook input priority -10; {rule} drop; }}; }}"
            );
            lab.on("ida")
                .root(&format!(
                    "nft 'add table inet wall; flush table inet wall; {chain}'"
                ))
                .ok();
        };
        lab.config(WORKER_ON_IDA);
        drop_on_ida("udp dport 4789");
        lab.just("up").exits(1).says("allow UDP port 4789");
        assert!(lab.domains().is_empty());
        lab.just("doctor").exits(4).says("[link-blocked]");

        drop_on_ida("udp dport 4789 meta length > 1200");
        lab.just("doctor")
            .exits(4)
            .says("[link-mtu]")
            .never_says("[link-blocked]");
    });
}

#[test]
fn long_pods_on_two_hosts_pass_full_size_packets() {
    containers_hosts_lab(&["ida"], |lab| {
        start(lab, WORKER_ON_IDA);
        let pod = |name: &str, node: &str| {
            let place = format!(r#"{{"spec": {{"nodeName": "{node}"}}}}"#);
            lab.kubectl(&format!(
                "run {name} --image busybox:1.37 --overrides '{place}' -- sleep 600"
            ))
            .ok();
        };
        pod("near", CP1);
        pod("far", W1);
        lab.kubectl("wait --for condition=Ready --timeout 2m pod/near pod/far")
            .ok();
        let far = super::manifests::value(lab, "pod/far", ".status.podIP");
        let mtu: u32 = lab
            .kubectl("exec near -- cat /sys/class/net/eth0/mtu")
            .ok()
            .text()
            .parse()
            .unwrap();
        let ping = format!("exec near -- ping -c 1 -W 1 -s {} {far}", mtu - 28);
        eventually("a whole packet is answered", || {
            lab.kubectl(&ping).succeeded()
        });
    });
}
