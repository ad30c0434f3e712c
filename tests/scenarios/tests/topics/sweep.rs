//! A run is killed at any of its steps. Then `up` converges to one etcd cluster, or `down` leaves nothing.

use std::cell::Cell;

use milner_scenarios::{Lab, Sweep, Tap, Then, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const YES: &str = "MILNER_YES=1";
const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy";
const BOTH: &[Then] = &[Then::Up, Then::Down];

/// The first control plane has the volume "data".
fn configure(lab: &Lab, tap: &Tap, root: &str, control_planes: u8, workers: u8) {
    lab.config(&format!(
        "[host]\nuri = '{}'\ndata_root = '{root}'\n[control_plane]\ncount = {control_planes}\n\
         [workers]\ncount = {workers}\n[nodes.cp-1]\nvolumes = {{ data = '1GiB' }}",
        tap.uri
    ));
}

/// The cluster is exactly these nodes, with one control plane, and the host holds nothing else.
#[track_caller]
fn assert_cluster(lab: &Lab, nodes: &[&str]) {
    lab.assert_ready(nodes);
    assert_eq!(lab.etcd_members("10.5.0.2"), [CP]);
    assert_eq!(lab.node(CP)["bootstraps"], 1);
    assert_eq!(lab.virsh("list --autostart --state-running --name").lines(), nodes);
    assert_eq!(lab.domains(), nodes);
    assert_eq!(lab.virsh("net-list --autostart --name").lines(), ["control-plane-net"]);
    assert_eq!(lab.virsh("pool-list --all --name").lines(), ["talos-images", "talos-volumes"]);
    assert_eq!(lab.virsh("pool-list --autostart --name").lines(), ["talos-images", "talos-volumes"]);
    assert_eq!(lab.virsh("net-dumpxml control-plane-net --xpath //dhcp/host").lines().len(), nodes.len());
    assert_eq!(lab.files_under("/var/lib/libvirt/qemu/nvram").len(), nodes.len());

    let mut attached: Vec<_> = nodes.iter().flat_map(|node| lab.attached_files(node)).collect();
    attached.sort();
    attached.dedup();
    let (markers, files): (Vec<_>, Vec<_>) = lab.files_under("/mnt").into_iter().partition(|it| it.ends_with("marker"));
    assert_eq!((files, markers.len()), (attached, 2));
    lab.root(&format!("cmp $(find $XDG_CACHE_HOME -name '*.iso') {}", lab.attached_files(CP).last().unwrap())).ok();
}

/// `down` leaves only the volume, if that was made, with its pool and the record. Returns the volume's file.
#[track_caller]
fn go_down(lab: &Lab) -> Option<String> {
    lab.just("MILNER_YES=1 down").ok();
    let volume = lab.files_under("/mnt").into_iter().find(|file| file.ends_with("-data.qcow2"));
    let kept = volume.iter().flat_map(|file| {
        let (pool, folder) = (lab.virsh(&format!("vol-pool {file}")).text(), file.rsplit_once('/').unwrap().0);
        [file.clone(), format!("{folder}/milner.v1."), format!("pool {pool} "), "network milner-milner-record ".into()]
    });
    let kept: Vec<String> = kept.collect();
    let left: Vec<_> = lab.snapshot().0.into_iter().filter(|line| !kept.iter().any(|it| line.contains(it))).collect();
    assert_eq!(left, [""; 0]);
    volume
}

#[track_caller]
fn delete_the_volume(lab: &Lab) {
    lab.just("MILNER_YES=1 delete-volume milner-cp-1-data").ok();
    lab.assert_host_is_empty();
}

/// Builds the configured cluster, or grows it back, with bytes on the volume and an object in Kubernetes.
fn go_up(lab: &Lab) {
    let is_new = lab.domains().is_empty();
    lab.just("MILNER_YES=1 up").ok();
    if is_new {
        lab.write_bytes(CP, "data", 7);
        lab.kubectl("create configmap kept").ok();
    }
}

#[track_caller]
fn assert_nothing_lost(lab: &Lab, then: Then, consent: &str) {
    match then {
        Then::Up => {
            lab.up_with(consent);
            assert_cluster(lab, &[CP]);
            lab.assert_bytes(&lab.image_of(CP, "data"), 7);
            lab.kubectl("get configmap kept").ok();
        }
        Then::Down => lab.assert_bytes(&go_down(lab).expect("the volume is kept"), 7),
    }
}

#[test]
fn sweep_up() {
    lab(|lab| {
        let tap = &lab.tap();
        configure(lab, tap, "/mnt/a", 1, 1);
        let from_nothing = || {
            if go_down(lab).is_some() {
                delete_the_volume(lab);
            }
            lab.sh("rm -rf $XDG_DATA_HOME/milner $XDG_CACHE_HOME/milner").ok();
        };
        Sweep { lab, tap, recipe: "up", sample: 2, then: BOTH }.run(from_nothing, |then| match then {
            Then::Up => {
                lab.up_with("");
                assert_cluster(lab, &[CP, WORKER]);
                lab.write_bytes(CP, "data", 7);
            }
            Then::Down => drop(go_down(lab)),
        });
    });
}

#[test]
fn long_sweep_down() {
    lab(|lab| {
        let tap = &lab.tap();
        configure(lab, tap, "/mnt/a", 1, 1);
        Sweep { lab, tap, recipe: "MILNER_YES=1 down", sample: 1, then: BOTH }.run(
            || go_up(lab),
            |then| match then {
                // Kubernetes' objects may be gone with the control plane's disk.
                Then::Up => {
                    lab.up_with(DESTROY);
                    assert_cluster(lab, &[CP, WORKER]);
                    lab.assert_bytes(&lab.image_of(CP, "data"), 7);
                }
                Then::Down => assert_nothing_lost(lab, then, ""),
            },
        );
    });
}

fn scale_down_from(control_planes: u8, workers: u8, sample: usize, then: &[Then]) {
    lab(|lab| {
        let tap = &lab.tap();
        // Born with one control plane, so that its endpoint is that node's own address.
        let grow = || {
            if lab.domains().is_empty() {
                configure(lab, tap, "/mnt/a", 1, 0);
                go_up(lab);
            }
            configure(lab, tap, "/mnt/a", control_planes, workers);
            go_up(lab);
            configure(lab, tap, "/mnt/a", 1, 0);
        };
        Sweep { lab, tap, recipe: &format!("{DESTROY} up"), sample, then }
            .run(grow, |then| assert_nothing_lost(lab, then, DESTROY));
    });
}

#[test]
fn long_sweep_the_removal_of_a_worker() {
    scale_down_from(1, 1, 1, BOTH);
}

#[test]
fn long_sweep_three_control_planes_to_one() {
    scale_down_from(3, 0, 1, &[Then::Up]);
}

#[test]
fn long_sweep_a_move() {
    lab(|lab| {
        let (tap, moves) = (&lab.tap(), Cell::new(0));
        let root = || format!("/mnt/{}", moves.get());
        let point_elsewhere = || {
            configure(lab, tap, &root(), 1, 0);
            go_up(lab);
            moves.set(moves.get() + 1);
            configure(lab, tap, &root(), 1, 0);
        };
        Sweep { lab, tap, recipe: "MILNER_YES=1 up", sample: 2, then: BOTH }.run(point_elsewhere, |then| {
            assert_nothing_lost(lab, then, YES);
            if then == Then::Up {
                assert_eq!(lab.files_under("/mnt"), lab.files_under(&root()));
            }
        });
    });
}
