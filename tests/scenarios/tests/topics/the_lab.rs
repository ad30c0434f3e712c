//! What `scripts/lab` promises the other scenarios, and whoever runs them.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use milner_scenarios::{
    Desk, Lab, Value, checkout, containers_lab, controllers_lab, eventually, hosts_lab, json, lab,
};

const WORKER: &str = "milner-worker-1";
const WITH_VOLUME: &str = "[workers]\ncount = 1\nvolumes = { data = '1GiB' }\n";
const PRIVILEGED: &str =
    "label namespace local-path-storage pod-security.kubernetes.io/enforce=privileged";

/// Runs a script as root, outside any lab, in an empty folder of mode 0700. Returns its stdout.
fn outside(script: &str) -> String {
    let test = env::current_exe().unwrap();
    let output = Command::new(if rustix::process::geteuid().is_root() {
        "env"
    } else {
        "sudo"
    })
    .arg(format!(
        "MILNER_BIN={}",
        test.ancestors().nth(2).unwrap().display()
    ))
    .arg(format!("CHECKOUT={}", checkout().display()))
    .args([
        "bash",
        "-c",
        &format!(r#"top=$(mktemp -d); trap 'rm -rf "$top"' EXIT; cd "$top" || exit; {script}"#),
    ])
    .output()
    .unwrap();
    println!("{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn its_user_has_libvirt_but_no_root_and_no_way_out() {
    lab(|lab| {
        assert_eq!(lab.sh("id -Gn").ok().text(), "lab libvirt");
        lab.sh("touch /var/lib/libvirt/images/file")
            .exits(1)
            .says("Permission denied");
        assert_eq!(
            lab.sh("ip route show table all | grep -v 'dev lo '")
                .lines(),
            [""; 0]
        );
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_checkout_in_a_closed_folder_works_and_streams_pass_through() {
    let printed = outside(
        r#"mkdir -m 700 checkout && cp -r "$CHECKOUT/scripts" checkout && cd checkout
           echo in | scripts/lab sh -c 'cat; ls; exit 7'; echo $?"#,
    );
    assert_eq!(printed, "in\nscripts\n7\n");
}

#[test]
fn a_signal_leaves_no_process_and_no_folder() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        // Every process in a lab has the lab's folder in its environment.
        let printed = outside(&format!(
            r#"present() {{
                   grep -qsz "^LAB_DIR=$folder$" /proc/[0-9]*/environ && echo processes
                   test -d "$folder" && echo folder
               }}
               mkfifo out
               env --default-signal=INT "$CHECKOUT/scripts/lab" sh -c 'echo $LAB_DIR; exec sleep 600' >out &
               read -r folder <out; present
               kill -{signal} $!; wait $!; echo $?; present"#
        ));
        assert_eq!(printed, format!("processes\nfolder\n{code}\n"));
    }
}

fn address_of(lab: &Lab, node: &str) -> String {
    let query = "jsonpath={.status.addresses[0].address}";
    lab.kubectl(&format!("get node {node} -o {query}"))
        .ok()
        .text()
}

fn apply_provisioner_and_web(lab: &Lab) {
    lab.write(
        "provisioner.yaml",
        include_str!("../manifests/provisioner.yaml"),
    );
    lab.write("web.yaml", include_str!("../manifests/web.yaml"));
    lab.kubectl("apply -f provisioner.yaml -f web.yaml").ok();
}

fn give_the_provisioner_rights(lab: &Lab) {
    let account = "local-path-storage:local-path-provisioner-service-account";
    lab.kubectl(&format!(
        "create clusterrolebinding provisioner --clusterrole cluster-admin --serviceaccount {account}"
    ))
    .ok();
}

#[track_caller]
fn until_kubectl_says(lab: &Lab, arguments: &str, text: &str) {
    eventually(&format!("`kubectl {arguments}` says {text:?}"), || {
        lab.kubectl(arguments).stdout.contains(text)
    });
}

#[test]
fn long_the_files_of_a_volume_show_in_talos_and_stay_with_its_disk() {
    lab(|lab| {
        lab.config(WITH_VOLUME);
        lab.just("up").ok();
        let folder = lab.volume_folder(WORKER, "data");
        lab.root(&format!(
            "cd {folder} && mkdir site && echo kept >site/page"
        ))
        .ok();

        lab.just("MILNER_YES=1 down").ok();
        lab.edit("data = '1GiB'", "data = '1GiB', other = '1GiB'");
        lab.just("up").ok();
        assert_eq!(
            lab.files_under(&lab.volume_folder(WORKER, "other")),
            [""; 0]
        );
        let ip = address_of(lab, WORKER);
        let talosctl = |words: &str| lab.talosctl(&format!("-n {ip} {words}")).ok();
        talosctl("list /var/mnt/data").says("site");
        assert_eq!(talosctl("read /var/mnt/data/site/page").text(), "kept");
    });
}

#[test]
fn long_with_controllers_a_claim_needs_all_that_the_real_provisioner_needs() {
    controllers_lab(|lab| {
        lab.config(WITH_VOLUME);
        lab.just("up").ok();
        lab.kubectl("create deployment lost --image missing.invalid/app:1")
            .ok();
        apply_provisioner_and_web(lab);
        until_kubectl_says(lab, "get pods -l app=lost", "ImagePullBackOff");

        eventually("the provisioner is refused", || {
            let log = "$LAB_DIR/log/nodes/milner-cp-1.talos.log";
            lab.sh(&format!("grep 'local-path-provisioner.*403' {log}"))
                .succeeded()
        });
        give_the_provisioner_rights(lab);
        until_kubectl_says(lab, "events --for pvc/site", "violates PodSecurity");
        lab.kubectl("get pvc site").ok().says("Pending");

        lab.kubectl(PRIVILEGED).ok();
        until_kubectl_says(lab, "get deployment web", "1/1");
        let site = lab.path(&lab.volume_folder(WORKER, "data"));
        let site = site.join("default/site");
        assert!(site.is_dir());

        lab.kubectl("delete -f web.yaml").ok();
        eventually("the claim's folder is gone", || !site.exists());
    });
}

/// Builds the cluster, runs web.yaml, and returns the name of its pod and the page that it serves.
fn serve_the_page(lab: &Lab) -> (String, Vec<String>) {
    lab.just("up").ok();
    apply_provisioner_and_web(lab);
    give_the_provisioner_rights(lab);
    lab.kubectl(PRIVILEGED).ok();
    // The pod is on the worker, so this crosses from one node to another.
    let url = format!("http://{}:30080/pods", address_of(lab, "milner-cp-1"));
    let fetch = || lab.sh(&format!("curl -fsS --max-time 2 {url}"));
    eventually("the page is served", || fetch().succeeded());
    let pod = lab.kubectl("exec deployment/web -- hostname").ok().text();
    (pod, fetch().ok().lines())
}

#[test]
fn long_a_real_container_serves_its_claim_and_finds_it_again_in_a_new_vm() {
    containers_lab(|lab| {
        lab.config(WITH_VOLUME);
        let (first, page) = serve_the_page(lab);
        assert_eq!(page, [first.as_str()]);
        let folder = lab.volume_folder(WORKER, "data");
        assert_eq!(
            lab.read(&format!("{folder}/default/site/pods")).trim(),
            first
        );

        lab.just("MILNER_YES=1 down").ok();
        eventually("the containers have ended with their nodes", || {
            lab.sh("pgrep -c 'httpd|containerd|kubelet'").text() == "0"
        });
        let (second, page) = serve_the_page(lab);
        let mut both = [first, second];
        both.sort();
        assert_eq!(page, both);
    });
}

#[test]
fn each_host_has_its_own_libvirt_and_files_and_every_machine_reaches_it() {
    hosts_lab(&["ida", "kim"], |lab| {
        let mut ids = BTreeSet::new();
        for host in ["milner-lab", "ida", "kim"] {
            let virsh = format!("virsh -c qemu+ssh://{host}/system");
            for machine in ["milner-lab", "kim", "laptop"] {
                let name = lab.on(machine).sh(&format!("{virsh} hostname"));
                assert_eq!(name.ok().text(), host);
            }
            let id = format!("{virsh} capabilities | grep '<uuid>'");
            assert!(ids.insert(lab.sh(&id).ok().text()));
        }
        lab.on("laptop").sh("virsh list").exits(1);
        lab.sh("ssh ida 'test -r /usr/local/libexec/milner-link-v1 && ! command -v milner-vm'")
            .ok();
        lab.sh("ssh -W 127.0.0.1:22 ida </dev/null").says("OpenSSH");

        let files = "{/tmp,/mnt,/etc,/run/lock,/var/lib/libvirt,$HOME}/idas";
        lab.on("ida").root(&format!("touch {files}")).ok();
        let drive = lab.on("ida").drive("/mnt/data", "1m");
        let count = |host| {
            lab.on(host)
                .root(&format!("ls -d {files} /mnt/data | wc -l"))
        };
        assert_eq!(
            ["ida", "kim", "milner-lab"].map(|host| count(host).text()),
            ["7", "0", "0"]
        );
        lab.sh("ssh ida mountpoint /mnt/data").ok();
        drive.unmount();
        lab.sh("ssh ida mountpoint /mnt/data").exits(32);
    });
}

#[test]
fn a_host_can_be_cut_off_moved_away_and_rebooted() {
    hosts_lab(&["ida", "kim"], |lab| {
        let round_trip = || -> f64 {
            let least = lab.root("ping -c 3 -i 0.1 ida | tail -1 | cut -d' ' -f4 | cut -d/ -f1");
            least.ok().text().parse().unwrap()
        };
        lab.sh("lab-host delay 30").ok();
        assert!((30.0..60.0).contains(&round_trip()));

        lab.sh("lab-host cut ida").ok();
        for name in ["ida", "ida.lan"] {
            lab.sh(&format!("ssh -o ConnectTimeout=1 {name} true"))
                .exits(255)
                .says("timed out");
        }
        let ask_factory = "curl -fsS --max-time 1 $MILNER_FACTORY_URL/versions";
        lab.on("ida").sh(ask_factory).exits(28);
        lab.sh("ssh kim true").ok();
        lab.sh("lab-host mend ida").ok();
        lab.on("ida").sh(ask_factory).ok();
        assert!(round_trip() >= 30.0);
        lab.sh("lab-host delay 0").ok();
        assert!(round_trip() < 30.0);

        let mut login = lab.spawn("ssh ida 'echo here; sleep 600'");
        login.until_it_says("here");
        lab.sh("lab-host reboot ida").ok();
        login.wait().exits(255);
    });
}

#[test]
fn a_further_host_runs_stand_in_nodes_of_its_own() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        lab.config("host.arch = 'arm64'\nworkers.count = 0\ncontrol_plane.volumes.data = '1GiB'");
        ida.just("up").ok();
        ida.assert_ready(&["milner-cp-1"]);
        assert_eq!(ida.node("milner-cp-1")["stage"], "running");
        ida.write_bytes("milner-cp-1", "data", 7);
        assert!(lab.node("milner-cp-1").is_null());
        lab.assert_host_is_empty();

        ida.copy_secrets_to("laptop");
        let kubeconfig = format!("cat {}/kubeconfig", lab.secrets_dir());
        lab.on("laptop").sh(&kubeconfig).ok();
        lab.sh(&kubeconfig).exits(1);
    });
}

#[test]
fn a_stand_in_takes_its_mtu_from_the_domain_and_then_from_dhcp() {
    lab(|lab| {
        let (node, network) = ("milner-cp-1", "control-plane-net");
        let power_off = || {
            lab.virsh(&format!("destroy {node}"));
            eventually("it is off", || lab.node(node)["stage"] == "off");
        };
        let mtu_after_start = || {
            lab.virsh(&format!("start {node}"));
            eventually("it has a lease", || lab.node(node)["ip"].is_string());
            let mtu = lab.in_node(node, "ip -j link show eth0").ok().json()[0]["mtu"].clone();
            power_off();
            mtu
        };
        lab.config("workers.count = 0");
        lab.up_without_talos();
        eventually("it runs", || lab.node(node)["ip"].is_string());
        power_off();
        lab.sh(&format!(
            "virsh dumpxml {node} | sed 's|</interface>|<mtu size=\"1400\"/>&|' >domain.xml"
        ))
        .ok();
        lab.virsh("define domain.xml");
        assert_eq!(mtu_after_start(), 1400);

        let option = "<options xmlns='http://libvirt.org/schemas/network/dnsmasq/1.0'><option value='dhcp-option=26,1230'/></options>";
        let xml = lab.virsh(&format!("net-dumpxml {network}")).stdout;
        lab.write(
            "network.xml",
            xml.replace("</network>", &format!("{option}</network>")),
        );
        lab.virsh(&format!(
            "'net-define network.xml; net-destroy {network}; net-start {network}'"
        ));
        assert_eq!(mtu_after_start(), 1230);
    });
}

const VM: &str = "db-1";
const VM_MAC: &str = "52:54:00:73:00:0a";
const VM_IP: &str = "10.73.0.10";
const LOGIN: &str = "ops@10.73.0.10";
const IMAGES: &str = "/var/lib/libvirt/images";

const VM_NETWORK: &str = "<network><name>vms</name><forward mode='nat'/><bridge name='vms0' stp='off'/>
  <domain name='home.arpa' localOnly='yes'/><dns><host ip='10.73.0.1'><hostname>nas.home.arpa</hostname></host></dns>
  <ip address='10.73.0.1' netmask='255.255.255.0'/></network>";

const OWN_USER_DATA: &str = "\
#cloud-config
hostname: theirs
users: [{name: guest}]
bootcmd: [echo theirs >>/run/bootcmd]
";

/// A NoCloud seed of two parts: the user's own, and one that sets the VM up.
struct Seed<'a> {
    label: &'a str,
    instance: &'a str,
    hostname: &'a str,
    mac: &'a str,
}

const SEED: Seed = Seed {
    label: "CIDATA",
    instance: "first",
    hostname: VM,
    mac: VM_MAC,
};

impl Seed<'_> {
    fn cloud_config(&self, key: &str) -> Value {
        let disk = "/dev/disk/by-id/virtio-vol-data";
        let mount = format!(
            "blkid {disk} || mkfs.ext4 -q {disk}; mkdir -p /mnt/data; mount {disk} /mnt/data; resize2fs {disk}"
        );
        json!({
            "hostname": self.hostname,
            "fqdn": format!("{}.home.arpa", self.hostname),
            "manage_etc_hosts": true,
            "users": [{"name": "ops", "sudo": "ALL=(ALL) NOPASSWD:ALL", "shell": "/bin/bash", "ssh_authorized_keys": [key]}],
            "bootcmd": [format!("echo {} >>/run/bootcmd", self.hostname), mount],
        })
    }

    fn upload(&self, lab: &Lab) {
        let part = |headers: &str, text: &str| {
            lab.write("part", text);
            let body = lab.sh("base64 part").ok().stdout;
            format!(
                "--part\nContent-Type: text/cloud-config\nContent-Transfer-Encoding: base64\n{headers}\n{body}"
            )
        };
        let theirs = part("", OWN_USER_DATA);
        let ours = part(
            "Merge-Type: list(append)+dict(no_replace,recurse_list)+str()\n",
            &format!("#cloud-config\n{}", self.cloud_config(&lab.ssh_key())),
        );
        let head = "Content-Type: multipart/mixed; boundary=\"part\"\nMIME-Version: 1.0";
        lab.write("user-data", format!("{head}\n\n{theirs}{ours}--part--\n"));
        let meta_data = json!({"instance-id": self.instance, "local-hostname": self.hostname});
        lab.write("meta-data", meta_data.to_string());
        let network = json!({"version": 2, "ethernets": {"main": {
            "match": {"macaddress": self.mac},
            "addresses": [format!("{VM_IP}/24")],
            "routes": [{"to": "0.0.0.0/0", "via": "10.73.0.1"}],
            "nameservers": {"addresses": ["10.73.0.1"], "search": ["home.arpa"]},
        }}});
        lab.write("network-config", network.to_string());
        // mformat also writes a partition table, which dd removes.
        lab.sh(&format!(
            "mformat -C -i seed.img -T 2048 -v {} :: && dd if=/dev/zero of=seed.img bs=1 seek=446 count=64 conv=notrunc && \
             mcopy -i seed.img user-data meta-data network-config ::",
            self.label
        ))
        .ok();
        lab.virsh("vol-upload --pool vms seed.img seed.img");
    }
}

fn new_system_disk(lab: &Lab) {
    lab.sh("virsh vol-delete --pool vms system.qcow2");
    lab.virsh(
        "vol-create-as vms system.qcow2 2G --format qcow2 --backing-vol image.qcow2 --backing-vol-format qcow2",
    );
}

/// Defines a VM on an overlay of `image`, with a volume and [`SEED`], on a network without DHCP.
fn define_vm(lab: &Lab, image: &str) {
    lab.write("network.xml", VM_NETWORK);
    lab.handmade_pool("vms", IMAGES);
    lab.virsh(&format!(
        "'net-create network.xml; vol-create-as vms data.img 64M; vol-create-as vms seed.img 1M; \
         vol-create-as vms image.qcow2 0; vol-upload --pool vms image.qcow2 {image}; pool-refresh vms'"
    ));
    new_system_disk(lab);
    SEED.upload(lab);
    let disk = |file: &str, format: &str, target: &str, serial: &str| {
        format!(
            "<disk type='file' device='disk'><driver name='qemu' type='{format}'/><source file='{IMAGES}/{file}'/>
               <target dev='{target}' bus='virtio'/><serial>{serial}</serial></disk>"
        )
    };
    let disks = disk("system.qcow2", "qcow2", "vda", "system")
        + &disk("data.img", "raw", "vdb", "vol-data")
        + &disk("seed.img", "raw", "vdc", "cidata");
    let xml = format!(
        "<domain type='qemu'><name>{VM}</name><memory unit='MiB'>512</memory><vcpu>1</vcpu>
           <os firmware='efi'><type arch='x86_64' machine='q35'>hvm</type><boot dev='hd'/>
             <firmware><feature enabled='no' name='secure-boot'/></firmware></os>
           <features><acpi/></features><cpu mode='maximum'/>
           <devices>{disks}<rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
             <serial type='pty'><log file='/var/log/libvirt/qemu/{VM}-console.log'/></serial>
             <interface type='network'><mac address='{VM_MAC}'/><source network='vms'/><model type='virtio'/></interface>
           </devices></domain>"
    );
    lab.write("vm.xml", xml);
    lab.virsh("define vm.xml");
}

/// Returns the stand-in's report once its boot has ended, well or badly.
fn start_vm(lab: &Lab) -> Value {
    lab.virsh(&format!("start {VM}"));
    eventually("the boot has ended", || {
        matches!(lab.node(VM)["stage"].as_str(), Some("running" | "stuck"))
    });
    lab.node(VM)
}

fn shut_down_vm(lab: &Lab) {
    lab.virsh(&format!("shutdown {VM}"));
    eventually("the VM is off", || {
        lab.virsh(&format!("domstate {VM}")).text() == "shut off"
    });
}

fn host_key(lab: &Lab) -> Option<String> {
    let scan = lab.sh(&format!("ssh-keyscan -q -T 2 -t ed25519 {VM_IP}"));
    Some(scan.text().split_once(' ')?.1.to_owned())
}

#[test]
fn a_stand_in_vm_keeps_what_its_first_boot_read_for_as_long_as_its_disk() {
    lab(|lab| {
        lab.fake_cloud_image("image.qcow2", 7);
        define_vm(lab, "image.qcow2");
        let first = start_vm(lab);
        assert_eq!([&first["ip"], &first["user"]], [VM_IP, "ops"]);
        assert_eq!([&first["image"], &first["first_boots"]], [7, 1]);
        assert_eq!(host_key(lab).as_deref(), first["host_key"].as_str());
        assert_eq!(lab.ssh(LOGIN, "touch note && hostname").ok().text(), VM);
        lab.ssh(LOGIN, "getent hosts nas").ok().says("10.73.0.1");
        lab.ssh(&format!("lab@{VM_IP}"), "true").exits(255);
        lab.sh("ssh-keygen -q -t ed25519 -N '' -f other").ok();
        lab.ssh(&format!("-i other {LOGIN}"), "true")
            .exits(255)
            .says("Permission denied");

        lab.faults(VM, &["hang"]);
        eventually("it is silent", || host_key(lab).is_none());
        lab.faults(VM, &[]);
        eventually("it answers", || host_key(lab).is_some());

        lab.ssh(LOGIN, "setsid sleep 600 &>/dev/null &").ok();
        shut_down_vm(lab);
        assert_eq!(lab.node(VM)["stage"], "off");
        eventually("its processes are gone", || {
            lab.sh("pgrep -c 'sshd|sleep'").text() == "0"
        });
        lab.root(&format!("cmp -n 64M /dev/zero {IMAGES}/data.img"))
            .ok();
        let renamed = Seed {
            hostname: "renamed",
            ..SEED
        };
        renamed.upload(lab);
        let second = start_vm(lab);
        assert_ne!(second["boot_id"], first["boot_id"]);
        assert_eq!(host_key(lab).as_deref(), first["host_key"].as_str());
        assert_eq!(lab.ssh(LOGIN, "rm note && hostname").ok().text(), VM);

        shut_down_vm(lab);
        new_system_disk(lab);
        assert_eq!(start_vm(lab)["first_boots"], 2);
        assert_ne!(host_key(lab).unwrap(), first["host_key"]);
        assert_eq!(lab.ssh(LOGIN, "ls && hostname").ok().text(), "renamed");

        shut_down_vm(lab);
        Seed {
            instance: "second",
            ..SEED
        }
        .upload(lab);
        assert_eq!(start_vm(lab)["first_boots"], 3);
    });
}

#[test]
fn a_stand_in_vm_on_a_further_host_stays_off_the_network_with_a_bad_seed_or_disk() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        let assert_stuck = |reason: &str| {
            let vm = start_vm(ida);
            assert!(vm["reason"].to_string().contains(reason), "{vm}");
            assert_eq!(ida.in_node(VM, "ip -o -4 address").ok().text(), "");
            shut_down_vm(ida);
        };
        lab.fake_cloud_image("image.qcow2", 1);
        define_vm(ida, "image.qcow2");
        Seed {
            label: "SEED",
            ..SEED
        }
        .upload(ida);
        assert_stuck("the label CIDATA");
        SEED.upload(ida);
        ida.sh("mdel -i seed.img ::user-data && virsh vol-upload --pool vms seed.img seed.img")
            .ok();
        assert_stuck("user-data is bad");
        Seed {
            mac: "52:54:00:73:00:0b",
            ..SEED
        }
        .upload(ida);
        assert_stuck("no network card has the MAC");
        SEED.upload(ida);
        ida.virsh("'vol-delete --pool vms system.qcow2; vol-create-as vms system.qcow2 2G --format qcow2'");
        assert_stuck("holds no cloud image");

        new_system_disk(ida);
        start_vm(ida);
        let login = format!("ssh -J ida -o StrictHostKeyChecking=accept-new {LOGIN} hostname");
        assert_eq!(lab.on("laptop").sh(&login).ok().text(), VM);
    });
}

#[test]
fn fake_cloud_images_differ_by_their_number_and_their_downloads_are_counted() {
    let desk = Desk::http();
    let sum = desk.fake_cloud_image("a.qcow2", 1);
    assert_eq!(desk.fake_cloud_image("b.qcow2", 1), sum);
    assert_ne!(desk.fake_cloud_image("b.qcow2", 2), sum);
    let server = desk.serve();
    let fetch = |file| desk.sh(&format!("curl -fsS {} | sha256sum", server.url(file)));
    fetch("a.qcow2").ok().says(&sum);
    fetch("c.qcow2").exits(22);
    let requests = ["a.qcow2", "b.qcow2", "c.qcow2"].map(|file| server.requests(file));
    assert_eq!(requests, [1, 0, 1]);
}
