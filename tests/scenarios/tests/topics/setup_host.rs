//! `scripts/setup host NAME`, which prepares another host over SSH.

use milner_scenarios::{Lab, hosts_lab};

use super::the_link::link_to_ida;

const SETUP: &str = "$CHECKOUT/scripts/setup";
const FILES: &str = "find /usr/local/libexec /etc/libvirt/hooks /tmp $HOME -type f";

/// Lets the user sudo on ida. The password is "sesame", and `tag` may be "NOPASSWD:".
fn allow_sudo(lab: &Lab, tag: &str) {
    let ida = lab.on("ida");
    ida.root(r#"echo "lab:$(openssl passwd -6 sesame):::::::" >>/etc/shadow"#)
        .ok();
    ida.root(&format!(
        "echo 'lab ALL=(ALL) {tag} ALL' | install -m 440 /dev/stdin /etc/sudoers.d/lab"
    ))
    .ok();
}

#[test]
fn it_asks_for_the_password_leaves_only_the_hook_and_disturbs_no_vm() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        lab.config("workers.count = 0");
        ida.up_without_talos();
        lab.sh("lab-host undo-setup ida").ok();
        allow_sudo(lab, "");
        let (before, files) = (ida.snapshot(), ida.root(FILES).ok().lines());

        lab.sh(&format!("{SETUP} host ida"))
            .exits(1)
            .says("a terminal is required")
            .says("ida is not prepared");

        lab.sh("mkfifo keys").ok();
        let mut setup = lab.spawn(&format!("script -qec '{SETUP} host ida' /dev/null <>keys"));
        setup.until_it_says("password for lab");
        lab.write("keys", "sesame\n");
        setup.wait().ok().says("ida is ready");

        ida.assert_unchanged(&before);
        let mut added = ida.root(FILES).ok().lines();
        added.retain(|file| !files.contains(file));
        assert_eq!(
            added,
            [
                "/etc/libvirt/hooks/network.d/milner-link-v1",
                "/usr/local/libexec/milner-link-v1"
            ]
        );
        link_to_ida(lab);
        // With nothing to do, it needs no password.
        lab.sh(&format!("{SETUP} host ida"))
            .ok()
            .never_says("installing");
    });
}

#[test]
fn an_installed_milner_replaces_a_hook_that_differs() {
    hosts_lab(&["ida"], |lab| {
        let hook = "/usr/local/libexec/milner-link-v1";
        allow_sudo(lab, "NOPASSWD:");
        lab.on("ida").root(&format!("echo exit >{hook}")).ok();
        lab.sh("$CHECKOUT/scripts/package/install $MILNER_BIN prefix")
            .ok();
        lab.sh("prefix/bin/milner setup host ssh://lab@ida:22").ok();
        lab.sh(&format!("ssh ida cat {hook} | cmp - {hook}")).ok();

        lab.sh("prefix/bin/milner setup host ida kim")
            .exits(1)
            .says("usage: milner setup host");
    });
}

#[test]
fn a_name_in_the_config_stands_for_the_user_the_machine_and_the_key_of_its_uri() {
    hosts_lab(&["ida"], |lab| {
        lab.sh("lab-host undo-setup ida && mv ~/.ssh/id_ed25519 'other key'")
            .ok();
        allow_sudo(lab, "NOPASSWD:");
        let key = lab.path("other%20key").display().to_string();
        lab.config(&format!(
            "hosts.attic.uri = 'qemu+ssh://lab@ida:22/system?keyfile={key}'\nnodes.worker-1.host = 'attic'"
        ));
        lab.sh(&format!("{SETUP} host attic"))
            .ok()
            .says("ssh://lab@ida:22 is ready");
        link_to_ida(lab);
    });
}
