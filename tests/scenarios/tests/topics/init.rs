//! `init`: a first config that suits the host.

use milner_scenarios::{Desk, Shell, lab};

const INIT: &str = "just --justfile \"$CHECKOUT/Justfile\" init";

/// A desk whose folder `new` has only a local file, which names a libvirt that is not there.
fn desk_without_libvirt() -> Desk {
    let desk = Desk::http();
    desk.sh("mkdir new").ok();
    let socket = desk.path("no-libvirt");
    desk.write(
        "new/milner.local.toml",
        format!(
            "host.uri = 'qemu+unix:///system?socket={}'",
            socket.display()
        ),
    );
    desk
}

fn setting(shell: &Shell, config: &str, pointer: &str) -> String {
    shell
        .sh(&format!("milner-state spec --config {config}"))
        .ok()
        .text_at(pointer)
}

#[test]
fn without_libvirt_it_writes_a_config_in_the_current_folder_and_says_so() {
    let desk = desk_without_libvirt();
    desk.sh("cd new && milner-state init")
        .ok()
        .says("libvirt does not answer yet")
        .says("just up --config ");
    assert_eq!(desk.read("milner.toml"), "", "$MILNER_CONFIG is left alone");
    let spec = desk.sh("milner-state spec --config new/milner.toml").ok();
    assert_eq!(spec.text_at("/cluster/name"), "milner");
    assert_eq!(spec.at("/cluster/talos_version_is_default"), false);
    assert!(spec.at("/nodes").as_array().unwrap().last().unwrap()["volumes"]["data"].is_string());

    desk.sh("cd new && rm milner.toml && env -u MILNER_CONFIG milner-state init")
        .ok()
        .says("just up")
        .never_says("--config");
}

#[test]
fn the_secrets_of_a_cluster_keep_its_name_taken() {
    let desk = desk_without_libvirt();
    desk.sh("milner-talos --config milner.toml secrets").ok();
    desk.sh("milner-state init --config new/second.toml").ok();
    assert_eq!(
        setting(&desk, "new/second.toml", "/cluster/name"),
        "milner2"
    );
}

#[test]
fn it_overwrites_nothing_and_takes_no_keys() {
    let desk = desk_without_libvirt();
    desk.write("new/mine.toml", "# mine");
    desk.sh("ln -s target.toml new/link.toml").ok();
    for file in ["mine.toml", "link.toml"] {
        desk.sh(&format!("milner-state init --config new/{file}"))
            .error(2, "config-exists")
            .says(file);
    }
    for flags in ["--set workers.count=2", "--node cp-1", "--role worker"] {
        desk.sh(&format!("cd new && milner-state init {flags}"))
            .error(2, "usage");
    }
    assert_eq!(desk.read("new/mine.toml"), "# mine");
    assert_eq!(
        desk.sh("ls -A new").lines(),
        ["link.toml", "milner.local.toml", "mine.toml"]
    );
}

#[test]
fn a_stopped_network_and_another_cluster_are_avoided() {
    lab(|lab| {
        lab.handmade_network("theirs", "theirs-br", "10.5.0", "");
        lab.virsh("net-destroy theirs");
        lab.sh(&format!("mkdir first && cd first && {INIT}"))
            .ok()
            .never_says("does not answer");
        assert_eq!(setting(lab, "first/milner.toml", "/cluster/name"), "milner");
        assert_eq!(
            setting(lab, "first/milner.toml", "/network/cidr"),
            "10.6.0.0/24"
        );

        lab.sh("milner-net apply --config first/milner.toml").ok();
        let before = lab.snapshot();
        lab.sh(&format!("mkdir second && cd second && {INIT}")).ok();
        lab.assert_unchanged(&before);
        assert_eq!(
            setting(lab, "second/milner.toml", "/cluster/name"),
            "milner2"
        );
        assert_eq!(
            setting(lab, "second/milner.toml", "/network/cidr"),
            "10.7.0.0/24"
        );
        lab.sh("milner-state plan --config second/milner.toml").ok();
    });
}
