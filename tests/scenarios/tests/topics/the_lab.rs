//! What `scripts/lab` promises the other scenarios, and whoever runs them.

use std::collections::BTreeSet;
use std::env;
use std::process::Command;

use milner_scenarios::{
    Lab, checkout, containers_lab, controllers_lab, eventually, hosts_lab, lab,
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
