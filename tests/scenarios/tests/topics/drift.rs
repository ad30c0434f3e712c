//! Whatever is done to the host behind milner's back, `just up` repairs.

use milner_scenarios::{Lab, eventually, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const NETWORK: &str = "control-plane-net";
const YES: &str = "MILNER_YES=1";
const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy";

/// One control plane and one worker, each with bytes on a volume, and an object in Kubernetes.
fn cluster(lab: &Lab) {
    lab.config(
        "[control_plane]\nvolumes = { data = '1GiB' }\n[workers]\nvolumes = { data = '1GiB' }",
    );
    lab.up_with("");
    lab.write_bytes(CP, "data", 7);
    lab.write_bytes(WORKER, "data", 8);
    lab.kubectl("create configmap kept").ok();
}

#[track_caller]
fn assert_whole(lab: &Lab) {
    lab.assert_ready(&[CP, WORKER]);
    assert_eq!(
        lab.virsh("list --autostart --state-running --name").lines(),
        [CP, WORKER]
    );
    lab.talosctl("-e 10.5.0.20 -n 10.5.0.20 version").ok();
    lab.assert_bytes(&lab.image_of(CP, "data"), 7);
    lab.assert_bytes(&lab.image_of(WORKER, "data"), 8);
}

/// The plan notices the drift, and one `up` repairs it without wiping a node.
#[track_caller]
fn repair(lab: &Lab, consent: &str) {
    let disks = || [CP, WORKER].map(|node| lab.node(node)["disk_id"].clone());
    let before = disks();
    lab.just("plan --check").exits(4);
    lab.up_with(consent);
    assert_whole(lab);
    lab.kubectl("get configmap kept").ok();
    assert_eq!(disks(), before);
}

#[test]
fn long_a_stopped_paused_undefined_or_edited_vm_is_repaired() {
    lab(|lab| {
        cluster(lab);
        let control_plane = lab.domain_id(CP);
        let definition = || {
            lab.virsh(&format!("dumpxml --inactive {WORKER} | grep -v '<uuid>'"))
                .stdout
        };
        let (id, first_definition) = (lab.domain_id(WORKER), definition());

        for harmless in ["suspend", "autostart --disable", "undefine --keep-nvram"] {
            lab.virsh(&format!("{harmless} {WORKER}"));
            repair(lab, "");
            assert_eq!(lab.domain_id(WORKER), id, "{harmless} led to a restart");
        }
        lab.virsh(&format!("destroy {WORKER}"));
        repair(lab, "");
        lab.virsh(&format!("'destroy {WORKER}; undefine --nvram {WORKER}'"));
        repair(lab, "");
        assert_eq!(definition(), first_definition);

        let edit = format!(
            "'setmaxmem {WORKER} 3GiB --config; detach-disk {WORKER} vdb --config; \
             detach-interface {WORKER} network --config'"
        );
        let id = lab.domain_id(WORKER);
        lab.virsh(&edit);
        repair(lab, "");
        assert_eq!(
            (definition(), lab.domain_id(WORKER)),
            (first_definition, id)
        );

        lab.virsh(&format!(
            "'destroy {WORKER}; setmaxmem {WORKER} 3GiB --config; start {WORKER}'"
        ));
        lab.just("up").exits(3).says("memory");
        repair(lab, YES);
        lab.virsh(&format!("dominfo {WORKER} | grep 'Max memory'"))
            .says("4194304");
        assert_eq!(lab.domain_id(CP), control_plane);
    });
}

#[test]
fn long_the_network_and_the_pools_are_repaired_under_running_guests() {
    lab(|lab| {
        cluster(lab);
        let guests =
            || [CP, WORKER].map(|node| (lab.domain_id(node), lab.node(node)["boots"].clone()));
        let reservations = |which| {
            lab.virsh(&format!(
                "net-dumpxml {NETWORK} {which} --xpath //dhcp/host"
            ))
            .lines()
        };
        let (first_guests, first_reservations) = (guests(), reservations(""));
        for drift in [
            format!(
                "net-update {NETWORK} delete ip-dhcp-host \"<host ip='10.5.0.20'/>\" --live --config"
            ),
            format!("net-destroy {NETWORK}"),
            format!(
                "'net-destroy {NETWORK}; net-undefine {NETWORK}; \
                 pool-destroy talos-images; pool-destroy talos-volumes'"
            ),
            format!(
                "'net-undefine {NETWORK}; pool-destroy talos-volumes; pool-undefine talos-volumes'"
            ),
            format!("'net-autostart --disable {NETWORK}; pool-autostart --disable talos-images'"),
        ] {
            lab.virsh(&drift);
            repair(lab, "");
            assert_eq!(guests(), first_guests, "{drift} led to a restart");
            assert_eq!(
                [reservations(""), reservations("--inactive")],
                [&first_reservations[..]; 2]
            );
            assert_eq!(lab.virsh("net-list --autostart --name").lines(), [NETWORK]);
            assert_eq!(
                lab.virsh("pool-list --autostart --name").lines(),
                ["talos-images", "talos-volumes"]
            );
        }
    });
}

#[test]
fn long_a_rebooted_host_comes_back_and_a_lost_control_plane_disk_is_a_destroy() {
    lab(|lab| {
        cluster(lab);
        lab.sh("lab-host reboot").ok();
        eventually("the VMs start by themselves", || {
            lab.virsh("list --name").lines() == [CP, WORKER]
        });
        lab.up_with("");
        assert_whole(lab);
        assert!(
            [CP, WORKER]
                .iter()
                .all(|node| lab.node(node)["unclean_stops"] == 1)
        );

        let lose_disk = |node| {
            lab.virsh(&format!(
                "'destroy {node}; vol-delete {}'",
                lab.image_of(node, "disk")
            ))
        };
        let (control_plane, disk) = (lab.domain_id(CP), lab.node(WORKER)["disk_id"].clone());
        lose_disk(WORKER);
        lab.up_with(YES);
        assert_whole(lab);
        assert_ne!(lab.node(WORKER)["disk_id"], disk);
        assert_eq!(lab.domain_id(CP), control_plane);
        lab.kubectl("get configmap kept").ok();

        lose_disk(CP);
        let host = lab.snapshot();
        lab.just("MILNER_YES=1 up")
            .exits(3)
            .says("MILNER_ALLOW=destroy")
            .says(CP);
        lab.assert_unchanged(&host);
        lab.up_with(DESTROY);
        assert_whole(lab);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP]);
    });
}
