//! Taking over what Terraform or virt-install made.

use milner_scenarios::{HandmadeVm, Lab, big_lab, eventually, json, lab};

use super::backup::back_up;
use super::changing::*;

const IMAGES: &str = "/mnt/data/images/talos-kvm";
const PLAIN: &str = "customization: {}";
const TAILSCALE: &str =
    "customization: {systemExtensions: {officialExtensions: [siderolabs/tailscale]}}";

fn terraform_vm<'a>(name: &'a str, number: u8, disks: &'a [&'a str]) -> HandmadeVm<'a> {
    HandmadeVm {
        name,
        number,
        network: "control-plane-net",
        pool: "talos-images",
        disks,
        isos: &["talos.iso", "talos-tailscale.iso"],
    }
}

/// The network, the pool with two ISOs, and two VMs that are off. One disk has the name that milner would give it.
pub fn terraform_host(lab: &Lab) {
    let hosts = "<host mac='52:54:00:10:00:01' ip='10.5.0.2'/><host mac='52:54:00:10:00:04' ip='10.5.0.20'/>";
    lab.handmade_network("control-plane-net", "cp-bridge", "10.5.0", hosts);
    lab.handmade_pool("talos-images", IMAGES);
    lab.handmade_iso("talos-images", "talos.iso", "v1.11.1", PLAIN);
    lab.handmade_iso("talos-images", "talos-tailscale.iso", "v1.11.1", TAILSCALE);
    lab.handmade_vm(&terraform_vm("milner-cp-1", 1, &["milner-cp-1-disk.qcow2"]));
    lab.handmade_vm(&terraform_vm("milner-worker-1", 4, &["worker-0.qcow2"]));
}

fn node_names(lab: &Lab) -> Vec<String> {
    lab.kubectl("get nodes -o name | cut -d/ -f2").ok().lines()
}

#[test]
fn slow_a_terraform_cluster_is_adopted_without_a_restart_and_then_managed() {
    lab(|lab| {
        terraform_host(lab);
        lab.virsh("'start milner-cp-1; start milner-worker-1'");
        let auth =
            json!({"registry.lan": {"auth": {"username": "me", "password": "hunter2-hunter2"}}});
        let patch = json!({"machine": {"registries": {"config": auth}, "sysctls": {"vm.max_map_count": "262144"}}});
        let options = format!("--config-patch '{patch}' --additional-sans k8s.lan");
        lab.handmade_cluster("v1.11.1", &["10.5.0.2", "10.5.0.20"], &options);
        lab.write(
            "milner.local.toml",
            "# mine\n[cluster]\ndrain_timeout = \"2m\"\n",
        );
        lab.export("FILE", lab.path("secrets.yaml").to_str().unwrap());

        // Secrets of milner's own, which no node has.
        lab.sh("milner-talos secrets --config milner.toml").ok();
        let unused = lab.read(&format!("{}/secrets.yaml", lab.secrets_dir()));
        let before = lab.snapshot();
        lab.just("up").exits(1).says("just adopt");
        lab.just("MILNER_YES=1 adopt")
            .exits(1)
            .says("milner-cp-1 is running Talos with a config");
        lab.just(&format!(
            "MILNER_YES=1 adopt {}/secrets.yaml",
            lab.secrets_dir()
        ))
        .exits(1)
        .says("has other secrets");
        let asked = lab
            .just("adopt $FILE")
            .exits(3)
            .says("adopt domain")
            .says("adopt network")
            .says("adopt pool");
        asked
            .says("talos-tailscale.iso")
            .says("worker-0.qcow2")
            .says("set aside");
        lab.assert_unchanged(&before);
        assert_eq!(lab.read("milner.local.toml").lines().count(), 3);

        let nodes = ["milner-cp-1", "milner-worker-1"];
        let lives = || {
            nodes.map(|name| {
                (
                    lab.domain_id(name),
                    lab.node(name)["boots"].as_u64().unwrap(),
                )
            })
        };
        let earlier = lives();
        lab.just("MILNER_YES=1 adopt $FILE")
            .ok()
            .says("No changes.")
            .never_says("hunter2");
        lab.just("plan --check").ok().never_says("Steps:");
        assert_eq!(lives(), earlier);
        assert_eq!(
            lab.sh(&format!("cat {}/secrets-*.yaml", lab.secrets_dir()))
                .ok()
                .stdout,
            unused
        );
        let local = lab
            .sh("cat milner.local.toml")
            .says("# mine")
            .says("drain_timeout")
            .never_says("hunter2");
        let local = local
            .says("52:54:00:10:00:04")
            .says("v1.11.1")
            .says("\"/mnt/data\"")
            .says("3GiB")
            .stdout;
        let generated = node_names(lab);
        assert!(
            generated.len() == 2 && generated.iter().all(|name| name.starts_with("talos-")),
            "{generated:?}"
        );
        lab.just("adopt $FILE").ok().says("nothing with the names");
        assert_eq!(lab.read("milner.local.toml"), local);

        // The new worker gets what all workers have.
        let grown = local.replace("[workers]\ncount = 1", "[workers]\ncount = 2");
        lab.write("milner.local.toml", &grown);
        lab.up_with("");
        assert_eq!(
            node_names(lab),
            ["milner-worker-2", &generated[0], &generated[1]]
        );
        lab.sh("milner-state | milner-talos render --node worker-2")
            .ok()
            .says("vm.max_map_count")
            .says("homelab");

        // A cold start keeps its firmware, boots its disk, and does not take the name in its reservation.
        lab.just("MILNER_YES=1 up --set nodes.worker-1.memory=4GiB")
            .ok();
        lab.virsh("dumpxml milner-worker-1")
            .says("milner-worker-1-own.fd")
            .says("4194304")
            .says("urn:example:os");
        lab.virsh("net-dumpxml --inactive control-plane-net")
            .says("nas.lan");
        assert_eq!(
            node_names(lab),
            ["milner-worker-2", &generated[0], &generated[1]]
        );

        lab.just("MILNER_YES=1 MILNER_ALLOW=destroy up --set nodes.worker-1.absent=true")
            .ok();
        assert_eq!(node_names(lab).len(), 2);
        assert!(
            !lab.files_under(IMAGES)
                .iter()
                .any(|file| file.ends_with("worker-0.qcow2"))
        );
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

/// The action, the resource and the name of each change, from the rows of a plan or the lines of a run.
fn changes_in(text: &str) -> Vec<String> {
    let mut changes = Vec::new();
    for line in text.lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let start = usize::from(words.first() == Some(&"safe"));
        if let Some([action, resource, name, ..]) = words.get(start..)
            && ["adopt", "create", "update", "write", "start"].contains(action)
        {
            let name = name.rsplit('/').next().unwrap();
            changes.push(format!("{action} {resource} {name}"));
        }
    }
    changes
}

#[test]
fn long_an_adopted_cluster_moves_grows_and_is_replaced_and_restored_like_any_other() {
    big_lab(|lab| {
        let (old, _new) = (
            lab.drive("/mnt/data", "256m"),
            lab.drive("/mnt/new", "256m"),
        );
        terraform_host(lab);
        lab.virsh(&format!("'start {CP1}; start {W1}'"));
        let eth0 =
            "--config-patch '{machine: {network: {interfaces: [{interface: eth0, dhcp: true}]}}}'";
        lab.handmade_cluster("v1.11.1", &["10.5.0.2", "10.5.0.20"], eth0);
        lab.write(
            "milner.local.toml",
            "[workers]\nmemory = '20GiB'\n[nodes.worker-1]\nvolumes = { data = '1GiB' }\n",
        );
        let edit = |from: &str, to: &str| {
            let local = lab.read("milner.local.toml");
            assert!(local.contains(from), "{local}");
            lab.write("milner.local.toml", local.replace(from, to));
        };

        // The volume that the config adds is not part of the adoption.
        let adopt = format!("adopt {}", lab.path("secrets.yaml").display());
        let asked = lab.just(&adopt).exits(3).says("your workers.memory");
        let adopted = lab.just(&format!("MILNER_YES=1 {adopt}")).ok();
        let run = adopted.stderr.split("Plan for").nth(1).unwrap();
        let (shown, done) = (
            changes_in(&asked.stderr),
            run.split_once("Note:").unwrap().1,
        );
        let done = changes_in(done);
        assert!(done.contains(&format!("update domain {W1}")), "{adopted}");
        for change in done {
            assert!(shown.contains(&change), "{change} is not in {shown:#?}");
        }
        adopted.says("left to `just up`");
        assert_eq!(lab.files_under("/mnt/data/volumes"), [""; 0]);
        lab.just("plan")
            .ok()
            .says("UserVolumeConfig")
            .says("machine.install.disk");
        lab.create_keepsake();

        let name_of = |node: &str| {
            let filter = format!(r#".nodes[] | select(.name == "{node}") | .kubernetes.name"#);
            lab.sh(&format!("milner-state | jq -r '{filter}'"))
                .ok()
                .text()
        };
        let (cp, worker) = (name_of(CP1), name_of(W1));
        let works = |more: &[&str]| {
            lab.assert_ready(&[&[cp.as_str(), worker.as_str()], more].concat());
            lab.assert_keepsake();
            lab.just("plan --check").ok();
        };
        let status = lab.just(&format!("status {worker}")).ok().never_says(&cp);
        let row = status.stdout.lines().find(|row| row.starts_with(W1));
        assert_eq!(
            Vec::from_iter(row.unwrap().split_whitespace()).join(" "),
            format!("{W1} ({worker}) worker 10.5.0.20 running v1.11.1 running v1.34.0 Ready")
        );
        lab.just(&format!("logs {worker} kubelet")).ok();

        // The new pool takes the name by which the VMs know their drives, while the worker waits its turn.
        let disks = [CP1, W1].map(|node| lab.node(node)["disk_id"].clone());
        edit("/mnt/data", "/mnt/new");
        lab.handmade_vm(&terraform_vm("spare", 9, &[]));
        refused(lab, RESTART, 1).says("the VM spare finds a drive by that name");
        lab.virsh("undefine --nvram spare");
        let seed = |iso: &str| format!("change-media {W1} sdb {iso} --update --config");
        lab.root("touch /mnt/data/seed.iso").ok();
        lab.virsh(&seed("/mnt/data/seed.iso"));
        refused(lab, RESTART, 1).says("needs /mnt/data/seed.iso");
        lab.root("rm /mnt/data/seed.iso").ok();
        lab.just("up")
            .exits(3)
            .says("worker-0.qcow2")
            .says("no VM needs it after the move");
        lab.just(&format!("{RESTART} {cp}")).ok();
        lab.virsh(&format!("dumpxml --inactive {W1}"))
            .says(&format!("{IMAGES}/worker-0.qcow2"));
        lab.just(RESTART).ok();
        assert_eq!(lab.files_under("/mnt/data"), [""; 0]);
        assert!(
            lab.attached_files(W1)
                .join(" ")
                .contains("/mnt/new/images/talos-kvm/milner-talos-")
        );
        old.unmount();
        lab.sh("lab-host reboot").ok();
        eventually("both VMs start by themselves", || {
            lab.virsh("list --name").lines() == [CP1, W1]
        });
        lab.just("up").ok();
        works(&[]);
        assert_eq!([CP1, W1].map(|it| lab.node(it)["disk_id"].clone()), disks);
        let volume = lab.write_bytes(W1, "data", 7);

        let before = boots(lab, &[W1]);
        lab.just(&format!("MILNER_YES=1 replace {worker}")).ok();
        assert_ne!(boots(lab, &[W1]), before);
        let archive = back_up(lab);

        let before = boots(lab, &[CP1]);
        edit("[control_plane]\ncount = 1", "[control_plane]\ncount = 3");
        lab.just("up").ok();
        works(&[CP2, CP3]);
        assert_eq!(lab.etcd_members("10.5.0.3"), [CP2, CP3, &cp]);
        assert_eq!(boots(lab, &[CP1]), before);
        lab.kubectl("config view --minify").ok().says("10.5.0.10");

        edit("[control_plane]\ncount = 3", "[control_plane]\ncount = 1");
        lab.just(DESTROY).ok();
        assert_eq!(lab.etcd_members("10.5.0.2"), [cp.as_str()]);

        lab.kubectl("delete configmap keepsake").ok();
        lab.just(&format!(
            "MILNER_YES=1 MILNER_ALLOW=destroy restore {archive}"
        ))
        .ok();
        works(&[]);
        lab.assert_bytes(&volume, 7);
    });
}

#[test]
fn slow_a_virt_install_node_keeps_its_other_disk_and_the_pool_that_it_shares() {
    lab(|lab| {
        lab.config("[cluster]\nname = \"talos\"");
        lab.handmade_network("default", "virbr0", "192.168.122", "");
        lab.handmade_pool("default", "/var/lib/libvirt/images");
        lab.handmade_iso("default", "metal-amd64.iso", "v1.12.11", PLAIN);
        let (disks, isos) = (&["one.qcow2", "longhorn.qcow2"], &["metal-amd64.iso"]);
        let vm = HandmadeVm {
            name: "talos-cp-1",
            number: 1,
            network: "default",
            pool: "default",
            disks,
            isos,
        };
        lab.handmade_vm(&vm);
        lab.handmade_vm(&HandmadeVm {
            name: "windows",
            number: 2,
            disks: &["windows.qcow2"],
            isos: &[],
            ..vm
        });
        lab.virsh("start talos-cp-1");
        let lease = || {
            lab.virsh("domifaddr talos-cp-1 | awk '{ print $4 }' | cut -d/ -f1")
                .text()
        };
        eventually("it has a lease", || !lease().is_empty());
        lab.handmade_cluster("v1.12.11", &[&lease()], "");

        let adopt = format!(
            "MILNER_YES=1 adopt {}",
            lab.path("controlplane.yaml").display()
        );
        lab.just(&format!("{adopt} --set cluster.name=k8s"))
            .exits(1)
            .says("no VM is named k8s-cp-1")
            .says("talos-cp-1");
        lab.just(&adopt)
            .exits(1)
            .says("the VM windows is on the network default too");
        lab.virsh("'detach-interface windows network --config; attach-interface windows bridge virbr0 --config'");
        lab.just(&adopt)
            .exits(1)
            .says("the VM windows is on the network default too");
        lab.virsh("detach-interface windows bridge --config");
        let boots = lab.node("talos-cp-1")["boots"].as_u64().unwrap();
        // Claimed while it seemed to be a leftover, then cut short, then with its secrets from a pipe.
        lab.virsh("suspend talos-cp-1");
        lab.just("MILNER_YES=1 adopt")
            .ok()
            .says("talos-cp-1 is paused and does not answer")
            .says("never deletes any of them");
        lab.virsh("resume talos-cp-1");
        let mut run = lab.spawn_just(&adopt);
        run.until_it_says("Note:");
        run.kill();
        lab.just(&format!(
            "MILNER_YES=1 adopt <(cat {})",
            lab.path("controlplane.yaml").display()
        ))
        .ok();
        lab.just("up").ok();
        lab.just("plan --check").ok();
        assert_eq!(lab.node("talos-cp-1")["boots"], boots);

        lab.just(
            "MILNER_YES=1 up --set network.name=renamed --set control_plane.volumes.data=1GiB",
        )
        .ok();
        let attached = lab.attached_files("talos-cp-1").join(" ");
        assert!(
            attached.contains("longhorn.qcow2") && attached.contains("talos-cp-1-data.qcow2"),
            "{attached}"
        );
        lab.virsh("dumpxml talos-cp-1")
            .says("<serial>system</serial>");
        // A volume whose name sorts first is attached last, which is no difference.
        let volumes =
            "--set control_plane.volumes.data=1GiB --set control_plane.volumes.cache=1GiB";
        lab.just(&format!(
            "MILNER_YES=1 up --set network.name=renamed {volumes}"
        ))
        .ok();
        lab.just(&format!(
            "plan --check --set network.name=renamed {volumes}"
        ))
        .ok();

        // Either of its disks may hold data, so a move copies both and deletes neither.
        lab.root("mkdir /mnt/new").ok();
        let moved = format!("--set network.name=renamed {volumes} --set host.data_root=/mnt/new");
        let disk_id = lab.node("talos-cp-1")["disk_id"].clone();
        lab.just(&format!("MILNER_YES=1 up {moved}"))
            .ok()
            .says("the original stays");
        lab.just(&format!("plan --check {moved}")).ok();
        assert_eq!(lab.node("talos-cp-1")["disk_id"], disk_id);
        let copies = [1, 2].map(|number| {
            format!("/mnt/new/images/talos-kvm-talos/talos-cp-1.{number}.adopted.img")
        });
        let attached = lab.attached_files("talos-cp-1");
        assert_eq!(attached[..2], copies);
        assert!(!attached.join(" ").contains("/var/lib"), "{attached:?}");

        lab.just("MILNER_YES=1 down").ok();
        assert_eq!(lab.files_under("/mnt/new/images"), copies);
        assert_eq!(lab.domains(), ["windows"]);
        let kept = lab
            .virsh("'pool-refresh default; vol-list default' | awk 'NF { print $1 }'")
            .lines();
        assert_eq!(
            kept,
            [
                "longhorn.qcow2",
                "metal-amd64.iso",
                "one.qcow2",
                "windows.qcow2"
            ]
        );
    });
}

#[test]
fn leftovers_are_claimed_so_that_down_clears_them_and_nothing_else() {
    lab(|lab| {
        terraform_host(lab);
        lab.virsh("'start milner-worker-1; vol-create-as talos-images milner-cp-2-disk.qcow2 1G --format qcow2'");
        lab.virsh("vol-create-as talos-images photos.qcow2 1G --format qcow2");
        lab.just("MILNER_YES=1 down").ok();
        lab.just("up").exits(1).says("just adopt");
        lab.just("MILNER_YES=1 adopt /dev/null")
            .exits(1)
            .says("milner-cp-1 is stopped");
        lab.sh("milner-vm adopt --config milner.toml")
            .error(3, "needs-consent");
        lab.virsh(
            "'destroy milner-worker-1; pool-destroy talos-images; net-destroy control-plane-net'",
        );

        lab.just("adopt")
            .exits(3)
            .says("with the Talos ISOs and system disks in it");
        assert_eq!(lab.domains(), ["milner-cp-1", "milner-worker-1"]);
        lab.just("MILNER_YES=1 adopt")
            .ok()
            .says("milner-cp-2-disk.qcow2")
            .never_says("photos");
        lab.just("MILNER_YES=1 down").ok();
        assert_eq!(lab.files_under("/mnt"), [format!("{IMAGES}/photos.qcow2")]);
        lab.root(&format!("rm {IMAGES}/photos.qcow2")).ok();
        lab.assert_host_is_empty();
        lab.just("adopt").ok().says("nothing with the names");
    });
}

#[test]
fn a_leftover_with_another_name_gets_out_by_the_commands_in_the_error() {
    lab(|lab| {
        terraform_host(lab);
        lab.handmade_vm(&terraform_vm("talos-node-0", 7, &["talos-node-0.qcow2"]));
        lab.virsh(&format!("'start talos-node-0; domrename {CP1} old-cp'"));
        lab.virsh("detach-interface old-cp network --config");
        lab.just("up").exits(1).says("just adopt");
        lab.just("MILNER_YES=1 down").ok().says("just adopt");

        let refused = lab
            .just("MILNER_YES=1 adopt")
            .exits(1)
            .says("talos-node-0 is on the network control-plane-net too")
            .says(&format!("old-cp has the disk {IMAGES}/{CP1}-disk.qcow2"));
        for command in refused.stderr.split('`') {
            if command.starts_with("virsh") && !command.contains(" edit ") {
                lab.sh(command).ok();
            }
        }
        lab.just("MILNER_YES=1 adopt").ok();
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_killed_move_of_an_adopted_disk_goes_by_the_file_that_its_vm_names() {
    lab(|lab| {
        terraform_host(lab);
        lab.config(
            "host.data_root = '/mnt/data'\n\
             nodes.cp-1 = { disk = '20GiB', mac = '52:54:00:10:00:01' }\n\
             nodes.worker-1 = { disk = '20GiB', mac = '52:54:00:10:00:04' }",
        );
        lab.just("MILNER_YES=1 adopt").ok();
        lab.sh("milner-talos secrets --config milner.toml").ok();
        let source = format!("{IMAGES}/worker-0.qcow2");
        let copy = format!("/mnt/new/images/talos-kvm/{W1}-disk.qcow2");
        lab.root("mkdir /mnt/new").ok();
        lab.edit("/mnt/data", "/mnt/new");
        lab.sh("milner-state spec | milner-image fetch | milner-vm prepare")
            .ok();

        // The copy has been committed, and the VM still names the source.
        lab.root(&format!("cp {source} {copy}")).ok();
        let record = lab.virsh("net-dumpxml milner-milner-record").stdout;
        let iso = r#""milner-talos-"#;
        let entry = format!(r#""{W1}-disk.qcow2":{{"state":"ready","installed":null}},{iso}"#);
        lab.write("record.xml", record.replacen(iso, &entry, 1));
        lab.virsh("net-define record.xml");
        let leftovers = || {
            let filter =
                r#".changes[] | select(.note == "left over from an interrupted run") | .name"#;
            lab.sh(&format!("milner-state plan | jq -r '{filter}'"))
                .ok()
                .lines()
        };
        assert_eq!(leftovers(), [copy.as_str()]);

        let vm = lab.virsh(&format!("dumpxml {W1}")).stdout;
        lab.write("vm.xml", vm.replace(&source, &copy));
        lab.virsh("define vm.xml");
        assert_eq!(leftovers(), [source]);
    });
}
