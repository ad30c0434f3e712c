//! `just down` needs only a name, and removes what is that cluster's and nothing else.

use milner_scenarios::{Lab, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const POOL: &str = "/var/lib/libvirt/images/talos-kvm";
const ALONE: &str = "[workers]\ncount = 0\n";
const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy";

#[test]
fn down_works_with_the_config_changed_broken_or_gone() {
    lab(|lab| {
        let changed = "[host]\ndata_root = '/mnt/elsewhere'\npool = 'other'\n[control_plane]\ncount = 3\n\
                       [network]\nname = 'other'\ncidr = '10.9.0.0/24'";
        for (config, name) in [
            (Some(changed), ""),
            (Some("[cluster\nname = "), " milner"),
            (None, " milner"),
        ] {
            lab.config(ALONE);
            lab.up_without_talos();
            match config {
                Some(text) => lab.config(text),
                None => drop(lab.sh("rm milner.toml").ok()),
            }
            if !name.is_empty() {
                lab.just("MILNER_YES=1 down")
                    .exits(2)
                    .says("just down NAME");
            }
            let plan = lab
                .just(&format!("down{name}"))
                .exits(3)
                .never_says("elsewhere");
            plan.says(&format!("{POOL}/{CP}-disk.qcow2"))
                .says("talos-images")
                .says("control-plane-net");
            assert_eq!(lab.domains(), [CP]);
            lab.just(&format!("MILNER_YES=1 down{name}")).ok();
            lab.assert_host_is_empty();
        }
    });
}

#[test]
fn long_teardown_works_without_secrets_and_without_quorum() {
    lab(|lab| {
        lab.config(&format!("{ALONE}[control_plane]\ncount = 3"));
        lab.just("up").ok();
        lab.virsh("'destroy milner-cp-2; suspend milner-cp-3'");
        lab.just("down").exits(3).says("milner-cp-3");
        super::safekeeping::lose_the_secrets(lab);
        lab.just("MILNER_YES=1 down").exits(1).says("--no-backup");
        lab.just("MILNER_YES=1 down --no-backup").ok();
        lab.assert_host_is_empty();
        lab.sh(&format!("test ! -e {}", lab.secrets_dir())).ok();
    });
}

#[test]
fn down_finds_what_virsh_left_behind_and_keeps_files_that_are_not_milners() {
    lab(|lab| {
        lab.up_without_talos();
        // Named like the disk of a node that this cluster never had.
        let theirs = [
            format!("{POOL}/milner-worker-9-disk.qcow2"),
            format!("{POOL}/notes.txt"),
        ];
        lab.root(&format!("echo theirs | tee {}", theirs.join(" ")))
            .ok();
        lab.virsh(&format!(
            "'destroy {WORKER}; undefine --keep-nvram {WORKER}; undefine --keep-nvram {CP}'"
        ));
        lab.virsh("pool-destroy talos-images");
        assert_eq!(lab.files_under("/var/lib/libvirt/qemu/nvram").len(), 2);

        lab.just("MILNER_YES=1 down").ok().says("notes.txt");
        assert_eq!(lab.files_under(POOL), theirs);
        assert_eq!(
            lab.root(&format!("cat {POOL}/* && rm {POOL}/*"))
                .ok()
                .lines(),
            ["theirs"; 2]
        );
        lab.assert_host_is_empty();
    });
}

#[test]
fn down_keeps_the_iso_for_as_long_as_the_clone_of_a_node_has_it() {
    lab(|lab| {
        lab.config(ALONE);
        lab.up_without_talos();
        lab.sh("milner-state spec | milner-talos secrets | milner-vm safekeep")
            .ok()
            .says("a copy of the secrets");
        let (disk, its_disk) = (lab.image_of(CP, "disk"), format!("{POOL}/spare.qcow2"));
        lab.virsh(&format!("destroy {CP}"));
        lab.root(&format!("cp {disk} {its_disk}")).ok();
        // As virt-clone does, which keeps the metadata and shares the ISO.
        let clone = format!(
            "sed -e '/<uuid>/d; /<nvram/d; /<mac /d; s/<name>{CP}/<name>spare/; s,{disk},{its_disk},'"
        );
        lab.virsh(&format!("dumpxml {CP} | {clone} >spare.xml"));
        lab.virsh("define spare.xml");
        let iso = lab.attached_files("spare")[1].clone();

        lab.just("MILNER_YES=1 down --no-backup")
            .ok()
            .says(&format!("keeps {iso} and its pool, because the VM spare"))
            .never_says("delete iso")
            .never_says("delete pool");
        let marker = format!("{POOL}/milner.v1.milner.disposable.marker");
        assert_eq!(lab.files_under(POOL), [iso, marker, its_disk.clone()]);
        lab.just("plan").ok().never_says("create iso");

        lab.virsh("undefine --nvram spare");
        lab.root(&format!("rm {its_disk}")).ok();
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn down_carries_on_past_a_failure_and_reports_them_all() {
    lab(|lab| {
        lab.config("[workers]\ncount = 2");
        lab.up_without_talos();
        // A file that is a mount point cannot be deleted.
        let stuck = [CP, WORKER].map(|node| lab.image_of(node, "disk"));
        stuck
            .iter()
            .for_each(|file| drop(lab.root(&format!("mount --bind {file} {file}")).ok()));

        let down = lab.just("MILNER_YES=1 down").exits(1);
        let (_, errors) = down.stderr.split_once("error:").unwrap();
        assert!(
            errors.contains(&format!("{CP}-disk")) && errors.contains(&format!("{WORKER}-disk")),
            "{down}"
        );
        assert_eq!(lab.virsh("list --name").text(), "");
        assert!(
            !lab.files_under(POOL)
                .iter()
                .any(|file| file.contains("worker-2"))
        );
        lab.virsh("net-list --all").never_says("control-plane-net");

        lab.root(&format!("umount {}", stuck.join(" "))).ok();
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

/// Its name starts with the first cluster's, as its nodes' names do.
fn second(lab: &Lab, more: &str) {
    lab.config(&format!(
        "{ALONE}[control_plane]\nvolumes = {{ data = '1GiB' }}\n[cluster]\nname = \"milner-cp\"\n{more}"
    ));
}

#[test]
fn long_a_new_name_is_another_cluster_and_the_two_never_touch() {
    lab(|lab| {
        let first = format!("{ALONE}[control_plane]\nvolumes = {{ data = '1GiB' }}");
        lab.config(&first);
        lab.up_with("");
        lab.kubectl("create configmap kept").ok();
        let volume = lab.write_bytes(CP, "data", 7);
        let host = lab.snapshot();

        for collision in [
            "",
            "[network]\ncidr = '10.5.0.128/25'",
            "[network]\ncidr = '10.5.0.0/16'",
            "[network]\ncidr = '10.6.0.0/24'\nname = 'control-plane-net'",
            "[network]\ncidr = '10.6.0.0/24'\nbridge = 'cp-bridge'",
            "[network]\ncidr = '10.6.0.0/24'\n[host]\npool = 'talos-images'",
            "[network]\ncidr = '10.6.0.0/24'\n[host]\nvolume_pool = 'talos-volumes'",
        ] {
            second(lab, collision);
            lab.just(&format!("{DESTROY} up"))
                .exits(1)
                .says("`just down milner`");
        }
        lab.assert_unchanged(&host);

        second(lab, "[network]\ncidr = '10.6.0.0/24'");
        lab.up_with("");
        lab.assert_ready(&["milner-cp-cp-1"]);
        lab.kubectl("get configmap kept").exits(1).says("NotFound");
        let both = lab.snapshot();
        assert!(
            host.0.iter().all(|line| both.0.contains(line)),
            "{host:#?}\n{both:#?}"
        );

        lab.config(&first);
        lab.just("plan --check").ok();
        lab.kubectl("get configmap kept").ok();
        lab.just("MILNER_YES=1 down").ok();
        lab.just("MILNER_YES=1 delete-volume milner-cp-1-data milner-cp")
            .says("milner-cp-1-data")
            .exits(2);
        lab.assert_bytes(&volume, 7);
        lab.just("MILNER_YES=1 delete-volume milner-cp-1-data").ok();
        let of_the_second: Vec<_> = both
            .0
            .into_iter()
            .filter(|line| !host.0.contains(line))
            .collect();
        assert_eq!(lab.snapshot().0, of_the_second);

        second(lab, "[network]\ncidr = '10.6.0.0/24'");
        lab.just("plan --check").ok();
        lab.assert_ready(&["milner-cp-cp-1"]);
    });
}
