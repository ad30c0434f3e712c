//! Drives stand-in nodes with virsh, talosctl and kubectl alone.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

/// Runs `test` in a lab of its own, by running this program again there.
pub fn in_lab(test: fn()) {
    if Path::new("/run/lab").exists() {
        std::env::set_current_dir("/tmp").unwrap();
        let result = std::panic::catch_unwind(|| {
            define_network();
            test();
        });
        let logs = "tail -n 30 $LAB_DIR/log/nodes.log $LAB_DIR/log/nodes/*.talos.log";
        assert!(
            result.is_ok(),
            "{}",
            attempt(logs).unwrap_or_else(|text| text)
        );
        return;
    }
    let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/lab"))
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && text.contains("1 passed"),
        "{text}"
    );
}

/// Runs a shell command. Its output on success is stdout; on failure, both streams.
pub fn attempt(command: &str) -> Result<String, String> {
    let output = Command::new("timeout")
        .args(["100", "bash", "-eo", "pipefail", "-c", command])
        .env("TALOSCONFIG", "/tmp/talosconfig")
        .env("KUBECONFIG", "/tmp/kubeconfig")
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(stdout + &String::from_utf8_lossy(&output.stderr))
    }
}

#[track_caller]
pub fn sh(command: &str) -> String {
    attempt(command).unwrap_or_else(|error| panic!("{command}: {error}"))
}

#[track_caller]
pub fn refused(command: &str, reason: &str) {
    let error = attempt(command).expect_err(command);
    assert!(error.contains(reason), "{command}: {error}");
}

/// Repeats a command until it succeeds and prints `expected`.
#[track_caller]
pub fn eventually(command: &str, expected: &str) {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let outcome = attempt(command);
        if outcome.as_deref() == Ok(expected) {
            return;
        }
        assert!(
            Instant::now() < deadline,
            "{command}: wanted {expected:?}, got {outcome:?}"
        );
        std::thread::sleep(Duration::from_millis(250));
    }
}

fn define_network() {
    let host = |n| format!("<host mac='52:54:00:00:00:0{n}' name='n{n}' ip='10.5.0.{n}'/>");
    let hosts: String = (2..=5).map(host).collect();
    let xml = format!(
        "<network><name>net</name><forward/><bridge name='br0'/>\
         <ip address='10.5.0.1' prefix='24'><dhcp>{hosts}</dhcp></ip></network>"
    );
    std::fs::write("net.xml", xml).unwrap();
    sh("virsh net-define net.xml; virsh net-start net");
}

/// Writes controlplane.yaml, worker.yaml and talosconfig, for a node of `version`.
pub fn generate_configs(version: &str, endpoint: &str, options: &str) {
    let contract = if version.starts_with("v1.11") {
        "v1.11"
    } else {
        "v1.12"
    };
    sh(&format!(
        "talosctl gen config test https://{endpoint}:6443 --force --with-docs=false --with-examples=false \
         --talos-version {contract} --kubernetes-version 1.34.0 --install-disk /dev/vda \
         --install-image factory.talos.dev/metal-installer/{}:{version} {options}",
        "0".repeat(64)
    ));
}

/// Domain `n<number>`, at 10.5.0.<number>, with a system disk and a data disk.
pub struct Vm(pub u8);

impl Vm {
    pub fn start(number: u8, volume_id: &str) -> Self {
        sh(&format!(
            "mkdir -p iso/EFI/BOOT; echo > iso/EFI/BOOT/BOOTX64.EFI
             xorriso -as mkisofs -V {volume_id} -o n{number}.iso iso
             for disk in system data; do qemu-img create -f qcow2 n{number}-$disk.qcow2 10G; done"
        ));
        let vm = Self(number);
        vm.define_and_start("hd", "cdrom");
        vm
    }

    pub fn define_and_start(&self, first: &str, second: &str) {
        let n = self.0;
        let disk = |name, target| {
            format!(
                "<disk type='file'><driver type='qcow2'/><source file='/tmp/n{n}-{name}.qcow2'/>\
                 <target dev='{target}' bus='virtio'/><serial>{name}</serial></disk>"
            )
        };
        let xml = format!(
            "<domain type='qemu'><name>n{n}</name><memory unit='MiB'>256</memory><vcpu>2</vcpu>
               <os firmware='efi'><type arch='x86_64' machine='q35'>hvm</type>
                 <firmware><feature enabled='no' name='enrolled-keys'/><feature enabled='no' name='secure-boot'/></firmware>
                 <boot dev='{first}'/><boot dev='{second}'/></os>
               <features><acpi/></features>
               <devices>{}{}
                 <disk type='file' device='cdrom'><source file='/tmp/n{n}.iso'/><target dev='sda' bus='sata'/></disk>
                 <interface type='network'><mac address='52:54:00:00:00:0{n}'/><source network='net'/>
                   <model type='virtio'/></interface>
               </devices></domain>",
            disk("system", "vda"),
            disk("data", "vdb"),
        );
        std::fs::write("domain.xml", xml).unwrap();
        sh(&format!(
            "virsh undefine --nvram n{n} || true; virsh define domain.xml; virsh start n{n}"
        ));
    }

    /// A talosctl command line that dials this node.
    pub fn talosctl(&self, args: &str) -> String {
        format!("talosctl -e 10.5.0.{0} -n 10.5.0.{0} {args}", self.0)
    }

    pub fn install(&self, args: &str) {
        self.reports(r#".stage == "maintenance" and .api == "anyone""#);
        sh(&self.talosctl(&format!("apply-config --insecure {args}")));
    }

    pub fn report(&self) -> Value {
        serde_json::from_slice(&std::fs::read(format!("/run/lab/nodes/n{}.json", self.0)).unwrap())
            .unwrap()
    }

    /// Waits until a jq condition holds for the node's report.
    #[track_caller]
    pub fn reports(&self, condition: &str) {
        eventually(
            &format!(
                "jq 'if {condition} then true else . end' /run/lab/nodes/n{}.json",
                self.0
            ),
            "true",
        );
    }

    /// Waits for its Talos API. A worker's Node can be Ready before that has its certificate.
    #[track_caller]
    pub fn answers(&self) {
        self.reports(r#".api == "cluster""#);
    }

    pub fn set_faults(&self, words: &str) {
        std::fs::write(format!("/run/lab/faults/n{}", self.0), words).unwrap();
    }

    #[track_caller]
    pub fn node_shows(&self, json_path: &str, expected: &str) {
        eventually(
            &format!(
                "kubectl --request-timeout 3s get node n{} -o 'jsonpath={{{json_path}}}'",
                self.0
            ),
            expected,
        );
    }

    #[track_caller]
    pub fn readiness_is(&self, expected: &str) {
        self.node_shows(".status.conditions[0].status", expected);
    }
}
