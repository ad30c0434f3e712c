//! Real talosctl, kubectl and virsh against the stand-in node. No part of milner takes part, so
//! these tests also check the `.proto` files. `lifecycle.proto` takes talosctl 1.13, and so `just test-real`.
#![cfg(test)]

mod lab;
mod upkeep;

use lab::{Vm, attempt, eventually, generate_configs, in_lab, refused, sh};

const MEMBERS: &str = "etcd members | awk 'NR > 1 && $NF == \"false\" { print $3 }' | sort | xargs";
/// Writes `expired`: a talosconfig whose certificate ended yesterday.
const EXPIRED_TALOSCONFIG: &str = "
    for part in crt key; do grep -m1 \" $part: \" controlplane.yaml | awk '{ print $2 }' | base64 -d > os.$part; done
    talosctl gen key --name old; talosctl gen csr --key old.key --ip 127.0.0.1
    talosctl gen crt --ca os --csr old.csr --name old --hours=-24
    talosctl --talosconfig expired config add old --ca os.crt --crt old.crt --key old.key
    talosctl --talosconfig expired config context old";

#[test]
fn maintenance_and_install_follow_the_release() {
    in_lab(|| {
        let (old, new) = (
            Vm::start(2, "TALOS_V1_11_6"),
            Vm::start(3, "TALOS_V1_14_0_RC_1"),
        );
        for vm in [&old, &new] {
            vm.reports(r#".api == "anyone""#);
            vm.set_faults("slow-install");
        }
        refused(
            &old.talosctl("version --insecure"),
            "API is not implemented in maintenance mode",
        );
        assert!(sh(&new.talosctl("version --insecure")).contains("v1.14.0-rc.1"));

        generate_configs("v1.14.0-rc.1", "10.5.0.3", "");
        refused(
            &old.talosctl("apply-config -i -f controlplane.yaml"),
            "not registered",
        );
        sh(
            "sed 's/^debug:/debgu:/' controlplane.yaml > typo.yaml; sed s/v1.34.0/v1.31.0/ controlplane.yaml > aged.yaml",
        );
        sh("sed 's/type: controlplane/type: worker/' controlplane.yaml > keyed.yaml");
        refused(
            &new.talosctl("apply-config -i -f typo.yaml"),
            "unknown keys",
        );
        refused(&new.talosctl("apply-config -i -f aged.yaml"), "too old");
        refused(
            &new.talosctl("apply-config -i -f keyed.yaml"),
            "not allowed on non-controlplane",
        );
        let selector = r#"-p '{"machine": {"install": {"diskSelector": {"serial": "absent"}}}}'"#;
        refused(
            &new.talosctl(&format!("apply-config -i -f controlplane.yaml {selector}")),
            "no disks matched",
        );

        new.install(r#"-f controlplane.yaml -p '{"machine": {"install": {"disk": "/dev/disk/by-id/virtio-data"}}}'"#);
        eventually(&new.talosctl("version --short | grep -c v1.14"), "1");
        refused(&new.talosctl("bootstrap"), "bootstrap is not available yet");
        refused(
            &new.talosctl("list /var/lib/etcd"),
            "no such file or directory",
        );
        new.set_faults("");
        new.reports(r#".stage == "maintenance" and .installs == 0 and (.install_error | test("data disk"))"#);
        // The lab's own id is at 1 MiB.
        sh("lab-root qemu-io -r -U -c 'read -P 0 0 1M' -c 'read -P 0 1025k 1023k' n3-data.qcow2");

        generate_configs("v1.11.6", "10.5.0.2", "");
        old.install("-f controlplane.yaml");
        old.reports(r#".api == "closed""#);
        refused(&old.talosctl("version"), "connection refused");
        old.set_faults("");
        old.reports(r#".stage == "booting" and .installs == 1 and .api == "cluster""#);
        sh(&old.talosctl("version"));
        sh(EXPIRED_TALOSCONFIG);
        // TLS 1.3 refuses a client after its handshake has ended. Whether talosctl then reads the alert or
        // writes to a closed socket is a race, on Talos too, so the reason is taken from the node.
        assert!(attempt(&old.talosctl("version --talosconfig expired")).is_err());
        eventually(
            "grep -io -m1 'certificate.*expired' $LAB_DIR/log/nodes/n2.talos.log | wc -l",
            "1",
        );
        old.set_faults("foreign-ca");
        refused(&old.talosctl("version"), "unknown authority");
        old.set_faults("drop-connections");
        refused(&old.talosctl("version"), "Unavailable");
        old.set_faults("no-time-sync");
        refused(&old.talosctl("bootstrap"), "time is not in sync yet");

        old.set_faults("");
        sh(&old.talosctl(
            r#"apply-config -f controlplane.yaml -p '{"machine": {"env": {"A": "b"}}}'"#,
        ));
        old.reports(".boots == 3 and .last_stop_clean");

        // The state follows a copy of the disk, and dies with the disk.
        sh(
            "virsh destroy n2; lab-root sh -c 'qemu-img convert -O qcow2 n2-system.qcow2 copy; mv copy n2-system.qcow2'",
        );
        old.define_and_start("hd", "cdrom");
        old.reports(".boots == 4 and .installs == 1");
        sh(
            "virsh destroy n3; lab-root qemu-img create -f qcow2 n3-system.qcow2 10G; virsh start n3",
        );
        new.reports(".boots == 1 and .failed_installs == 0");

        sh(
            "virsh destroy n3; mv iso/EFI/BOOT/BOOT{X64,AA64}.EFI; lab-root xorriso -as mkisofs -V TALOS_V1_13_9 -o arm.iso iso",
        );
        sh("lab-root mv arm.iso n3.iso; virsh start n3");
        new.reports(r#".stage == "stuck" and (.reason | test("no boot loader for amd64"))"#);

        sh("virsh destroy n2");
        old.define_and_start("cdrom", "hd");
        old.reports(r#".stage == "stuck" and .last_stop_clean == false and (.reason | test("already installed"))"#);
    });
}

#[test]
fn slow_a_cluster_forms_and_follows_its_configs() {
    in_lab(|| {
        let (cp, worker) = (Vm::start(2, "TALOS_V1_13_9"), Vm::start(3, "TALOS_V1_13_9"));
        generate_configs("v1.13.9", "10.5.0.2", "");
        let volume = "---\napiVersion: v1alpha1\nkind: UserVolumeConfig\nname: data\nprovisioning:\n  minSize: 1GiB\n  \
                      grow: true\n  diskSelector:\n    match: \"'/dev/disk/by-id/virtio-data' in disk.symlinks\"\n";
        std::fs::write("volume.yaml", volume).unwrap();
        sh("cat volume.yaml >> worker.yaml");
        worker.install(r#"-f worker.yaml -p '{"machine": {"nodeLabels": {"a": "b"}}}'"#);
        worker.reports(".volumes.data.size == 10737418240 and .ip != null");
        refused(&worker.talosctl("version"), "connection refused");

        cp.install("-f controlplane.yaml");
        eventually(
            &cp.talosctl("service | awk '$2 == \"etcd\" { print $3 }'"),
            "Preparing",
        );
        sh(&cp.talosctl("bootstrap"));
        sh(&cp.talosctl("health"));
        refused(
            &cp.talosctl("bootstrap"),
            "etcd data directory is not empty",
        );
        refused(
            "talosctl -e 10.5.0.2 -n 10.5.0.3 bootstrap",
            "only available on control plane nodes",
        );
        assert_eq!(sh(&cp.talosctl(MEMBERS)), "n2");
        sh(&cp.talosctl("kubeconfig"));
        cp.node_shows(
            ".spec.taints[*].key",
            "node-role.kubernetes.io/control-plane",
        );
        worker.node_shows(".metadata.labels.a", "b");
        assert!(
            sh(&worker.talosctl("list /var/lib/kubelet/pki"))
                .contains("kubelet-client-current.pem")
        );

        sh(
            r#"kubectl run pod --image x --overrides '{"spec": {"nodeName": "n3"}}'; kubectl wait --for condition=Ready pod/pod"#,
        );
        sh("kubectl drain --force --ignore-daemonsets n3; kubectl delete node n3");
        sh(&worker.talosctl("service kubelet restart"));
        worker.readiness_is("True");
        worker.reports(".stale_pod_network");

        let tainted =
            r#"{"machine": {"nodeLabels": {"a": "d"}, "nodeTaints": {"gpu": "true:NoSchedule"}}}"#;
        sh(&worker.talosctl(&format!("apply-config -f worker.yaml -p '{tainted}'")));
        eventually(
            "grep -o -m1 'not allowed to modify taints' $LAB_DIR/log/nodes/n3.talos.log",
            "not allowed to modify taints",
        );
        worker.node_shows(".metadata.labels.a", "b");
        worker.node_shows(".spec.taints", "");

        let forbidden =
            r#"{"machine": {"nodeLabels": {"a": "c", "node-role.kubernetes.io/worker": ""}}}"#;
        sh(&worker.talosctl(&format!("apply-config -f worker.yaml -p '{forbidden}'")));
        eventually(
            "grep -o -m1 'not allowed to modify labels' $LAB_DIR/log/nodes/n3.talos.log",
            "not allowed to modify labels",
        );
        worker.node_shows(".metadata.labels.a", "b");

        let file = r#"-f worker.yaml -p '{"machine": {"files": [{"path": "/var/f", "op": "create", "content": "x"}]}}'"#;
        refused(
            &worker.talosctl(&format!("apply-config -m no-reboot {file}")),
            "immediate mode",
        );
        sh(&worker.talosctl(&format!("apply-config -m staged {file}")));
        refused(&worker.talosctl("read /var/f"), "no such file");
        assert!(sh(&worker.talosctl("read /proc/mounts")).contains("/dev/vdb1 /var/mnt/data xfs"));
        assert!(sh(&worker.talosctl("list /dev/disk/by-id")).contains("virtio-data"));
        sh("lab-host restart-libvirtd; virsh blockresize n3 vdb 20G; virsh shutdown n3");
        eventually("virsh domstate n3", "shut off");
        worker.reports(r#".stage == "off" and .last_stop_clean"#);
        worker.readiness_is("Unknown");

        worker.define_and_start("hd", "cdrom");
        worker.readiness_is("True");
        worker.reports(".volumes.data.size == 21474836480 and .installs == 1");
        worker.answers();
        assert_eq!(sh(&worker.talosctl("read /var/f")), "x");
        worker.node_shows(".metadata.labels.a", "");
        worker.node_shows(
            ".status.nodeInfo.bootID",
            &sh(&worker.talosctl("read /proc/sys/kernel/random/boot_id")),
        );

        let version = format!("timeout 2 {}", cp.talosctl("version"));
        let answers = format!("if {version} >/dev/null; then echo yes; else echo no; fi");
        for (cut, mend) in [
            ("virsh suspend n2", "virsh resume n2"),
            ("echo hang > /run/lab/faults/n2", "rm /run/lab/faults/n2"),
            (
                "virsh net-destroy net; virsh net-start net",
                "lab-host restart-libvirtd",
            ),
        ] {
            sh(cut);
            eventually(&answers, "no");
            sh(mend);
            eventually(&answers, "yes");
        }
    });
}

#[test]
fn slow_control_planes_join_share_a_vip_and_leave() {
    in_lab(|| {
        let vms = [2, 3, 4].map(|number| Vm::start(number, "TALOS_V1_12_6"));
        let interface =
            r#"{"deviceSelector": {"physical": true}, "dhcp": true, "vip": {"ip": "10.5.0.10"}}"#;
        let patch = format!(
            r#"--config-patch-control-plane '{{"machine": {{"network": {{"interfaces": [{interface}]}}}}}}'"#
        );
        generate_configs(
            "v1.12.6",
            "10.5.0.10",
            &format!("--with-cluster-discovery=false {patch}"),
        );
        vms.iter().for_each(|vm| vm.install("-f controlplane.yaml"));
        let [first, second, third] = &vms;
        eventually(&first.talosctl("bootstrap"), "");
        eventually(&first.talosctl(MEMBERS), "n2 n3 n4");
        sh(&first.talosctl("kubeconfig"));
        vms.iter().for_each(|vm| vm.readiness_is("True"));
        sh("talosctl -e 10.5.0.3 -n 10.5.0.2,10.5.0.4 etcd status | grep -c ^10.5.0 | grep -x 2");
        let holders = "jq -s 'map(select(.vip)) | length' /run/lab/nodes/*.json";
        eventually(holders, "1");

        let holder = "jq -r 'select(.vip).hostname' /run/lab/nodes/*.json";
        let stopped = sh(holder);
        sh(&format!("virsh shutdown {stopped}"));
        eventually(&format!("virsh domstate {stopped}"), "shut off");
        eventually(holders, "1");
        assert_ne!(sh(holder), stopped);
        sh(&format!("virsh start {stopped}"));
        vms.iter()
            .for_each(|vm| vm.reports(r#".stage == "running""#));

        sh("virsh destroy n2");
        first.reports(r#".stage == "off""#);
        eventually(holders, "1");
        second.readiness_is("True");
        let upgrade =
            second.talosctl("upgrade --wait=false --image ghcr.io/siderolabs/installer:v1.13.9");
        refused(&upgrade, "all members must be healthy");
        let id = sh(&second.talosctl("etcd members | awk '$3 == \"n2\" { print $2 }'"));
        eventually(&second.talosctl(&format!("etcd remove-member {id}")), "");
        refused(
            &second.talosctl(&format!("etcd remove-member {id}")),
            "NotFound",
        );
        refused(&upgrade, "insufficient to maintain quorum");
        sh("virsh start n2");
        eventually(
            &first.talosctl("service | grep -c 'etcd.*restart forever'"),
            "1",
        );

        sh(&third.talosctl("etcd forfeit-leadership"));
        sh(&third.talosctl("etcd leave"));
        assert_eq!(
            sh(&third.talosctl("service | awk '$2 == \"etcd\" { print $3 }'")),
            "Finished"
        );
        assert!(attempt(&third.talosctl("list /var/lib/etcd")).is_err());
        eventually(&second.talosctl(MEMBERS), "n3");

        // Nothing stops a control plane without data from founding a second cluster.
        sh(&third.talosctl("bootstrap"));
        eventually(&third.talosctl(MEMBERS), "n4");
        assert_eq!(sh(&second.talosctl(MEMBERS)), "n3");
        assert_eq!(third.report()["bootstraps"], 1);
    });
}

#[test]
fn slow_a_node_needs_its_lease_its_token_and_its_extensions() {
    in_lab(|| {
        let leaseless = Vm::start(6, "TALOS_V1_13_9");
        let (cp, worker) = (Vm::start(2, "TALOS_V1_13_9"), Vm::start(3, "TALOS_V1_13_9"));
        generate_configs("v1.13.9", "10.5.0.2", "");
        let schematic = r#"{"customization": {"systemExtensions": {"officialExtensions": ["siderolabs/tailscale"]}}}"#;
        let id = sh(&format!(
            "curl -sf -d '{schematic}' $MILNER_FACTORY_URL/schematics | jq -r .id"
        ));
        sh(&format!("sed -i -E 's/0{{64}}/{id}/' controlplane.yaml"));
        cp.install("-f controlplane.yaml");
        worker.install(r#"-f worker.yaml -p '{"machine": {"token": "abcdef.0123456789abcdef"}}'"#);
        eventually(&cp.talosctl("bootstrap"), "");
        sh(&cp.talosctl("kubeconfig"));

        // The kubelet has a token of its own, so the worker joins while its Talos API stays shut.
        worker.readiness_is("True");
        refused(&worker.talosctl("version"), "connection refused");
        cp.readiness_is("True");
        assert_eq!(cp.report()["stage"], "booting");
        assert_eq!(
            sh(&cp.talosctl("service | awk '$2 == \"ext-tailscale\" { print $3 }'")),
            "Waiting"
        );
        assert!(leaseless.report()["ip"].is_null());
    });
}
