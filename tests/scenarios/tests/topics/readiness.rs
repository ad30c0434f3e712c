//! What a wait shows, and the evidence that needs no sudo.

use milner_scenarios::{Lab, Output, Value, eventually, lab};

const CP: &str = "milner-cp-1";
const FOLDER: &str = "/var/log/libvirt/qemu";
const LOG: &str = "/var/log/libvirt/qemu/milner-cp-1-console.log";
const WATCH: &str = "milner-state spec | milner-vm watch --follow";
/// The node logs this text, as the address of its time server.
const PASSWORD: &str = "162.159.200.1";
const FIRMWARE: &str = "BdsDxe: loading Boot0001 \"UEFI QEMU QEMU CD-ROM \"\r\n";
const PANIC: &str = "[    2.1] Kernel panic - not syncing: Attempted to kill init!\r\n";

/// The quick tier's firmware is silent, so this writes to the console's log in its place.
fn print_on_console(lab: &Lab, text: &str) {
    lab.write("console.txt", text);
    lab.root(&format!("cat console.txt >>{LOG}")).ok();
}

fn console(lab: &Lab) -> Output {
    lab.sh("milner-state spec | milner-vm console --log")
}

fn pools(lab: &Lab) -> Vec<String> {
    lab.virsh("pool-list --all --name").lines()
}

#[track_caller]
fn assert_named(lab: &Lab, failed: Output, code: &str, fix: &str) {
    let failed = failed.error(1, code);
    assert!(failed.text_at("/hint").contains(fix), "{failed}");
    let found = lab.findings_on(CP);
    assert!(
        found.len() == 1 && found[0]["code"] == code && found[0]["fix"] == failed.at("/hint"),
        "{found:#?}"
    );
}

#[test]
fn the_consoles_log_is_read_without_sudo_and_leaves_no_pool() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        console(lab).error(1, "vm-stopped");
        lab.up_without_talos();
        let before = pools(lab);
        print_on_console(lab, "\x1b[2Jfirst\r\n");
        lab.root(&format!(
            "mv {LOG} {LOG}.1 && umask 077 && echo second >{LOG}.0"
        ))
        .ok();
        lab.root(&format!(
            "umask 077 && echo token abcdef.0123456789abcdef >{LOG} && chmod 700 {FOLDER}"
        ))
        .ok();
        lab.sh(&format!("cat {LOG}")).exits(1);
        assert_eq!(
            lab.just("console cp-1 --log").ok().text(),
            "first\nsecond\ntoken <hidden>"
        );

        let readers: Vec<_> = (0..4)
            .map(|_| lab.spawn("milner-vm console --config milner.toml --log"))
            .collect();
        readers
            .into_iter()
            .for_each(|reader| drop(reader.wait().ok().says("first\nsecond")));
        assert_eq!(pools(lab), before);

        lab.virsh(&format!("pool-define-as theirs dir --target {FOLDER}"));
        console(lab)
            .error(1, "console-unreadable")
            .says("pool-start theirs");
        lab.virsh("pool-start theirs");
        console(lab).ok().says("second");
        assert!(
            lab.virsh("pool-list --name")
                .lines()
                .contains(&"theirs".into())
        );
        lab.sh("virsh pool-destroy theirs && virsh pool-undefine theirs")
            .ok();

        let mut attached = lab.spawn_just("console cp-1");
        attached.until_it_says("following the console of milner-cp-1");
        lab.virsh(&format!("destroy {CP}"));
        attached.wait().ok();
        console(lab).ok().says("second");
        lab.just("console cp-1").exits(1).says("--log");
        lab.virsh(&format!("start {CP}"));
        assert_eq!(console(lab).ok().text(), "");

        // As a reader that was killed leaves it.
        lab.virsh(&format!(
            "pool-create-as milner-consoles dir --target {FOLDER}"
        ));
        lab.just("plan").ok().never_says("milner-consoles");
        lab.just("MILNER_YES=1 down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn slow_the_watch_and_the_doctor_name_each_fault_of_a_vm_alike() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        lab.faults(CP, &["hang"]);
        lab.up_without_talos();
        let before = pools(lab);
        let restart = || {
            lab.sh(&format!("virsh destroy {CP}; virsh start {CP}"))
                .ok()
        };
        assert_named(
            lab,
            lab.sh(&format!("export MILNER_BOOT_TIMEOUT=1s; {WATCH}")),
            "no-lease",
            "DHCP",
        );

        // It sees what came before it, climbs with the guest, and outlasts a rotation of the log.
        print_on_console(lab, FIRMWARE);
        let mut watch = lab.spawn(WATCH);
        watch.until_it_says("milner-cp-1  [##.........] firmware");
        print_on_console(
            lab,
            "[    0.0] Linux version 6.18.0-talos, and a long line before the log is rotated\r\n",
        );
        watch.until_it_says("milner-cp-1  [###........] kernel");
        lab.write("console.txt", PANIC);
        lab.root(&format!("cat {LOG} console.txt >{LOG}.0 && : >{LOG}"))
            .ok();
        assert_named(
            lab,
            watch.wait().says("Attempted to kill init"),
            "kernel-panic",
            "just console milner-cp-1 --log",
        );
        assert_eq!(pools(lab), before);

        restart();
        lab.virsh(&format!("domif-setlink {CP} 52:54:0a:05:00:02 down"));
        assert_named(
            lab,
            lab.sh(WATCH).says("link of its network card is down"),
            "no-network",
            "`just up`",
        );

        lab.faults(CP, &[]);
        restart();
        let mut watch = lab.spawn("milner-state spec | milner-vm watch");
        watch.until_it_says("] Talos port");
        lab.virsh(&format!("suspend {CP}"));
        assert_named(
            lab,
            watch.wait().says("is paused"),
            "vm-stopped",
            "`just up` starts it",
        );

        lab.virsh(&format!("resume {CP}"));
        lab.faults(CP, &["hang"]);
        assert_named(
            lab,
            lab.sh(&format!("{WATCH} --boot-timeout 1s")),
            "no-answer",
            "just replace milner-cp-1",
        );

        lab.root(&format!("kill -KILL $(cat /run/libvirt/qemu/{CP}.pid)"))
            .ok();
        assert_named(lab, lab.sh(WATCH), "vm-crashed", "journalctl -k");
    });
}

#[test]
fn slow_a_log_that_earlier_boots_wrote_to_blames_nothing_on_this_one() {
    lab(|lab| {
        lab.config("[workers]\ncount = 0");
        lab.up_without_talos();
        print_on_console(lab, FIRMWARE);
        lab.virsh(&format!("pool-define-as theirs dir --target {FOLDER}"));
        let mut watch = lab.spawn(WATCH);
        watch.until_it_says("following the console of milner-cp-1 from now on");
        watch.kill();
        lab.virsh("pool-undefine theirs");

        let append = r#"sed -E "s/append=.off./append='on'/""#;
        lab.sh(&format!(
            "virsh dumpxml --inactive {CP} | {append} >vm.xml && virsh define vm.xml"
        ))
        .ok();
        lab.virsh(&format!("destroy {CP}"));
        print_on_console(lab, &format!("{FIRMWARE}{PANIC}"));
        lab.virsh(&format!("start {CP}"));
        console(lab)
            .error(1, "console-unreadable")
            .never_says("panic");
        lab.sh("milner-state spec | milner-vm watch --timeout 3s")
            .ok()
            .says("] Talos port");
    });
}

/// The doctor and a wait that runs out name the same stall, with the same lines and fix.
#[track_caller]
fn assert_stalls(lab: &Lab, code: &str, quoted: &str, fix: &str) {
    let mut found = Vec::new();
    eventually(&format!("the doctor finds {code}"), || {
        found = lab.findings_on(CP);
        found
            .iter()
            .any(|it| it["code"] == code && it["evidence"].to_string().contains(quoted))
    });
    let failed = lab
        .sh("milner-state spec | milner-talos wait --timeout 1ms")
        .error(1, "timeout");
    let failed = failed
        .says(&format!("[{code}]"))
        .says(quoted)
        .says("MILNER_TIMEOUT")
        .never_says(PASSWORD);
    assert!(
        found[0]["fix"].as_str().unwrap().contains(fix) && failed.text_at("/hint").contains(fix),
        "{failed}"
    );
}

#[test]
fn slow_a_stall_is_named_with_the_nodes_own_lines_and_then_waited_out() {
    lab(|lab| {
        lab.write(
            "auth.yaml",
            "machine: {registries: {config: {r.lan: {auth: {username: me, password: 162.159.200.1}}}}}",
        );
        lab.config("[cluster]\npatches = ['auth.yaml']\n[workers]\ncount = 0");
        lab.faults(CP, &["no-dns"]);
        lab.up_without_talos();
        lab.sh("milner-state spec | milner-talos secrets | milner-talos apply")
            .ok()
            .says("] maintenance");
        let mut waiting = lab.spawn("milner-state spec | milner-talos wait");
        waiting.until_it_says("milner-cp-1 waits for DNS");
        waiting
            .kill()
            .says("] installing")
            .says("server misbehaving")
            .says("fix: the node asks the host");
        assert_stalls(lab, "no-dns", "server misbehaving", "resolver");

        lab.faults(CP, &["stall-pull", "no-time-sync"]);
        assert_stalls(lab, "image-pull", "failed to pull image", "mirror");
        lab.faults(CP, &["stall-service-pull", "no-time-sync"]);
        assert_stalls(
            lab,
            "no-time-sync",
            "time query error",
            "machine.time.servers",
        );
        lab.faults(CP, &["stall-service-pull"]);
        assert_stalls(lab, "image-pull", "siderolabs/kubelet", "mirror");
        lab.just("logs cp-1 etcd")
            .exits(2)
            .says("has not started yet");
        lab.faults(CP, &[]);
        assert_stalls(
            lab,
            "no-quorum",
            "etcd is waiting to join the cluster",
            "`just up`",
        );

        let up = lab
            .just("up")
            .ok()
            .says("[########...] configured")
            .says("[###########] Node ready");
        up.never_says("warning: milner-cp-1");
        assert_eq!(lab.findings_on(CP), [Value::Null; 0]);

        let talosctl = |words: &str| {
            lab.talosctl(&format!(
                "-e 10.5.0.2 -n 10.5.0.2 {words} | cut -d ' ' -f 2-"
            ))
            .ok()
        };
        let line = talosctl("dmesg | grep 'boot sequence: done'").text();
        talosctl("dmesg").says(PASSWORD);
        lab.just("logs cp-1")
            .ok()
            .says(&line)
            .says("time query error with server \"")
            .never_says(PASSWORD);
        let first = talosctl("logs kubelet | sed -n 1p").text();
        assert!(!first.is_empty() && !line.is_empty());
        lab.just("logs cp-1 kubelet")
            .ok()
            .says(&first)
            .never_says("boot sequence");
        assert_eq!(lab.just("logs cp-1 kubelet --tail 1").ok().lines().len(), 1);
        lab.just("logs cp-1 kublet")
            .exits(2)
            .says("did you mean kubelet?");
        let mut following = lab.spawn_just("logs cp-1 --follow");
        following.until_it_says("boot sequence: done");
        assert!(!following.is_done());
        following.kill();

        lab.faults(CP, &["foreign-ca"]);
        eventually("the doctor finds the other CA", || {
            lab.findings_on(CP)
                .iter()
                .any(|it| it["code"] == "wrong-secrets")
        });
        assert_named(
            lab,
            lab.sh("milner-state spec | milner-talos wait"),
            "wrong-secrets",
            "secrets.yaml",
        );
        lab.virsh(&format!("destroy {CP}"));
        lab.just("logs cp-1")
            .exits(1)
            .says("just console milner-cp-1 --log");
    });
}

#[test]
fn slow_up_ends_and_says_so_without_a_cni_and_with_an_extension_that_lacks_its_config() {
    lab(|lab| {
        lab.config(
            "[cluster]\npatches = [{ cluster.network.cni.name = 'none' }]\n[workers]\ncount = 0",
        );
        lab.faults(CP, &["waiting-extension"]);
        (lab.just("up").exits(1).never_says("is ready").never_says("] Node ready"))
            .says("milner-cp-1 is registered but not Ready: the config turns the default CNI off")
            .says("reboots every 70 minutes: the extension service ext-acme waits for its own configuration")
            .says("ExtensionServiceConfig named acme");
        let plan = lab.sh("milner-state plan --check").exits(4).json();
        assert_eq!(
            plan["unmet"].as_array().unwrap().len(),
            1,
            "a missing CNI is left to the user: {plan}"
        );
        assert!(plan["steps"].as_array().is_none_or(Vec::is_empty), "{plan}");
        let codes: Vec<_> = lab
            .findings_on(CP)
            .iter()
            .map(|finding| finding["code"].clone())
            .collect();
        assert_eq!(codes, ["extension-waiting", "no-cni"]);
        lab.just("health").exits(4);

        // Manifests may bring a CNI, so now it is waited for.
        let manifest =
            "{ name = 'a', contents = '{apiVersion: v1, kind: Namespace, metadata: {name: a}}' }";
        lab.edit(
            "'none' }",
            &format!("'none', cluster.inlineManifests = [{manifest}] }}"),
        );
        lab.sh("milner-state spec | milner-talos apply").ok();
        assert_stalls(
            lab,
            "no-cni",
            "cni plugin not initialized",
            "cluster.manifests",
        );
    });
}
