//! The host tier: a clean Debian 13 under systemd, used by its owner. `just test-host` runs this.

use milner_scenarios::{Lab, Output, Running, eventually, hosts_lab, lab};

use super::publish::advice;
use super::the_link::{link_ida_to, reaches};

const DROP_IN: &str = "/etc/systemd/system/libvirtd.service.d/drive.conf";

struct Host<'a> {
    lab: &'a Lab,
    _switch: Switch<'a>,
    container: Running,
}

/// Ends the container if the test fails. It is root's, so [`Running`] cannot.
struct Switch<'a>(&'a Lab);

impl Drop for Switch<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.root("pkill -KILL --parent $(</tmp/host/pid)");
        }
    }
}

impl<'a> Host<'a> {
    fn boot(lab: &'a Lab) -> Self {
        let mut container = lab.spawn("lab-root $CHECKOUT/tests/host/boot");
        container.until_it_says("login:");
        Self {
            lab,
            _switch: Switch(lab),
            container,
        }
    }

    /// Runs a line in a new login of the owner, in the checkout.
    #[track_caller]
    fn sh(&self, line: &str) -> Output {
        let line = line.replace('\'', r"'\''");
        self.lab
            .sh(&format!("lab-root $CHECKOUT/tests/host/enter '{line}'"))
    }

    /// Returns what the console showed.
    fn power_off(self) -> Output {
        self.sh("sudo systemctl --no-block poweroff");
        self.container.wait().ok()
    }

    fn findings(&self) -> Vec<String> {
        let codes = r#".findings[] | select(.severity != "unchecked") | .code"#;
        self.sh(&format!(
            "target/release/milner-state doctor | jq -r '{codes}'"
        ))
        .lines()
    }
}

#[test]
fn systemd_the_first_hour_on_a_clean_debian() {
    lab(|lab| {
        let host = Host::boot(lab);
        host.sh("command -v virsh just cargo kubectl restic")
            .exits(1);
        set_up_a_drive(&host);
        host.sh("printf '%s\\n' 'host.data_root = \"/mnt/data/milner\"' 'workers.volumes.data = \"1GiB\"' >milner.local.toml").ok();
        let up = host.sh("scripts/setup up").ok().says("The cluster is up");
        println!("{up}");
        host.sh("eval \"$(just env)\" && kubectl get nodes")
            .ok()
            .says("milner-worker-1   Ready");
        host.sh("scripts/setup host").ok().says("network hook");
        host.sh("scripts/setup host").ok().never_says("setup:");
        mend_what_doctor_finds(&host);

        host.power_off()
            .says("Shutdown of guest milner-cp-1 complete")
            .says("Shutdown of guest milner-worker-1 complete");
        let host = Host::boot(lab);
        // In a container, systemd passes over the devices in fstab. So this is a boot with the drive absent.
        host.sh("just up").exits(1).says("/mnt/data is not mounted");
        host.sh("sudo mount /mnt/data && just up").ok();

        // With the disks on the host's own drive, a boot brings the cluster back unaided.
        host.sh("sed -i /data_root/d milner.local.toml && just up --yes")
            .ok();
        host.power_off();
        let host = Host::boot(lab);
        host.sh("just health --wait").ok();

        let_the_timer_fire(&host);
        host.power_off();
    });
}

#[test]
fn systemd_published_ports_outlive_the_login_and_a_reboot() {
    lab(|lab| {
        let host = Host::boot(lab);
        // The other scenario builds the tools, and this one borrows the lab's.
        let bin = format!("export MILNER_BIN={}", lab.sh("echo $MILNER_BIN").text());
        let config = "workers.count = 0\n[publish]\napi = true\nhttps = { listen = \"127.0.0.1:443\", node = \"cp-1:6443\" }";
        host.sh(&format!(
            "scripts/setup host && echo '{config}' >milner.local.toml"
        ))
        .ok();
        let refusal = host
            .sh(&format!("{bin} && just up"))
            .error(1, "cannot-listen");
        host.sh(&advice(&refusal.text_at("/hint"))).ok();
        host.sh(&format!("{bin} && just up"))
            .ok()
            .says("turned lingering on");
        for name in ["kubeconfig", "talosconfig"] {
            let printed = host.sh(&format!("{bin} && just remote-config {name}"));
            lab.write(name, printed.ok().stdout);
        }

        // The lab shares the host's network. So it can dial with nobody logged in.
        host.power_off();
        assert!(!lab.sh("curl -k https://127.0.0.1:443").succeeded());
        let host = Host::boot(lab);
        let kubectl = "kubectl --kubeconfig kubeconfig --request-timeout=5s";
        eventually("Kubernetes answers on the published port", || {
            lab.sh(&format!("{kubectl} get nodes")).succeeded()
        });
        lab.sh(&format!(
            "{kubectl} --server https://127.0.0.1:443 --tls-server-name kubernetes get nodes"
        ))
        .ok()
        .says("milner-cp-1");
        lab.sh("talosctl --talosconfig talosconfig etcd members")
            .ok()
            .says("milner-cp-1");

        host.sh(&format!("{bin} && just down --yes")).ok();
        host.sh("systemctl --user list-units --all; ss -ltn")
            .ok()
            .never_says("milner-publish")
            .never_says(":443");
        host.power_off();
    });
}

#[test]
fn systemd_a_laptop_prepares_a_clean_debian_with_firewalld_and_its_link_survives_a_boot() {
    hosts_lab(&["ida"], |lab| {
        // The container shares the network of the lab's own host, whose sshd has port 22.
        let host = Host::boot(lab);
        let key = lab.sh("cat ~/.ssh/authorized_keys").ok().text();
        host.sh(&format!(
            "mkdir ~/.ssh && echo '{key}' >~/.ssh/authorized_keys \
             && sudo install -D -m 644 /dev/stdin /etc/ssh/sshd_config.d/port.conf <<<'Port 2222' \
             && sudo apt-get -qq -y install --no-install-recommends openssh-server firewalld \
             && sudo firewall-cmd --permanent --add-port=2222/tcp && sudo firewall-cmd --reload"
        ))
        .ok();
        let laptop = lab.on("laptop");
        let alias = "Host debian\nHostName milner-lab\nPort 2222\nUser owner\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null";
        laptop.sh(&format!("echo '{alias}' >~/.ssh/config")).ok();

        let setup = || laptop.sh("$CHECKOUT/scripts/setup host debian").ok();
        setup()
            .says("adding owner to group libvirt")
            .says("opening UDP port 4789");
        setup().never_says("installing").never_says("opening");
        host.sh("command -v just cargo kubectl restic").exits(1);

        link_ida_to(lab, "laptop", "virsh -c qemu+ssh://debian/system");
        host.power_off();
        assert!(!reaches(lab.on("ida"), "10.9.0.1"));
        let host = Host::boot(lab);
        eventually("the link is back", || reaches(lab.on("ida"), "10.9.0.1"));
        host.power_off();
    });
}

#[test]
fn systemd_a_machine_with_only_remote_hosts_gets_no_daemon() {
    hosts_lab(&["ida"], |lab| {
        let host = Host::boot(lab);
        let bin = format!("export MILNER_BIN={}", lab.sh("echo $MILNER_BIN").text());
        let keys = lab.sh("echo ~/.ssh").ok().text();
        host.sh(&format!(
            "sudo cp -r {keys} ~ && sudo chown -R owner: ~/.ssh"
        ))
        .ok();
        let config = "host.uri = \"qemu+ssh://lab@100.64.0.2/system\"\nworkers.count = 0";
        host.sh(&format!("echo '{config}' >milner.local.toml")).ok();

        host.sh(&format!("{bin} && scripts/setup up"))
            .ok()
            .says("The cluster is up");
        assert_eq!(lab.on("ida").domains(), ["milner-cp-1"]);
        host.sh("PATH+=:/usr/sbin; command -v libvirtd qemu-img")
            .exits(1);
        host.power_off();
    });
}

fn set_up_a_drive(host: &Host) {
    let device = host.lab.read("/tmp/host/device").trim().to_owned();
    let setup = |words: &str| host.sh(&format!("scripts/setup drive {words}"));
    host.sh("sudo mkdir -p /mnt/full/of/files && cp /etc/fstab ~/fstab")
        .ok();
    setup(&format!("/mnt/full {device}"))
        .exits(1)
        .says("not an empty folder");
    setup("/mnt/data /etc/passwd")
        .exits(1)
        .says("is not a drive");
    setup(&format!("/mnt/data {device}"))
        .exits(3)
        .says("After=mnt-data.mount");
    host.sh("cmp /etc/fstab ~/fstab && test ! -e /mnt/data")
        .ok();

    setup(&format!("--yes /mnt/data {device}")).ok();
    host.sh("mountpoint /mnt/data && test -d /mnt/data/milner")
        .ok();
    setup("/mnt/data").ok().never_says("As root");

    // The owner's own line stays as it is.
    let options = r"noauto_da_alloc,x-gvfs-name=My\\040Disk,nofail";
    host.sh(&format!(
        "sudo sed -i 's/defaults,nofail/{options}/' /etc/fstab && cp /etc/fstab ~/fstab"
    ))
    .ok();
    host.sh("sudo rm -r /etc/systemd/system/libvirtd.service.d")
        .ok();
    setup("--yes /mnt/data").ok().says("After=mnt-data.mount");
    host.sh("cmp /etc/fstab ~/fstab && grep -F 'My\\040Disk' /etc/fstab")
        .ok();
}

fn mend_what_doctor_finds(host: &Host) {
    let at_first = host.findings();
    assert!(
        !at_first.contains(&"unclean-shutdown".into()),
        "{at_first:?}"
    );
    host.sh(&format!(
        "sudo install -D -m 644 /dev/stdin {DROP_IN} <<<$'[Unit]\\nWants=mnt-data.mount\\nAfter=mnt-data.mount' \
         && sudo systemctl disable libvirt-guests libvirtd"
    ))
    .ok();
    let mut found = host.findings();
    found.retain(|code| !at_first.contains(code));
    assert_eq!(
        found,
        ["drive-not-awaited", "no-start-at-boot", "unclean-shutdown"]
    );
    host.sh("scripts/setup host && scripts/setup drive --yes /mnt/data")
        .ok();
    assert_eq!(host.findings(), at_first);
}

fn let_the_timer_fire(host: &Host) {
    host.sh(
        "sudo loginctl enable-linger owner && just schedule-backup $(date -d '70 seconds' +%H:%M)",
    )
    .ok();
    eventually("the timer has made a backup", || {
        host.sh("just backups").ok().stdout.contains("scheduled")
    });
    host.sh("just verify-backup")
        .ok()
        .says("milner-worker-1-data");
    host.sh("just schedule-backup off && systemctl --user list-timers --all")
        .ok()
        .never_says("milner-backup");
}
