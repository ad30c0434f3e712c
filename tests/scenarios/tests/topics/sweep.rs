//! A run is killed at any of its steps. Then `up` converges to one etcd cluster, or `down` leaves nothing.

use std::cell::{Cell, RefCell};

use milner_scenarios::{Lab, Sweep, Tap, Then, big_lab, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const YES: &str = "MILNER_YES=1";
const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy";
const BOTH: &[Then] = &[Then::Up, Then::Down];

/// The first control plane has the volume "data".
fn configure(lab: &Lab, tap: &Tap, root: &str, control_planes: u8, workers: u8) {
    lab.sh(&format!("mkdir -p {root}")).ok();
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
    assert_eq!(
        lab.virsh("list --autostart --state-running --name").lines(),
        nodes
    );
    assert_eq!(lab.domains(), nodes);
    assert_eq!(
        lab.virsh("net-list --autostart --name").lines(),
        ["control-plane-net"]
    );
    assert_eq!(
        lab.virsh("pool-list --all --name").lines(),
        ["talos-images", "talos-volumes"]
    );
    assert_eq!(
        lab.virsh("pool-list --autostart --name").lines(),
        ["talos-images", "talos-volumes"]
    );
    assert_eq!(
        lab.virsh("net-dumpxml control-plane-net --xpath //dhcp/host")
            .lines()
            .len(),
        nodes.len()
    );
    assert_eq!(
        lab.files_under("/var/lib/libvirt/qemu/nvram").len(),
        nodes.len()
    );

    let mut attached: Vec<_> = nodes
        .iter()
        .flat_map(|node| lab.attached_files(node))
        .collect();
    attached.sort();
    attached.dedup();
    let (small, files): (Vec<_>, Vec<_>) = lab
        .files_under("/mnt")
        .into_iter()
        .partition(|it| it.contains("/milner.v1."));
    assert_eq!(files, attached);
    let mut kinds: Vec<_> = small
        .iter()
        .map(|file| file.rsplit('.').next().unwrap())
        .collect();
    kinds.sort();
    assert_eq!(kinds, ["marker", "marker", "uuid", "yaml"]);
    let fetched = lab
        .sh("milner-state | milner-image fetch")
        .ok()
        .text_at("/image/resolved/path");
    lab.root(&format!(
        "cmp {fetched} {}",
        lab.attached_files(CP).last().unwrap()
    ))
    .ok();
}

/// `down` leaves only the volume, if that was made, with its pool and the record. Returns the volume's file.
#[track_caller]
fn go_down(lab: &Lab) -> Option<String> {
    lab.just("MILNER_YES=1 down").ok();
    let volume = lab
        .files_under("/mnt")
        .into_iter()
        .find(|file| file.ends_with("-data.qcow2"));
    let kept = volume.iter().flat_map(|file| {
        let (pool, folder) = (
            lab.virsh(&format!("vol-pool {file}")).text(),
            file.rsplit_once('/').unwrap().0,
        );
        [
            file.clone(),
            format!("{folder}/milner.v1."),
            format!("pool {pool} "),
            "network milner-milner-record ".into(),
        ]
    });
    let kept: Vec<String> = kept.collect();
    let left: Vec<_> = lab
        .snapshot()
        .0
        .into_iter()
        .filter(|line| !kept.iter().any(|it| line.contains(it)))
        .collect();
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
            lab.sh("rm -rf $XDG_DATA_HOME/milner $XDG_CACHE_HOME/milner")
                .ok();
        };
        Sweep {
            lab,
            tap,
            recipe: "up",
            sample: 2,
            then: BOTH,
        }
        .run(from_nothing, |then| match then {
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
        Sweep {
            lab,
            tap,
            recipe: "MILNER_YES=1 down",
            sample: 1,
            then: BOTH,
        }
        .run(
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
    let scenario = |lab: &Lab| {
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
        Sweep {
            lab,
            tap,
            recipe: &format!("{DESTROY} up"),
            sample,
            then,
        }
        .run(grow, |then| assert_nothing_lost(lab, then, DESTROY));
    };
    if control_planes > 1 {
        big_lab(scenario)
    } else {
        lab(scenario)
    }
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
        Sweep {
            lab,
            tap,
            recipe: "MILNER_YES=1 up",
            sample: 2,
            then: BOTH,
        }
        .run(point_elsewhere, |then| {
            assert_nothing_lost(lab, then, YES);
            if then == Then::Up {
                assert_eq!(lab.files_under("/mnt"), lab.files_under(&root()));
            }
        });
    });
}

/// Each run adds an extension or takes it away, which unlike a newer version can go on for ever.
fn upgrade_talos(version: &str) {
    lab(|lab| {
        let (tap, has_extension) = (&lab.tap(), Cell::new(false));
        let ask = || {
            let extensions = if has_extension.get() {
                "['nfsd']"
            } else {
                "[]"
            };
            lab.write(
                "milner.local.toml",
                format!("cluster.talos_version = '{version}'\nimage.extensions = {extensions}"),
            );
        };
        configure(lab, tap, "/mnt/a", 1, 0);
        ask();
        go_up(lab);
        let plain = lab.node(CP)["schematic"].clone();
        let ask_for_the_other = || {
            has_extension.set(!has_extension.get());
            ask();
        };
        Sweep {
            lab,
            tap,
            recipe: "MILNER_YES=1 up",
            sample: 1,
            then: &[Then::Up],
        }
        .run(ask_for_the_other, |then| {
            assert_nothing_lost(lab, then, YES);
            assert_eq!(
                (lab.node(CP)["schematic"] != plain, lab.cordoned()),
                (has_extension.get(), Vec::new())
            );
        });
    });
}

#[test]
fn long_sweep_an_upgrade_by_the_legacy_call() {
    upgrade_talos("v1.12.11");
}

#[test]
fn long_sweep_an_upgrade_by_the_lifecycle_calls() {
    upgrade_talos("v1.13.9");
}

#[test]
fn long_sweep_an_upgrade_of_kubernetes() {
    lab(|lab| {
        let (tap, patch) = (&lab.tap(), Cell::new(0));
        let version = || format!("v1.34.{}", patch.get());
        let ask = || {
            lab.write(
                "milner.local.toml",
                format!("cluster.kubernetes_version = '{}'", version()),
            )
        };
        configure(lab, tap, "/mnt/a", 1, 0);
        let ask_for_the_next = || {
            ask();
            go_up(lab);
            patch.set(patch.get() + 1);
            ask();
        };
        Sweep {
            lab,
            tap,
            recipe: "MILNER_YES=1 up",
            sample: 1,
            then: &[Then::Up],
        }
        .run(ask_for_the_next, |then| {
            assert_nothing_lost(lab, then, YES);
            assert_eq!(super::upgrades::kubernetes_versions(lab), [version()]);
        });
    });
}

#[test]
fn long_sweep_a_restore() {
    lab(|lab| {
        let tap = &lab.tap();
        configure(lab, tap, "/mnt/a", 1, 1);
        go_up(lab);
        lab.sh(&format!("cp {} archive", lab.just("backup").ok().text()))
            .ok();
        let restore = format!("{YES} restore {}", lab.path("archive").display());
        let move_on = || drop(lab.kubectl("create configmap newer").ok());
        Sweep {
            lab,
            tap,
            recipe: &restore,
            sample: 1,
            then: &[Then::Up],
        }
        .run(move_on, |_| {
            // `up` may refuse, and may find the cluster as it was. It never starts an empty one.
            if lab.just(&format!("{DESTROY} up")).succeeded() {
                lab.kubectl("get configmap kept").ok();
            }
            lab.just(&restore).ok();
            lab.just("plan --check").ok();
            assert_cluster(lab, &[CP, WORKER]);
            lab.assert_bytes(&lab.image_of(CP, "data"), 7);
            assert_eq!(
                lab.kubectl("get configmap kept newer --ignore-not-found -o name")
                    .ok()
                    .text(),
                "configmap/kept"
            );
        });
    });
}

#[test]
fn long_sweep_an_adoption() {
    lab(|lab| {
        let tap = &lab.tap();
        lab.config(&format!("host.uri = '{}'", tap.uri));
        let adopt = format!("{YES} adopt {}", lab.path("secrets.yaml").display());
        let lives =
            || [CP, WORKER].map(|node| (lab.domain_id(node), lab.node(node)["boots"].clone()));
        let before = RefCell::new(None);
        let by_terraform = || {
            lab.just("MILNER_YES=1 down --no-backup").ok();
            lab.assert_host_is_empty();
            lab.sh("rm -rf $XDG_DATA_HOME/milner *.yaml talosconfig milner.local.toml")
                .ok();
            super::adopt::terraform_host(lab);
            lab.virsh(&format!("'start {CP}; start {WORKER}'"));
            lab.handmade_cluster("v1.11.1", &["10.5.0.2", "10.5.0.20"], "");
            before.replace(Some(lives()));
        };
        Sweep {
            lab,
            tap,
            recipe: &adopt,
            sample: 1,
            then: &[Then::Up],
        }
        .run(by_terraform, |_| {
            lab.just(&adopt).ok();
            lab.up_with("");
            assert_eq!(Some(lives()), *before.borrow());
        });
    });
}
