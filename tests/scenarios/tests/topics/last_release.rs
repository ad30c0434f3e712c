//! What the last release made is handed to today's tools. `just test-release` builds that release, and runs this.

use std::path::PathBuf;

use milner_scenarios::{Lab, Output, eventually, lab};

use super::changing::*;
use super::docs::follow_the_manual;
use super::manifests::{config_map, value};
use super::safekeeping::copy_of_the_secrets;

/// That release named its ISO after the extensions as they are typed, here out of order.
const CONFIG: &str = "image.extensions = ['siderolabs/nfsd', 'i915']\n[workers]\nvolumes = { data = '1GiB' }\npatches = [{ machine.sysctls.'vm.swappiness' = '17' }]";

fn old_project() -> PathBuf {
    std::env::var("MILNER_RELEASE")
        .expect("this test needs the last release; run: just test-release")
        .into()
}

#[track_caller]
fn old_just(lab: &Lab, recipe: &str) -> Output {
    let project = old_project();
    lab.sh(&format!(
        "MILNER_BIN={0}/target/debug just --justfile {0}/Justfile {recipe}",
        project.display()
    ))
    .ok()
}

fn uuid(lab: &Lab) -> String {
    lab.virsh(&format!("domuuid {W1}")).text()
}

#[test]
fn release_its_cluster_goes_on_untouched_and_its_backup_restores() {
    lab(|lab| {
        lab.config(CONFIG);
        old_just(lab, "up").never_says("a copy of the secrets");
        lab.create_keepsake();
        let volume = lab.write_bytes(W1, "data", 7);
        let archive = old_just(lab, "backup").text();
        let lives = || {
            (
                boots(lab, &[CP1, W1]),
                [CP1, W1].map(|node| lab.node(node)["applies"].clone()),
            )
        };
        let (before, host, first) = (lives(), lab.snapshot(), uuid(lab));

        assert_eq!(changes(lab), [""; 0]);
        converge(lab, "up", &[CP1, W1]).says("No changes.");
        lab.just("health").ok();
        assert_eq!(lives(), before);
        let mut gone = host.0.into_iter().filter(|line| !line.contains("-record "));
        let now = lab.snapshot().0;
        assert_eq!(gone.find(|line| !now.contains(line)), None);
        copy_of_the_secrets(lab);

        lab.just("MILNER_YES=1 down").ok();
        converge(lab, &format!("restore {archive}"), &[CP1, W1]);
        assert_eq!(
            (uuid(lab), lab.image_of(W1, "data")),
            (first, volume.clone())
        );
        lab.assert_bytes(&volume, 7);
    });
}

#[test]
fn release_the_objects_of_its_inline_manifests_are_taken_over_as_they_are() {
    lab(|lab| {
        let (kept, dropped) = (
            config_map("kept", "{a: b, c: d}"),
            config_map("dropped", "{}"),
        );
        lab.write("apps.yaml", format!("{kept}---\n{dropped}"));
        lab.config("workers.count = 0\ncluster.manifests = ['apps.yaml']");
        old_just(lab, "up");
        lab.create_keepsake();
        eventually("Talos has made them", || {
            lab.kubectl("get cm/kept cm/dropped").succeeded()
        });
        let lives = || {
            (
                boots(lab, &[CP1]),
                value(lab, "cm/kept cm/dropped", ".items[*].metadata.uid"),
            )
        };
        let before = lives();
        converge(lab, "up", &[CP1]).says("adopt object ConfigMap default/kept");
        assert_eq!(lives(), before);

        // Talos would make a missing object again when it boots.
        lab.write("apps.yaml", config_map("kept", "{a: b}"));
        converge(lab, RESTART, &[CP1]);
        converge(lab, "MILNER_YES=1 reboot cp-1", &[CP1]);
        assert_eq!(value(lab, "cm/kept", ".data"), r#"{"a":"b"}"#);
        lab.kubectl("get cm/dropped").exits(1);
    });
}

#[test]
fn release_the_commands_of_its_manual_work() {
    lab(|lab| {
        lab.config(CONFIG);
        old_just(lab, "up");
        follow_the_manual(lab, &old_project());
    });
}
