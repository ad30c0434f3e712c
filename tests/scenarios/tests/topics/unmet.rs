//! A recipe exits 0 only if it has done what was asked.

use milner_scenarios::{eventually, lab};

use super::changing::*;
use super::health::ailments;

#[test]
fn slow_up_fails_for_a_volume_that_is_not_mounted_and_a_talos_that_is_never_reached() {
    lab(|lab| {
        let config = "workers.count = 0\ncontrol_plane.volumes.data = '1GiB'\n";
        lab.config(config);
        lab.faults(CP1, &["fail-volumes"]);
        lab.just("up")
            .exits(1)
            .says("has not mounted its volume at /var/mnt/data")
            .says("error formatting XFS");
        lab.just("plan --check").exits(4);
        assert_eq!(ailments(lab), ["volume-not-mounted"]);
        lab.faults(CP1, &[]);
        eventually("the volume is mounted", || ailments(lab).is_empty());
        lab.up_with("");

        let pin = "cluster.patches = [{ machine.install.image = 'ghcr.io/siderolabs/installer:v1.13.9' }]";
        for (wish, cause) in [
            ("'v1.13.8'".to_owned(), "never downgrades"),
            (
                format!("'v1.14.0-rc.1'\n{pin}"),
                "a patch pins its installer",
            ),
        ] {
            lab.config(&format!("{config}cluster.talos_version = {wish}"));
            lab.just(RESTART)
                .exits(1)
                .says(cause)
                .never_says("The cluster is up");
            lab.just("plan --check").exits(4).says(cause);
        }
    });
}

#[test]
fn slow_a_reboot_reboots_or_fails() {
    lab(|lab| {
        start(lab, "workers.count = 0");
        refused(lab, "MILNER_YES=1 reboot --role worker", 2)
            .says("no node of the config is selected");

        let boots = || lab.node(CP1)["boots"].as_u64().unwrap();
        lab.virsh(&format!("managedsave {CP1}"));
        lab.just("plan --reboot").ok().says("restart domain");
        converge(lab, "MILNER_YES=1 reboot", &[CP1]);

        // A step that lacks a consent ends with 3, and the plan that follows it knows nothing of the reboot.
        let before = boots();
        let wrap = "mkdir bin && ln -s $MILNER_BIN/milner-* bin && rm bin/milner-vm && cp wrapper bin/milner-vm";
        lab.write(
            "wrapper",
            "#!/bin/sh\n[ $1 != restart ] || exit 3\nexec $REAL_BIN/milner-vm \"$@\"\n",
        );
        lab.sh(&format!("chmod +x wrapper && {wrap}")).ok();
        let recipe = format!(
            "REAL_BIN=$MILNER_BIN MILNER_BIN={} MILNER_YES=1 reboot cp-1",
            lab.path("bin").display()
        );
        lab.just(&recipe)
            .exits(3)
            .says("the reboot is not finished");
        assert_eq!(boots(), before);

        // A step that does nothing and says that all went well.
        lab.write(
            "bin/milner-vm",
            "#!/bin/sh
[ $1 != restart ] || exec cat
exec $REAL_BIN/milner-vm \"$@\"
",
        );
        lab.just(&recipe)
            .error(1, "no-progress")
            .says("has not booted again");

        let unknown = r#"milner-state plan | jq '.steps = [{kind: "polish", select: []}]'"#;
        lab.sh(&format!("{unknown} | milner-state step 0"))
            .error(2, "bad-document")
            .says("polish");
    });
}

#[test]
fn apply_reports_each_node_that_fails() {
    lab(|lab| {
        lab.config("workers.count = 2");
        lab.up_without_talos();
        [CP1, W1, W2].iter().for_each(|node| power_off(lab, node));
        // One cannot get its new volume, and another cannot start.
        lab.config("workers.count = 2\nnodes.worker-1.volumes.data = '1GiB'");
        lab.sh("milner-vm --config milner.toml prepare").ok();
        lab.root("mount -o bind,ro /var/lib/libvirt/volumes/milner{,}")
            .ok();
        let disk = lab.image_of(W2, "disk");
        lab.root(&format!("mount -o bind,ro {disk} {disk}")).ok();
        let failed = lab
            .sh("milner-vm --config milner.toml apply")
            .any_error(1)
            .text_at("/message");
        assert!(
            failed.contains("milner-worker-1-data") && failed.contains("start milner-worker-2"),
            "{failed}"
        );
        assert!(lab.virsh("list --name").lines().contains(&CP1.to_owned()));
    });
}
