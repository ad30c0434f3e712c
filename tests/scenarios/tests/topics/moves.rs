//! A new `data_root` or pool name is followed, with every byte kept.

use milner_scenarios::{Lab, lab};

const CP: &str = "milner-cp-1";
const WORKER: &str = "milner-worker-1";
const YES: &str = "MILNER_YES=1";
const ALONE: &str = "[host]\ndata_root = '/mnt/old/milner'\n[workers]\ncount = 0\n\
                     [control_plane]\nvolumes = { data = '1GiB' }\n";
const NEW_DISK: &str = "/mnt/new/milner/images/talos-kvm/milner-cp-1-disk.qcow2";
const NEW_VOLUME: &str = "/mnt/new/milner/volumes/milner/milner-cp-1-data.qcow2";

fn pool_paths(lab: &Lab) -> Vec<String> {
    let path = "virsh -q pool-dumpxml $pool --xpath '//target/path/text()'";
    lab.sh(&format!(
        "for pool in $(virsh pool-list --all --name); do echo $pool $({path}); done"
    ))
    .ok()
    .lines()
}

#[test]
fn slow_a_new_data_root_moves_everything_and_leaves_nothing_behind() {
    lab(|lab| {
        let (_old, _new) = (lab.drive("/mnt/old", "256m"), lab.drive("/mnt/new", "256m"));
        lab.root("mkdir -p /mnt/{old,new}/milner").ok();
        lab.config(&ALONE.replace(
            "count = 0",
            "count = 1\nvolumes = { data = '1GiB', spare = '1GiB' }",
        ));
        lab.up_with("");
        lab.kubectl("create configmap kept").ok();
        let images = [
            (CP, "disk", 1),
            (CP, "data", 2),
            (WORKER, "disk", 3),
            (WORKER, "data", 4),
            (WORKER, "spare", 5),
        ];
        let written =
            images.map(|(domain, name, pattern)| (lab.write_bytes(domain, name, pattern), pattern));
        lab.edit(", spare = '1GiB'", "");
        lab.up_with(YES);
        let sizes = written.each_ref().map(|(file, _)| lab.image_sizes(file));
        let (host, before) = (lab.snapshot(), [CP, WORKER].map(|node| lab.node(node)));

        lab.edit("/mnt/old", "/mnt/new");
        lab.just("up")
            .exits(3)
            .says("restart")
            .says("/mnt/new/milner");
        lab.assert_unchanged(&host);
        let moved = lab.up_with(YES);
        for ((old, pattern), (size, space)) in written.iter().zip(sizes) {
            let (new, name) = (
                old.replace("/mnt/old", "/mnt/new"),
                old.rsplit(['/', '.']).nth(1).unwrap(),
            );
            lab.assert_bytes(&new, *pattern);
            let (new_size, new_space) = lab.image_sizes(&new);
            assert!(
                new_size == size && new_space <= space + (1 << 20),
                "{new} took {space} and takes {new_space}"
            );
            assert!(
                moved
                    .stderr
                    .lines()
                    .any(|line| line.contains(name) && line.contains('%')),
                "{name}: {moved}"
            );
        }
        assert_eq!(
            lab.root("find /mnt/old -mindepth 1 -type f -o -name talos-kvm")
                .ok()
                .text(),
            ""
        );
        assert_eq!(
            pool_paths(lab),
            [
                "talos-images /mnt/new/milner/images/talos-kvm",
                "talos-volumes /mnt/new/milner/volumes/milner"
            ]
        );
        for (domain, before) in [CP, WORKER].into_iter().zip(before) {
            assert!(
                lab.attached_files(domain)
                    .iter()
                    .all(|file| file.starts_with("/mnt/new/"))
            );
            let node = lab.node(domain);
            assert_eq!(node["boots"], before["boots"].as_u64().unwrap() + 1);
            assert!(
                node["disk_id"] == before["disk_id"] && node["unclean_stops"] == 0,
                "{node}"
            );
        }
        lab.assert_ready(&[CP, WORKER]);
        lab.kubectl("get configmap kept").ok();
    });
}

#[test]
fn long_a_move_that_cannot_fit_or_would_overwrite_or_fills_the_drive_loses_nothing() {
    lab(|lab| {
        let (_old, new) = (lab.drive("/mnt/old", "256m"), lab.drive("/mnt/new", "2m"));
        lab.root("mkdir -p /mnt/{old,new}/milner").ok();
        lab.config(ALONE);
        lab.up_with("");
        lab.kubectl("create configmap kept").ok();
        let old_files = [
            lab.write_bytes(CP, "disk", 7),
            lab.write_bytes(CP, "data", 7),
        ];
        lab.edit("/mnt/old", "/mnt/new");

        let host = lab.snapshot();
        lab.just("MILNER_YES=1 up")
            .exits(1)
            .says("/mnt/new")
            .says("free");
        lab.assert_unchanged(&host);

        new.resize("256m");
        for file in [NEW_DISK, NEW_VOLUME] {
            lab.root(&format!(
                "mkdir -p $(dirname {file}) && echo theirs > {file}"
            ))
            .ok();
            let id = lab.domain_id(CP);
            lab.just("MILNER_YES=1 MILNER_ALLOW=destroy up")
                .exits(1)
                .says(file);
            assert_eq!(
                lab.root(&format!("cat {file} && rm {file}")).ok().text(),
                "theirs"
            );
            assert_eq!(lab.domain_id(CP), id);
        }

        // The space is there when it is checked, and gone by the time the node has stopped.
        let tap = lab.tap();
        lab.edit("[host]", &format!("[host]\nuri = '{}'", tap.uri));
        tap.hold("shut down a domain", 1);
        let mut up = lab.spawn_just("MILNER_YES=1 up");
        assert!(tap.until_held(&mut up));
        new.leave_free(1024);
        tap.release();
        up.wait().exits(1).says("/mnt/new").says("No space left");
        old_files.iter().for_each(|file| lab.assert_bytes(file, 7));

        new.resize("256m");
        lab.up_with(YES);
        [NEW_DISK, NEW_VOLUME]
            .iter()
            .for_each(|file| lab.assert_bytes(file, 7));
        assert_eq!(lab.files_under("/mnt/old"), [""; 0]);
        lab.kubectl("get configmap kept").ok();
    });
}

#[test]
fn long_a_volume_follows_a_new_data_root_after_a_down_and_then_new_pool_names() {
    lab(|lab| {
        lab.root("mkdir -p /mnt/{old,new}/milner").ok();
        lab.config(ALONE);
        lab.up_without_talos();
        lab.write_bytes(CP, "data", 7);
        lab.just("MILNER_YES=1 down").ok();
        lab.edit("/mnt/old", "/mnt/new");
        lab.up_with(YES);
        assert_eq!(lab.image_of(CP, "data"), NEW_VOLUME);
        lab.assert_bytes(NEW_VOLUME, 7);
        assert_eq!(lab.files_under("/mnt/old"), [""; 0]);

        // Both pools get new names, while the node runs on.
        lab.kubectl("create configmap kept").ok();
        let (id, files) = (lab.domain_id(CP), lab.files_under("/mnt"));
        lab.edit(
            "[host]",
            "[host]\npool = 'system'\nvolume_pool = 'precious'",
        );
        lab.up_with(YES);
        assert_eq!(
            pool_paths(lab),
            [
                "precious /mnt/new/milner/volumes/milner",
                "system /mnt/new/milner/images/talos-kvm"
            ]
        );
        assert_eq!(
            lab.virsh("pool-list --autostart --name").lines(),
            ["precious", "system"]
        );
        assert_eq!((lab.domain_id(CP), lab.files_under("/mnt")), (id, files));
        lab.assert_bytes(NEW_VOLUME, 7);
        lab.kubectl("get configmap kept").ok();

        lab.just("MILNER_YES=1 down").ok();
        assert_eq!(pool_paths(lab), ["precious /mnt/new/milner/volumes/milner"]);
    });
}

#[test]
fn long_a_killed_move_is_taken_back_or_sent_elsewhere_and_a_link_to_the_same_folder_loses_nothing()
{
    lab(|lab| {
        let tap = lab.tap();
        let point_at = |root: &str| {
            lab.config(
                &ALONE
                    .replace("/mnt/old", root)
                    .replace("[host]", &format!("[host]\nuri = '{}'", tap.uri)),
            );
        };
        let assert_intact = || {
            lab.assert_bytes(&lab.image_of(CP, "data"), 7);
            lab.kubectl("get configmap kept").ok();
        };
        lab.root("mkdir -p /mnt/{old,new,third}/milner").ok();
        point_at("/mnt/old");
        lab.up_with("");
        lab.kubectl("create configmap kept").ok();
        lab.write_bytes(CP, "data", 7);

        // First in the middle of the copying, then with the domain on the copies and one original gone.
        for (call, nth, root) in [
            ("upload to a volume", 3, "/mnt/old"),
            ("delete a volume", 1, "/mnt/third"),
        ] {
            point_at("/mnt/new");
            tap.hold(call, nth);
            let mut up = lab.spawn_just("MILNER_YES=1 up");
            assert!(tap.until_held(&mut up));
            up.kill();
            tap.release();
            point_at(root);
            lab.up_with(YES);
            assert_intact();
            assert_eq!(lab.files_under("/mnt"), lab.files_under(root));
            assert_eq!(
                lab.virsh("pool-list --all --name").lines(),
                ["talos-images", "talos-volumes"]
            );
        }

        lab.sh("ln -s third /mnt/link").ok();
        let files = lab.files_under("/mnt");
        point_at("/mnt/link");
        let up = lab.just("MILNER_YES=1 MILNER_ALLOW=destroy up");
        if !up.succeeded() {
            up.exits(1).says("/mnt/link").never_says("move it away");
            point_at("/mnt/third");
        }
        lab.just("plan --check").ok();
        assert_eq!(lab.files_under("/mnt"), files);
        assert_intact();
    });
}
