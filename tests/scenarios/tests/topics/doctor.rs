//! The checks of the host. Where a fix is a command, the test runs it.

use std::fs;

use milner_scenarios::{Lab, Output, Value, eventually, json, lab};

const HEALTHY: &str = "[host]\naccel = 'tcg'\ndata_root = '/mnt/data/milner'\n\
                       [workers]\ncount = 0\n[control_plane]\ndisk = '10GiB'\n";
const DOCTOR: &str = "milner-state doctor";
const CP: &str = "milner-cp-1";
/// No systemd runs in this tier. The host tier has these checks.
const ASK_SYSTEMD: [&str; 2] = ["unclean-shutdown", "no-start-at-boot"];

/// A host with systemd and a drive in fstab, on which nothing is found.
fn healthy(lab: &Lab) {
    lab.config(HEALTHY);
    lab.root("mkdir -p /mnt/data /run/systemd/system && mount -t tmpfs -o size=20g,mode=755 drive /mnt/data").ok();
    lab.root("mkdir /mnt/data/milner").ok();
    lab.write("/etc/fstab", "drive /mnt/data tmpfs defaults\n");
    clean(lab);
}

#[track_caller]
fn clean(lab: &Lab) {
    assert_eq!(
        json!(of_severity(&lab.sh(DOCTOR).ok(), |_| true)),
        json!([])
    );
}

fn of_severity(output: &Output, wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let all = output.at("/findings").as_array().unwrap().clone();
    let is_for_systemd = |finding: &Value| {
        finding["severity"] == "unchecked"
            && ASK_SYSTEMD.iter().any(|code| finding["code"] == *code)
    };
    all.into_iter()
        .filter(|finding| !is_for_systemd(finding))
        .filter(|finding| wanted(finding["severity"].as_str().unwrap()))
        .collect()
}

fn unchecked(output: &Output) -> Vec<String> {
    of_severity(output, |it| it == "unchecked")
        .iter()
        .map(|it| it["code"].as_str().unwrap().to_owned())
        .collect()
}

/// The line's one error or warning is `kind`, such as "error no-kvm", shows `seen` and has `fix`, which is returned.
#[track_caller]
fn finds(lab: &Lab, line: &str, kind: &str, seen: &str, fix: &str) -> String {
    let output = lab.sh(line).exits(4);
    let found = of_severity(&output, |it| it != "unchecked");
    let text = |finding: &Value, key: &str| finding[key].as_str().unwrap().to_owned();
    let kinds: Vec<_> = found
        .iter()
        .map(|it| format!("{} {}", text(it, "severity"), text(it, "code")))
        .collect();
    assert_eq!(kinds, [kind], "{output}");
    assert!(
        format!("{} {}", found[0]["message"], found[0]["evidence"]).contains(seen),
        "expected {seen:?}\n{output}"
    );
    assert!(
        text(&found[0], "fix").contains(fix),
        "expected the fix {fix:?}\n{output}"
    );
    text(&found[0], "fix")
}

fn set(key_and_value: &str) -> String {
    format!("{DOCTOR} --set {key_and_value}")
}

/// Runs the last command in a fix, after which nothing is found.
#[track_caller]
fn follow(lab: &Lab, fix: &str) {
    lab.root(&fix.rsplit('`').nth(1).unwrap().replace("sudo ", ""))
        .ok();
    clean(lab);
}

/// `up` ends with this error before it has downloaded or made anything.
#[track_caller]
fn refused(lab: &Lab, flags: &str, exit: i32, code: &str) -> Output {
    let error = lab
        .sh(&format!("milner-state plan --preflight {flags}"))
        .error(exit, code);
    let up = lab
        .just(format!("up {flags}").trim())
        .exits(exit)
        .says_once("error:  ");
    lab.sh(&format!(
        "test ! -e $XDG_CACHE_HOME/milner -a ! -e {}",
        lab.secrets_dir()
    ))
    .ok();
    up.says(&error.text_at("/hint"))
}

#[test]
fn each_way_not_to_reach_libvirt_is_told_apart() {
    lab(|lab| {
        healthy(lab);
        let session = "host.uri=qemu:///session";
        finds(
            lab,
            &set(session),
            "error bad-config",
            "NAT",
            "qemu:///system",
        );
        refused(lab, &format!("--set {session}"), 2, "bad-config");
        let both = lab
            .sh(&format!(
                "{} --set network.bridge=a-very-long-bridge",
                set(session)
            ))
            .exits(4);
        both.says("cannot create a NAT network")
            .says("cannot name a bridge");
        lab.sh(&format!("{} --set network.cidr=10.0.0.0/8", set(session)))
            .error(2, "bad-config");

        let stranger = "lab-root setpriv --reuid lab --regid lab --clear-groups milner-state";
        finds(
            lab,
            &format!("{stranger} doctor"),
            "error libvirt-denied",
            "Permission denied",
            "newgrp libvirt",
        );
        lab.sh(&format!("{stranger} plan --preflight"))
            .error(1, "libvirt-denied")
            .says("newgrp libvirt");

        lab.sh("lab-host stop-libvirtd").ok();
        finds(
            lab,
            DOCTOR,
            "error no-libvirt",
            "libvirt-sock",
            "`sudo systemctl enable --now libvirtd`",
        );
        assert!(unchecked(&lab.sh(DOCTOR)).contains(&"no-kvm".to_owned()));
        lab.just("doctor")
            .exits(4)
            .says("[no-libvirt]")
            .says("not checked: not-ours, no-qemu, no-kvm");
        lab.root("rm -f /run/libvirt/libvirt-sock /etc/os-release")
            .ok();
        lab.root("printf 'ID=fedora-asahi-remix\\nID_LIKE=fedora\\n' > /etc/os-release")
            .ok();
        refused(lab, "", 1, "no-libvirt")
            .says("dnf install libvirt-daemon-kvm")
            .says("virtqemud");

        let hide = "d=$(echo /usr/lib/*/libvirt/connection-driver) && cp -a $d /run/drivers && mount --bind /run/drivers $d";
        lab.root(&format!(
            "{hide} && rm /run/drivers/*_storage.so && lab-host start-libvirtd"
        ))
        .ok();
        finds(
            lab,
            DOCTOR,
            "error libvirt-daemon-missing",
            "virtstoraged",
            "libvirt-daemon-driver-storage-core",
        );
    });
}

#[test]
fn what_the_guests_would_lack_is_found() {
    lab(|lab| {
        healthy(lab);
        let quiet = lab.sh("milner-state plan --preflight").ok();
        assert_eq!(quiet.stderr, "");

        finds(
            lab,
            &set("host.accel=auto"),
            "warning no-kvm",
            "no /dev/kvm",
            "host.accel = \"tcg\"",
        );
        finds(
            lab,
            &set("host.accel=kvm"),
            "error no-kvm",
            "no /dev/kvm",
            "host.accel = \"tcg\"",
        );
        refused(lab, "--set host.accel=kvm", 1, "no-kvm").says("to accept emulation");
        finds(
            lab,
            &set("control_plane.vcpus=1"),
            "warning below-minimum",
            "vcpus is 1",
            "vcpus = 2",
        );
        finds(
            lab,
            &set("control_plane.volumes.data=15GiB"),
            "warning no-space",
            "data 15.0 GiB",
            "free 5.0 GiB",
        );

        let total: u64 = lab
            .sh("awk '/^MemTotal/ { print int($2 / 1024) }' /proc/meminfo")
            .text()
            .parse()
            .unwrap();
        let all = format!("control_plane.memory={total}MiB");
        finds(
            lab,
            &set(&all),
            "warning no-memory",
            "+ the host itself 512.0 MiB",
            "at most",
        );
        lab.sh(&format!("milner-state plan --preflight --set {all}"))
            .ok()
            .says_once("[no-memory]");

        lab.root("cd /etc/qemu/firmware && rm 00-halt-*").ok();
        clean(lab);
        let plain = "grep -L secure-boot /usr/share/qemu/firmware/*";
        lab.root(&format!(
            "for it in $({plain}); do : > /etc/qemu/firmware/${{it##*/}}; done"
        ))
        .ok();
        finds(
            lab,
            DOCTOR,
            "error no-firmware",
            "it has Secure Boot",
            "`sudo apt install ",
        );
        refused(lab, "", 1, "no-firmware");
        lab.assert_host_is_empty();
        lab.sh("milner-state spec | milner-image fetch | milner-net apply | milner-vm apply")
            .error(1, "no-firmware");

        lab.virsh(&format!("undefine --nvram {CP}"));
        lab.root("mount --bind /dev/null /usr/bin/qemu-system-aarch64 && rm /etc/qemu/firmware/*")
            .ok();
        finds(
            lab,
            &set("host.arch=arm64"),
            "error no-qemu",
            "arm64",
            "`sudo apt install qemu-system-arm`",
        );
    });
}

#[test]
fn each_fault_of_the_data_root_is_found_and_its_fix_works() {
    lab(|lab| {
        healthy(lab);
        lab.root("mount -o remount,ro /mnt/data").ok();
        let fix = finds(
            lab,
            DOCTOR,
            "error data-root-unwritable",
            "/mnt/data is mounted read-only",
            "remount,rw",
        );
        refused(lab, "", 1, "data-root-unwritable");
        follow(lab, &fix);
        lab.root("touch /mnt/data/file").ok();
        finds(
            lab,
            &set("host.data_root=/mnt/data/file"),
            "error data-root-unwritable",
            "not a folder",
            "move it",
        );
        lab.root("rm /mnt/data/file").ok();

        lab.write(
            "/etc/fstab",
            "drive /mnt/data tmpfs defaults\nother /mnt/other ext4 nofail\n",
        );
        finds(
            lab,
            &set("host.data_root=/mnt/other/vms"),
            "error drive-missing",
            "not mounted",
            "mount /mnt/other",
        );
        refused(
            lab,
            "--set host.data_root=/mnt/other/vms",
            1,
            "drive-missing",
        );

        lab.write("/etc/fstab", "drive /mnt/data tmpfs nofail\n");
        finds(
            lab,
            DOCTOR,
            "warning drive-not-awaited",
            "nofail",
            "scripts/setup drive /mnt/data",
        );
        lab.write(
            "/etc/fstab",
            "drive /mnt/data tmpfs nofail,x-systemd.before=libvirtd.service\n",
        );
        clean(lab);
        lab.write("/etc/fstab", "drive /mnt/data tmpfs nofail\n");
        let drop_ins = "/etc/systemd/system/libvirtd.service.d";
        lab.root(&format!("mkdir -p {drop_ins} && printf '[Unit]\\nAfter=mnt-data.mount\\n' > {drop_ins}/drive.conf"))
            .ok();
        clean(lab);
        lab.root("rmdir /run/systemd/system").ok();
        assert_eq!(unchecked(&lab.sh(DOCTOR).ok()), ["drive-not-awaited"]);
        lab.root("mkdir /run/systemd/system").ok();

        // The lab has no SELinux, but it can have its switch and its labels.
        lab.root("chcon system_u:object_r:mnt_t:s0 /mnt/data/milner")
            .ok();
        clean(lab);
        lab.root("mount -t tmpfs fs /sys/fs && mkdir /sys/fs/selinux && echo 1 > /sys/fs/selinux/enforce").ok();
        finds(
            lab,
            DOCTOR,
            "warning data-root-label",
            "mnt_t",
            "-t virt_image_t '/mnt/data/milner(/.*)?'",
        );
        lab.root("chcon system_u:object_r:virt_image_t:s0 /mnt/data/milner")
            .ok();
        clean(lab);
        lab.root("umount /sys/fs").ok();

        lab.root("chown libvirt-qemu /mnt/data/milner && chmod 700 /mnt/data/milner")
            .ok();
        assert_eq!(unchecked(&lab.sh(DOCTOR).ok()), ["data-root-closed"]);
        lab.root("chown lab /mnt/data/milner && ln -s /mnt/data/milner /mnt/link")
            .ok();
        let closed = "libvirt-qemu, cannot enter /mnt/data/milner";
        finds(
            lab,
            &set("host.data_root=/mnt/link"),
            "error data-root-closed",
            closed,
            "chmod",
        );
        let fix = finds(
            lab,
            DOCTOR,
            "error data-root-closed",
            closed,
            "chmod a+x /mnt/data/milner`",
        );
        refused(lab, "", 1, "data-root-closed");
        lab.assert_host_is_empty();
        follow(lab, &fix);

        // libvirt agrees that it was closed, and that it no longer is.
        lab.sh("chmod 700 /mnt/data/milner").ok();
        lab.sh("milner-state spec | milner-image fetch | milner-net apply | milner-vm apply")
            .exits(1)
            .says("denied");
        lab.sh("chmod a+x /mnt/data/milner").ok();
        lab.up_without_talos();

        // A plan that starts no VM is only warned.
        lab.sh("milner-state spec | milner-talos secrets").ok();
        lab.sh("chmod 700 /mnt/data/milner").ok();
        lab.sh("milner-state plan --preflight")
            .ok()
            .says_once("warning: QEMU's user");
    });
}

#[test]
fn what_is_in_the_networks_way_is_found() {
    lab(|lab| {
        healthy(lab);
        let long = "network.bridge=control-plane-br";
        finds(
            lab,
            &set(long),
            "error bad-config",
            "it has 16",
            "at most 15",
        );
        refused(lab, &format!("--set {long}"), 2, "bad-config");

        lab.root("for it in tailscale0 lan0; do ip link add $it up type bridge; done")
            .ok();
        finds(
            lab,
            &set("network.bridge=lan0"),
            "error bridge-taken",
            "the interface lan0",
            "just adopt",
        );
        refused(lab, "--set network.bridge=lan0", 1, "bridge-taken").says("just adopt");

        lab.root("ip route add 10.0.0.0/8 dev tailscale0 table 52")
            .ok();
        let route = "10.0.0.0/8 dev tailscale0 table 52";
        finds(lab, DOCTOR, "warning subnet-in-use", route, "network.cidr");
        lab.root("ip rule add pref 5210 fwmark 0x80000/0xff0000 lookup main && ip rule add pref 5270 lookup 52").ok();
        finds(
            lab,
            DOCTOR,
            "error subnet-in-use",
            route,
            "tailscale set --accept-routes=false",
        );
        refused(lab, "", 1, "subnet-in-use")
            .says(route)
            .says("just adopt");
        lab.sh(&set("network.cidr=192.168.77.0/24")).ok();
        lab.root("ip route flush table 52 && ip route add 10.5.0.0/16 dev lan0")
            .ok();
        finds(
            lab,
            DOCTOR,
            "error subnet-in-use",
            "10.5.0.0/16 dev lan0",
            "just adopt",
        );
        refused(lab, "", 1, "subnet-in-use").says("just adopt");
        lab.root("ip route del 10.5.0.0/16").ok();

        for (inside, kind, seen) in [
            (
                "<name>theirs</name><ip address='10.5.0.129' prefix='25'/>",
                "error subnet-in-use",
                "10.5.0.128/25",
            ),
            (
                "<name>theirs</name><bridge name='cp-bridge'/>",
                "error bridge-taken",
                "of the network theirs",
            ),
            (
                "<name>control-plane-net</name>",
                "error not-ours",
                "the network control-plane-net",
            ),
        ] {
            lab.write("theirs.xml", format!("<network>{inside}</network>"));
            lab.virsh("net-create theirs.xml");
            finds(lab, DOCTOR, kind, seen, "just adopt");
            refused(lab, "", 1, kind.trim_start_matches("error ")).says("just adopt");
            lab.virsh("net-destroy $(virsh net-list --name)");
        }
        lab.virsh("pool-define-as theirs dir --target /mnt/data/milner/images/talos-kvm");
        finds(
            lab,
            DOCTOR,
            "error not-ours",
            "the pool theirs",
            "just adopt",
        );
        lab.virsh("pool-undefine theirs");

        lab.root(
            "ip link add docker0 type bridge && echo 'firewall_backend = \"iptables\"' > /etc/libvirt/network.conf",
        )
        .ok();
        clean(lab);
        lab.root("sed -i s/iptables/nftables/ /etc/libvirt/network.conf")
            .ok();
        let no_drop = "\"ip-forward-no-drop\": true";
        finds(lab, DOCTOR, "warning docker-forwarding", "docker0", no_drop);
        lab.root(&format!(
            "mkdir -p /etc/docker && echo '{{{no_drop}}}' > /etc/docker/daemon.json"
        ))
        .ok();
        clean(lab);

        lab.root("dnsmasq --conf-file=/dev/null --no-resolv --pid-file=/tmp/dns.pid")
            .ok();
        let taken = "0.0.0.0:53 (TCP)";
        finds(lab, DOCTOR, "error port-taken", taken, "bind-interfaces");
        refused(lab, "", 1, "port-taken");
        lab.sh("milner-state spec | milner-net apply")
            .error(1, "port-taken")
            .says("ports 53 and 67");
        lab.root("kill $(cat /tmp/dns.pid)").ok();
        eventually("the port is free", || lab.sh(DOCTOR).succeeded());

        lab.up_without_talos();
        eventually("the node has a lease", || {
            lab.virsh("net-dhcp-leases control-plane-net")
                .stdout
                .contains("10.5.0.2/")
        });
        lab.virsh(&format!("destroy {CP}"));
        lab.config(&format!("{HEALTHY}[nodes.cp-1]\nmac = '52:54:00:10:00:01'"));
        let stale = || {
            of_severity(&lab.sh(DOCTOR), |_| true)
                .into_iter()
                .find(|it| it["code"] == "stale-lease")
        };
        let finding = stale().unwrap();
        assert_eq!(
            (&finding["node"], &finding["severity"]),
            (&json!(CP), &json!("warning"))
        );
        assert!(
            finding["evidence"]
                .to_string()
                .contains("52:54:0a:05:00:02")
                && finding["fix"].to_string().contains("just up")
        );
        lab.just("doctor")
            .exits(4)
            .says("[stale-lease]")
            .says("[vm-stopped]");
        lab.sh("milner-state spec | milner-net apply").ok();
        assert_eq!(stale(), None);
    });
}

#[test]
fn certificates_near_their_end_are_found() {
    lab(|lab| {
        healthy(lab);
        lab.sh("milner-state spec | milner-talos secrets && milner-talos kubeconfig --config milner.toml > admin").ok();
        let dir = lab.secrets_dir();
        fs::copy(lab.path("admin"), format!("{dir}/kubeconfig")).unwrap();
        clean(lab);

        // Gives a stored key a new certificate: FILE SECTION CERTIFICATE KEY DAYS.
        lab.write(
            "certify",
            format!(
                r#"field() {{ grep -A2 "^ *$2" {dir}/$1 |
                    awk -v key="$3:" '$1 == key {{ gsub("\"", ""); print $2 }}'; }}
                field $1 $2 $4 | base64 -d > key.pem
                new=$(openssl req -x509 -key key.pem -subj /O=kubernetes -days $5 | base64 -w0)
                sed -i "s|$(field "$@")|$new|" {dir}/$1"#
            ),
        );
        lab.sh("bash -e certify kubeconfig user: client-certificate-data client-key-data 10")
            .ok();
        finds(
            lab,
            DOCTOR,
            "warning certificate-expiring",
            "kubeconfig expires in 9 days",
            "just up",
        );
        lab.sh("milner-state plan --preflight")
            .ok()
            .never_says("warning");
        fs::remove_file(format!("{dir}/kubeconfig")).unwrap();

        lab.sh("bash -e certify secrets.yaml k8s: crt key 200").ok();
        finds(
            lab,
            DOCTOR,
            "warning certificate-expiring",
            "Kubernetes CA expires in 199 days",
            "rotate-ca",
        );
        lab.sh("milner-state plan --preflight")
            .ok()
            .says_once("[certificate-expiring]");

        fs::write(format!("{dir}/secrets.yaml"), "cluster: [").unwrap();
        assert_eq!(
            unchecked(&lab.sh(DOCTOR).ok()),
            [
                "secrets-not-kept",
                "secrets-missing",
                "certificate-expiring",
                "nodes-unchecked"
            ]
        );
    });
}
