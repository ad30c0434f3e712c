//! `[vms]`, on the lab's stand-in for a cloud-init guest.

use milner_scenarios::{Lab, Sweep, Then, hosts_lab, lab};

use super::changing::*;
use super::manifests::replace_in;

pub const K1: &str = "milner-k3s-1";
pub const K2: &str = "milner-k3s-2";
const DB: &str = "milner-db-1";
pub const NO_TALOS: &str = "control_plane.count = 0\n";

/// A table to which more keys can be added.
pub fn group(lab: &Lab, name: &str) -> String {
    lab.ssh_key();
    lab.fake_cloud_image("a.qcow2", 1);
    format!("[vms.{name}]\nimage = 'a.qcow2'\nuser = 'ops'\nssh_keys = ['~/.ssh/id_ed25519.pub']\n")
}

/// Runs a recipe, after which exactly these VMs exist, each lets its user in, and the plan is empty.
#[track_caller]
fn converge_vms(lab: &Lab, recipe: &str, vms: &[&str]) -> milner_scenarios::Output {
    let run = lab.just(recipe).ok();
    assert_eq!(lab.domains(), vms);
    for vm in vms {
        assert_eq!(
            lab.just(&format!("ssh {vm} hostname")).ok().text(),
            vm["milner-".len()..]
        );
    }
    lab.just("plan --check").ok();
    run
}

#[test]
fn slow_vms_alone_come_up_change_one_by_one_and_go_down() {
    lab(|lab| {
        let web = lab.serve();
        let network =
            "network = { cidr = '10.73.0.0/24', domain = 'dev.home.arpa', dhcp = false }\n";
        let keys = group(lab, "k3s").replace("a.qcow2", &web.url("a.qcow2"));
        lab.fake_cloud_image("b.qcow2", 2);
        lab.sh("sha512sum *.qcow2 >SHA512SUMS").ok();
        lab.write("cloud-init.yaml", "password: hunter22");
        lab.config(&format!(
            "{NO_TALOS}{network}{keys}count = 2\nip = '10.73.0.30'\nsha256 = '{}'\nuser_data = 'cloud-init.yaml'\n\
             volumes = {{ data = '1GiB', longhorn = {{ size = '1GiB', raw = true }} }}\n",
            web.url("SHA512SUMS")
        ));
        converge_vms(lab, "up", &[K1, K2])
            .never_says("Talos")
            .never_says("hunter22");
        assert_eq!(lab.node(K2)["fqdn"], "k3s-2.dev.home.arpa");
        assert_eq!(lab.image_sizes(&lab.image_of(K1, "disk")).0, 40 << 30);
        lab.virsh(&format!("dumpxml {K1}"))
            .says("<serial>raw-longhorn</serial>");
        lab.virsh("net-dumpxml control-plane-net")
            .never_says("<dhcp")
            .says("<hostname>k3s-2</hostname>");
        lab.sh(&format!("test ! -e {}/secrets.yaml", lab.secrets_dir()))
            .ok();
        lab.sh("milner-state plan; virsh net-dumpxml milner-milner-record")
            .ok()
            .never_says("hunter22");
        lab.just("health").ok();
        lab.just("status")
            .ok()
            .says("SSH answers")
            .never_says("etcd");
        lab.just("doctor").never_says("error:");
        let inventory = lab.just("inventory").ok().lines();
        assert!(
            inventory[0] == "[k3s]"
                && inventory[1].starts_with("k3s-1 ansible_host=10.73.0.30 ansible_user=ops ")
        );

        let before = boots(lab, &[K1, K2]);
        lab.edit("a.qcow2", "b.qcow2");
        replace_in(lab, "cloud-init.yaml", "22", "23");
        converge_vms(lab, "up", &[K1, K2])
            .says("the new image, user_data of milner-k3s-1; `just rebuild milner-k3s-1`");
        assert_eq!(boots(lab, &[K1, K2]), before);

        let (volume, host_key) = (
            lab.write_bytes(K1, "longhorn", 7),
            lab.node(K1)["host_key"].clone(),
        );
        converge_vms(lab, "rebuild k3s-1 --yes", &[K1, K2]);
        assert_eq!([&lab.node(K1)["image"], &lab.node(K2)["image"]], [2, 1]);
        assert_ne!(lab.node(K1)["host_key"], host_key);
        assert_eq!(boots(lab, &[K2]), before[1..]);
        lab.assert_bytes(&volume, 7);
        lab.just("plan").ok().never_says("rebuild milner-k3s-1");

        lab.virsh(&format!("'destroy {K2}; undefine --nvram {K2}'"));
        lab.just("health")
            .exits(4)
            .says("milner-k3s-2: its VM is absent");
        converge_vms(lab, "up", &[K1, K2]);
        lab.edit("count = 2", "count = 2\nmemory = '1GiB'");
        refused(lab, "up", 3);
        converge_vms(lab, RESTART, &[K1, K2]);
        lab.just("stop --yes").ok();
        lab.just("ssh k3s-1").exits(1).says("is not running");
        converge_vms(lab, "start", &[K1, K2]);
        assert_eq!(lab.node(K2)["first_boots"], 1);

        lab.edit("raw = true", "raw = false");
        assert_eq!(
            with_impact(lab, "destroy"),
            ["milner-k3s-1-longhorn", "milner-k3s-2-longhorn"]
        );
        refused(lab, "MILNER_YES=1 up", 3);
        lab.just("rebuild k3s-1")
            .exits(3)
            .says("the guest may format it");
        lab.edit("raw = false", "raw = true");
        // One VM's pending rebuild does not hold up its sibling.
        lab.just("reboot k3s-1 --yes --set \"nodes.k3s-2.ip='10.73.0.77'\"")
            .ok();
        lab.edit("count = 2", "count = 1");
        refused(lab, RESTART, 3);
        converge_vms(lab, DESTROY, &[K1]);
        lab.virsh("net-dumpxml control-plane-net")
            .never_says("k3s-2");
        assert_eq!([web.requests("a.qcow2"), web.requests("b.qcow2")], [1, 1]);

        lab.just("down --yes").ok();
        assert_eq!(lab.files_under("/var/lib/libvirt/images"), [""; 0]);
        lab.assert_bytes(&volume, 7);
    });
}

#[test]
fn slow_vms_alone_are_backed_up_and_restored_onto_a_new_host() {
    lab(|lab| {
        lab.sh("mkdir /mnt/backups new").ok();
        lab.write("setup.sh", "#!/bin/sh\ntrue");
        let keys = group(lab, "db").replace("a.qcow2", &lab.path("a.qcow2").display().to_string());
        lab.config(&format!("{NO_TALOS}backup.dir = '/mnt/backups'\n{keys}user_data = 'setup.sh'\nvolumes.data = '1GiB'"));
        converge_vms(lab, "up", &[DB]);
        let volume = lab.write_bytes(DB, "data", 7);
        lab.just("backup").ok().never_says("warning");
        lab.just("health --set backup.max_age=1h").ok();
        lab.write_bytes(DB, "data", 8);
        converge_vms(lab, "restore-volume db-1-data --yes", &[DB]);
        lab.assert_bytes(&volume, 7);

        lab.just("down --yes").ok();
        lab.just("delete-volume db-1-data --yes").ok();
        lab.sh(&format!(
            "rm -r milner.toml setup.sh ~/.ssh/id_ed25519.pub {}",
            lab.secrets_dir()
        ))
        .ok();
        converge_vms(lab, "restore /mnt/backups", &[DB]);
        lab.assert_bytes(&volume, 7);
    });
}

#[test]
fn slow_vms_run_beside_talos_and_outlive_it() {
    lab(|lab| {
        let raw = "workers.volumes.ceph = { size = '1GiB', raw = true }\n";
        let db = group(lab, "db");
        lab.config(&format!("{raw}{db}"));
        lab.just("up db-1").ok();
        assert_eq!(lab.domains(), [DB]);
        lab.just("backup").never_says("lacks the cluster's secrets");
        let first_boot = boots(lab, &[DB]);
        start(lab, &format!("{raw}{db}"));
        lab.assert_ready(&[CP1, W1]);
        lab.virsh(&format!("dumpxml {W1}"))
            .says("<serial>raw-ceph</serial>");
        lab.sh("milner-talos render --node worker-1")
            .ok()
            .never_says("UserVolumeConfig");
        lab.just("health").ok();
        lab.just("ssh cp-1").exits(2).says("runs Talos");
        lab.just("logs db-1").exits(2).says("just ssh");
        lab.just("backup").ok();
        lab.just("restore latest --yes").ok();
        lab.assert_keepsake();
        lab.just("plan --check").ok();
        assert_eq!(boots(lab, &[DB]), first_boot);

        lab.config(&format!("{raw}{db}ip = '10.5.0.99'"));
        assert_eq!(with_impact(lab, "destroy"), [DB]);
        lab.config(&format!("{NO_TALOS}{db}"));
        assert_eq!(with_impact(lab, "destroy"), [CP1, W1]);
        converge_vms(lab, DESTROY, &[DB]);
        assert_eq!(boots(lab, &[DB]), first_boot);
    });
}

#[test]
fn slow_a_vm_runs_on_another_host_and_is_reached_from_a_laptop() {
    hosts_lab(&["ida"], |lab| {
        let (laptop, ida) = (lab.on("laptop"), lab.on("ida"));
        let on_ida = "[hosts.ida]\n[nodes.k3s-2]\nhost = 'ida'\n";
        let hosts = format!("host.uri = 'qemu+ssh://milner-lab/system'\n{on_ida}");
        lab.config(&format!(
            "{NO_TALOS}{hosts}{}count = 2\n[nodes.k3s-1]\nvolumes.data = '1GiB'",
            group(laptop, "k3s")
        ));
        laptop.just("up").ok();
        assert_eq!(
            (lab.domains(), ida.domains()),
            (vec![K1.into()], vec![K2.into()])
        );
        assert_eq!(laptop.just("ssh k3s-2 hostname").ok().text(), "k3s-2");
        laptop.just("health").ok();
        let moving = r#"plan --set "nodes.k3s-1.host='ida'""#;
        laptop
            .just(moving)
            .says("restore-volume")
            .never_says("is not selected");

        lab.sh("lab-host cut ida").ok();
        laptop
            .just("health")
            .exits(4)
            .says("the host ida does not answer");
        laptop.just("forget-host ida --yes").ok();
        lab.edit(on_ida, "");
        laptop.just(RESTART).ok();
        assert_eq!(lab.domains(), [K1, K2]);
    });
}

#[test]
fn a_bad_image_key_or_user_data_is_named_and_nothing_is_made() {
    lab(|lab| {
        let good = format!("{NO_TALOS}{}", group(lab, "db"));
        lab.sh("qemu-img create -q -f qcow2 -b a.qcow2 -F qcow2 overlay.qcow2 && gzip -k a.qcow2 && \
                qemu-img create -q -f qcow2 -o data_file=data.raw split.qcow2 1M && qemu-img create -q -f qcow2 huge.qcow2 50G").ok();
        lab.write(
            "bad.yaml",
            "#cloud-config\npassword: hunter22\n  packages: [a\n",
        );
        for (config, exit, words) in [
            (
                good.replace("a.qcow2", "overlay.qcow2"),
                1,
                "names a backing file",
            ),
            (
                good.replace("a.qcow2", "split.qcow2"),
                1,
                "names a data file",
            ),
            (
                good.replace("a.qcow2", "a.qcow2.gz"),
                1,
                "it may be compressed",
            ),
            (
                good.replace("a.qcow2", "huge.qcow2"),
                2,
                "set its disk to 50GiB",
            ),
            (good.replace("a.qcow2", "none.qcow2"), 1, "No such file"),
            (
                good.replace("a.qcow2", "http://127.0.0.1:9/a.qcow2"),
                2,
                "nothing would verify",
            ),
            (
                format!("{good}sha256 = '{}'", "0".repeat(64)),
                1,
                "its sum is",
            ),
            (good.replace(".pub", ""), 2, "is not a public SSH key"),
            (format!("{good}user_data = 'bad.yaml'"), 2, "bad.yaml:3"),
            (
                format!("{good}user_data = 'password: hunter22'"),
                2,
                "is not the name of a file",
            ),
            (
                format!("{good}sha256 = '{}'", "0".repeat(128)),
                1,
                "its sum is",
            ),
            (
                good.replace(NO_TALOS, "network.dhcp = false\n"),
                2,
                "Talos gets its address from DHCP",
            ),
            (
                format!("{good}[nodes.db-1]\ntaints = ['a=b:NoSchedule']"),
                2,
                "are for Talos",
            ),
        ] {
            lab.config(&config);
            lab.just("up")
                .exits(exit)
                .says(words)
                .never_says("hunter22")
                .never_says("PRIVATE");
            lab.assert_host_is_empty();
        }
    });
}

#[test]
fn sweep_vms() {
    lab(|lab| {
        let tap = &lab.tap();
        let network = "network.domain = 'home.arpa'\n";
        lab.config(&format!(
            "{NO_TALOS}{network}host.uri = '{}'\n{}",
            tap.uri,
            group(lab, "db")
        ));
        let go_down = || {
            lab.just("down --yes").ok();
            lab.assert_host_is_empty();
        };
        let sweep = Sweep {
            lab,
            tap,
            recipe: "up",
            sample: 2,
            then: &[Then::Up, Then::Down],
        };
        sweep.run(go_down, |then| match then {
            Then::Up => drop(converge_vms(lab, "up", &[DB])),
            Then::Down => go_down(),
        });
    });
}
