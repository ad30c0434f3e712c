//! Files that are encrypted with the real sops, to a key of the real age.

use milner_scenarios::{Desk, Shell, lab};

use super::backup::back_up;
use super::changing::*;
use super::safekeeping::copy_of_the_secrets;

const RENDER: &str = "milner-talos --config milner.toml render --node cp-1";
const IMPORT: &str = "milner-talos --config milner.toml secrets import";
const NO_KEY: &str = "SOPS_AGE_KEY_FILE=/nonexistent";
/// A plan shows this field of a patch that is not encrypted.
const TIME_SERVER: &str = "machine:\n  time:\n    servers: [hunter2.example]\n";

pub fn make_key(shell: &Shell) {
    let recipient = shell.sh("age-keygen -o key && age-keygen -y key").ok();
    shell.export("SOPS_AGE_RECIPIENTS", &recipient.text());
    shell.export("SOPS_AGE_KEY_FILE", shell.path("key").to_str().unwrap());
}

pub fn encrypt(shell: &Shell, file: &str, options: &str, text: &str) {
    shell.write(file, text);
    shell
        .sh(&format!("sops encrypt --in-place {options} {file}"))
        .ok();
}

/// A desk with a key, and with `talsecret.sops.yaml` imported. A bundle of Talos 1.6 needs no slow RSA key.
fn desk_with_secrets() -> Desk {
    let desk = Desk::http();
    make_key(&desk);
    desk.sh("talosctl gen secrets --talos-version v1.6 && sops encrypt secrets.yaml >talsecret.sops.yaml")
        .ok();
    desk.sh(&format!("{IMPORT} talsecret.sops.yaml")).ok();
    desk
}

#[test]
fn a_patch_is_decrypted_once_in_whatever_form_it_has() {
    let desk = desk_with_secrets();
    let label = |name: &str| format!("machine:\n  nodeLabels:\n    {name}: hunter-{name}\n");
    desk.sh("mkdir patches bin").ok();
    let documents = format!(
        "---\n{}---\napiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: a\nenvironment: [A=hunter-second]\n---\n",
        label("first")
    );
    encrypt(&desk, "patches/documents.yaml", "", &documents);
    let json = r#"{"machine": {"nodeLabels": {"json": "hunter-json"}}}"#;
    encrypt(&desk, "patches/a.json", "", json);
    let partly = "--encrypted-regex '^part$'";
    encrypt(&desk, "patches/part.yml", partly, &label("part"));
    encrypt(&desk, "whole.enc", "", &label("whole"));
    encrypt(&desk, "moved.yaml", "", &label("moved"));
    let saved_on_windows = desk.read("moved.yaml").replace('\n', "\r\n");
    desk.write("moved", format!("\u{feff}{saved_on_windows}"));
    let quoted = desk.read("moved.yaml").replace('\n', "\n        ");
    desk.write(
        "patches/quoting.yaml",
        format!("machine:\n  files:\n    - path: /var/a\n      op: create\n      content: |\n        {quoted}"),
    );
    desk.write("patches/.sops.yaml", "creation_rules: []");
    desk.write(".sops.yaml", "broken: [");
    desk.config("cluster.patches = ['patches', 'whole.enc', 'moved']\nworkers.count = 3");

    let sops = desk.sh("command -v sops").ok().text();
    let counting = format!("#!/bin/sh\necho run >>runs\nexec {sops} \"$@\"\n");
    desk.write("bin/sops", counting);
    let mut run = desk
        .sh("chmod +x bin/sops && PATH=$PWD/bin:$PATH milner-talos --config milner.toml render")
        .ok();
    for name in ["first", "second", "json", "part", "whole", "moved"] {
        run = run.says(&format!("hunter-{name}"));
    }
    run.says("moved: ENC[AES256_GCM,");
    // Five patches and the secrets.
    assert_eq!(desk.read("runs").lines().count(), 6);
}

#[test]
fn what_cannot_be_decrypted_or_applied_is_named_and_never_quoted() {
    let desk = Desk::http();
    make_key(&desk);
    desk.sh(&format!(
        "talosctl gen secrets --talos-version v1.6 && {IMPORT} secrets.yaml && age-keygen -o other"
    ))
    .ok();
    desk.config("cluster.patches = ['a.yaml']");
    let refusal = |before: &str, code: &str| {
        desk.sh(&format!(
            "tool=$(command -v milner-talos); {before} $tool --config milner.toml render"
        ))
        .error(2, code)
        .says("/a.yaml")
        .never_says("hunter2")
    };

    encrypt(&desk, "a.yaml", "", TIME_SERVER);
    for (before, why) in [
        ("PATH=/nonexistent", "sops is not installed"),
        (NO_KEY, "sops finds no key"),
        ("SOPS_AGE_KEY_FILE=other", "none of your keys opens it"),
    ] {
        refusal(before, "cannot-decrypt")
            .says(why)
            .says("SOPS_AGE_KEY_FILE");
    }
    // sops itself quotes a value that was typed into the file.
    for edit in ["s/- ENC.*/- hunter2/", "/- ENC/d", "s/servers/other/"] {
        encrypt(&desk, "a.yaml", "", TIME_SERVER);
        refusal(&format!("sed -i '{edit}' a.yaml;"), "cannot-decrypt").says("it was changed");
    }

    encrypt(&desk, "a.yaml", "", TIME_SERVER);
    let half = format!("{TIME_SERVER}---\n{}", desk.read("a.yaml"));
    desk.write("a.yaml", half);
    refusal("", "cannot-decrypt").says("one `sops encrypt`");
    encrypt(&desk, "a.yaml", "", TIME_SERVER);
    refusal("sed -i '/^sops:/,$d' a.yaml;", "bad-patch")
        .says("a.yaml:4")
        .says("a piece of a sops file");

    for patch in [
        "machine: {network: {hostname: hunter2}}",
        "machine: {install: {disk: /dev/hunter2}}",
        "machine: {files: [{op: create, path: /etc/hunter2, content: a}]}",
    ] {
        encrypt(&desk, "a.yaml", "", patch);
        refusal("", "bad-patch")
            .says("(hidden)")
            .says("sops edit")
            .never_says("(hidden)s");
    }
}

#[test]
fn encrypted_secrets_are_stored_as_they_came_and_a_missing_key_never_replaces_them() {
    let desk = desk_with_secrets();
    let stored = "data/milner/milner/secrets.yaml";
    let ciphertext = desk.read("talsecret.sops.yaml");
    let token = desk.sh("awk '/bootstraptoken/ { print $2 }' secrets.yaml");
    desk.sh(RENDER).ok().says(&token.text());
    desk.sh(&format!("{IMPORT} secrets.yaml"))
        .ok()
        .says("already holds");

    desk.sh("talosctl gen secrets --talos-version v1.6 -o other.yaml")
        .ok();
    for line in [RENDER, &format!("{IMPORT} other.yaml")] {
        desk.sh(&format!("{NO_KEY} {line}"))
            .error(2, "cannot-decrypt")
            .says(stored);
    }
    encrypt(&desk, "node.yaml", "", &desk.sh(RENDER).ok().text());
    desk.sh(&format!("{IMPORT} node.yaml"))
        .error(2, "bad-secrets")
        .says("sops decrypt node.yaml");
    assert_eq!(desk.read(stored), ciphertext);

    // The same secrets in the clear are replaced, and not set aside.
    desk.sh(&format!(
        "cp secrets.yaml {stored} && {IMPORT} talsecret.sops.yaml"
    ))
    .ok();
    assert_eq!(desk.read(stored), ciphertext);
    desk.sh(&format!("{IMPORT} other.yaml")).ok();
    desk.sh("cmp data/milner/milner/secrets-*.yaml talsecret.sops.yaml")
        .ok();
    desk.sh(&format!("grep -r {} data", token.text())).exits(1);
}

#[test]
fn the_nightly_backup_is_given_the_keys_path_and_never_the_key() {
    let desk = desk_with_secrets();
    // A desk has no systemd.
    desk.sh("mkdir bin && ln -s /bin/true bin/systemctl").ok();
    let schedule = |before: &str| {
        desk.sh(&format!(
            "export XDG_CONFIG_HOME=$PWD PATH=$PWD/bin:$PATH MILNER_JUST=just MILNER_JUSTFILE=Justfile; \
             {before} milner-state --config milner.toml schedule-backup 03:00"
        ))
    };
    let key_itself = "env -u SOPS_AGE_KEY_FILE SOPS_AGE_KEY=$(tail -n 1 key)";
    for before in [key_itself, "SOPS_AGE_KEY_FILE=key"] {
        schedule(before)
            .error(2, "cannot-decrypt")
            .says("the timer would have no key");
    }

    let unit = "systemd/user/milner-backup-milner.service";
    schedule("").ok();
    let variable = format!("\"SOPS_AGE_KEY_FILE={}\"", desk.path("key").display());
    assert!(desk.read(unit).contains(&variable));

    desk.write("data/milner/milner/backup.env", "SOPS_AGE_KEY_CMD=pass age");
    schedule(key_itself).ok();
    assert!(!desk.read(unit).contains("SOPS_"));
}

#[test]
fn slow_nothing_is_left_in_the_clear_by_a_life_with_backups_and_restores() {
    lab(|lab| {
        make_key(lab);
        let config = "workers.count = 0\nbackup.dir = 'shelf'\nhost.data_root = '/mnt'\ncluster.patches = ['a.yaml']";
        encrypt(lab, "a.yaml", "", TIME_SERVER);
        lab.sh("mkdir shelf").ok();
        start(lab, config);
        let secrets = format!("{}/secrets.yaml", lab.secrets_dir());
        let clear_copy = copy_of_the_secrets(lab);
        // The brackets keep a pattern from matching itself, and the logs of this scenario from holding the key.
        lab.sh(&format!(
            r"{{ echo 'hunter[0-9]\.example'; awk '/ key:/ {{ print $2 }}' {secrets} | sed -E 's/.$/[&]/'; }} >patterns"
        ))
        .ok();
        lab.root(&format!(
            "grep -qf {} {clear_copy}",
            lab.path("patterns").display()
        ))
        .ok();

        lab.sh(&format!("sops encrypt --in-place {secrets}")).ok();
        let ciphertext = lab.read(&secrets);
        encrypt(lab, "a.yaml", "", &TIME_SERVER.replace('2', "3"));
        lab.just("plan")
            .says("machine.time.servers")
            .says("(hidden)");
        converge(lab, "up", &[CP1]);
        let copy = copy_of_the_secrets(lab);
        lab.root(&format!("cmp {copy} {secrets}")).ok();
        // As a run leaves it that is killed between the two copies.
        lab.root(&format!(
            "cp -p {copy} {clear_copy} && virsh pool-refresh talos-images"
        ))
        .ok();
        lab.just("up").ok();
        assert_eq!(copy_of_the_secrets(lab), copy);

        for recipe in ["up", "backup --if-answering", "down"] {
            refused(lab, &format!("{NO_KEY} MILNER_YES=1 {recipe}"), 2).says("SOPS_AGE_KEY_FILE");
        }
        lab.sh(&format!("rm {secrets}")).ok();
        refused(lab, &format!("{NO_KEY} up"), 2).says(&copy);
        lab.sh(&format!("test ! -e {secrets}")).ok();
        lab.just("up").ok();
        assert_eq!(lab.read(&secrets), ciphertext);

        encrypt(lab, "values.yaml", "", "server: hunter4.example");
        lab.sh("mkdir app x && echo 'name: app' >app/Chart.yaml")
            .ok();
        lab.config(&format!(
            "{config}\ncharts.app = {{ chart = 'app', values = ['values.yaml'] }}"
        ));
        let archive = back_up(lab);
        lab.just(&format!(
            "MILNER_CONFIG={} restore {archive} --unpack",
            lab.path("x/milner.toml").display()
        ))
        .ok();
        for file in ["a.yaml", "values.yaml", "app/Chart.yaml"] {
            lab.sh(&format!("cmp x/restored-*/*/{file} {file}")).ok();
        }
        lab.config(config);
        let support = lab.sh("milner-state support").ok().text_at("/path");
        lab.sh(&format!(
            "tar -C x -xzf {archive} && tar -C x -xzf {support}"
        ))
        .ok();

        // Neither the secrets nor their copy can be had now.
        lab.sh(&format!("rm {secrets}")).ok();
        lab.just(&format!("{NO_KEY} MILNER_YES=1 down --no-backup"))
            .ok();
        lab.sh(&format!("rm -r {}", lab.secrets_dir())).ok();
        let restore = format!("MILNER_YES=1 restore {archive}");
        refused(lab, &format!("{NO_KEY} {restore}"), 2).says("the secrets.yaml in");
        converge(lab, &restore, &[CP1]);
        assert_eq!(lab.read(&secrets), ciphertext);

        // All output is in the temp folder. A node's disk is no place of milner's.
        let search = format!(
            "grep -rlf {} --exclude='*.qcow2' --exclude='*.iso' {} /mnt /tmp",
            lab.path("patterns").display(),
            std::env::var("HOME").unwrap()
        );
        assert_eq!(lab.root(&search).exits(1).lines(), [""; 0]);

        // The key is lost, and the secrets are at hand in the clear.
        lab.sh(&format!(
            "sops decrypt {secrets} >clear.yaml && rm key {secrets} && {IMPORT} clear.yaml"
        ))
        .ok();
        lab.write("a.yaml", TIME_SERVER);
        converge(lab, "up", &[CP1]);
        assert_eq!(copy_of_the_secrets(lab), clear_copy);
    });
}
