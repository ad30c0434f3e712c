//! Upgrades of Talos and Kubernetes, and rolling reboots.

use milner_scenarios::{Lab, Output, Running, Value, big_lab, eventually, lab};

use super::changing::*;

fn facts<const N: usize>(lab: &Lab, nodes: [&str; N], key: &str) -> [Value; N] {
    nodes.map(|node| lab.node(node)[key].clone())
}

fn backups(lab: &Lab) -> usize {
    lab.just("backups")
        .ok()
        .at("/backups")
        .as_array()
        .unwrap()
        .len()
}

fn isos(lab: &Lab) -> Vec<String> {
    lab.files_under("/var/lib/libvirt/images")
        .into_iter()
        .filter(|file| file.ends_with(".iso"))
        .collect()
}

/// The versions of the kubelets and of Kubernetes' own pods, sorted, each once.
pub fn kubernetes_versions(lab: &Lab) -> Vec<String> {
    let versions = r#".items[] | .status.nodeInfo.kubeletVersion // (.spec.containers[].image | capture("/kube-.*:(?<v>.*)").v)"#;
    lab.kubectl(&format!(
        "get nodes,pods -n kube-system -o json | jq -r '{versions}' | sort -u"
    ))
    .ok()
    .lines()
}

/// Each text is on stderr, after the one before it.
#[track_caller]
fn assert_in_order(run: &Output, texts: &[&str]) {
    texts.iter().fold(run.stderr.as_str(), |rest, text| {
        match rest.split_once(text) {
            Some((_, rest)) => rest,
            None => panic!("expected {text:?} in its turn\n{run}"),
        }
    });
}

#[test]
fn slow_an_upgrade_by_the_legacy_call_halts_at_a_failure_and_resumes_after_a_kill() {
    lab(|lab| {
        start(
            lab,
            "[cluster]\ntalos_version = 'v1.12.11'\n[workers]\ncount = 0",
        );
        // milner's default is newer, and neither upgrades the cluster nor reaches a new node.
        lab.config("");
        lab.just("up").ok();
        assert_eq!(facts(lab, [CP1, W1], "version"), ["v1.12.11"; 2]);
        let (kubernetes, worker) = (kubernetes_versions(lab), boots(lab, &[W1]));

        lab.config("[cluster]\ntalos_version = 'v1.14.0-rc.1'");
        lab.just("up")
            .exits(2)
            .says("cannot go straight to v1.14.0-rc.1")
            .says("a v1.13 release");
        lab.config("[cluster]\ntalos_version = 'v1.12.11'\nkubernetes_version = 'v1.36.3'");
        lab.just("up").exits(2).says("upgrade Talos first");
        lab.config("[cluster]\ntalos_version = 'v1.13.9'");
        refused(lab, "up", 3).says("talos: v1.12.11 -> v1.13.9");
        lab.sh("milner-state spec | milner-talos upgrade")
            .error(3, "needs-consent");
        assert_eq!(backups(lab), 0);

        lab.faults(CP1, &["slow-etcd"]);
        lab.just(&format!("MILNER_TIMEOUT=5s {RESTART}"))
            .exits(1)
            .says("every member of etcd")
            .never_says("Factory");
        let mut up = lab.spawn_just(RESTART);
        up.until_it_says("waiting for milner-cp-1: error validating etcd");
        lab.faults(CP1, &["fail-upgrade"]);
        up.wait()
            .exits(1)
            .says("milner-cp-1 came back with its old system")
            .says("`just up` tries again");
        assert_eq!((boots(lab, &[W1]), backups(lab)), (worker.clone(), 2));
        assert_eq!(lab.cordoned(), [""; 0]);

        lab.faults(CP1, &["slow-install"]);
        let mut up = lab.spawn_just(RESTART);
        lab.until_stage(CP1, "upgrading", &mut up);
        up.kill();
        lab.just("plan")
            .ok()
            .says("waits for milner-cp-1")
            .never_says("restart domain");
        assert_eq!(boots(lab, &[W1]), worker);
        lab.faults(CP1, &[]);
        converge(lab, RESTART, &[CP1, W1]);
        assert_eq!(facts(lab, [CP1, W1], "version"), ["v1.13.9"; 2]);
        assert_eq!(facts(lab, [CP1, W1], "upgrade_api"), ["legacy"; 2]);
        assert_eq!(facts(lab, [CP1, W1], "upgrades"), [1; 2]);
        assert_eq!(kubernetes_versions(lab), kubernetes);
        let contracts =
            lab.kubectl("get nodes -o jsonpath={.items[*].metadata.annotations.milner/contract}");
        assert_eq!(contracts.ok().text(), "v1.12 v1.12");
        assert!(
            matches!(&isos(lab)[..], [iso] if iso.contains("v1.13.9")),
            "{:?}",
            isos(lab)
        );

        lab.config("[cluster]\ntalos_version = 'v1.12.11'");
        lab.just("plan")
            .ok()
            .says("never downgrades")
            .never_says("upgrade node");
    });
}

#[test]
fn long_new_extensions_are_an_upgrade_which_halts_at_each_kind_of_failure() {
    lab(|lab| {
        let config = "[cluster]\ntalos_version = 'v1.14.0-rc.1'\n";
        start(lab, config);
        let (running, plain) = (boots(lab, &[CP1, W1]), lab.node(CP1)["schematic"].clone());
        lab.config(&format!("{config}[image]\nextensions = ['nfsd']"));

        lab.faults(CP1, &["stall-pull"]);
        let mut up = lab.spawn_just(RESTART);
        up.until_it_says("waiting for milner-cp-1: cannot pull");
        lab.faults(CP1, &["fail-upgrade"]);
        up.wait()
            .exits(1)
            .says("milner-cp-1 was not upgraded")
            .says("the installer exited with 1");
        assert_eq!((boots(lab, &[CP1, W1]), lab.cordoned()), (running, vec![]));

        lab.faults(CP1, &[]);
        lab.faults(W1, &["upgrade-rolls-back"]);
        lab.just(RESTART).exits(1).says("milner-worker-1");
        let (extended, control_plane) = (lab.node(CP1)["schematic"].clone(), boots(lab, &[CP1]));
        assert_ne!(extended, plain);
        eventually("the worker is back", || lab.node(W1)["stage"] == "running");
        assert_eq!(lab.node(W1)["schematic"], plain);

        // As a run leaves it that is killed between the install and the reboot. Here nothing was installed.
        lab.faults(W1, &[]);
        let upgrade = "milner-state spec --node worker-1 | milner-talos upgrade --yes";
        let image = lab.node(CP1)["installer_image"]
            .as_str()
            .unwrap()
            .to_owned();
        let mark = || format!("{} {image}", lab.node(W1)["boot_id"].as_str().unwrap());
        lab.kubectl(&format!(
            "annotate --overwrite node {W1} 'milner/installed={}'",
            mark()
        ))
        .ok();
        lab.sh(upgrade)
            .error(1, "upgrade-failed")
            .says("rebooting")
            .never_says("installing");

        lab.faults(W1, &["upgrade-hangs"]);
        let marked = mark();
        lab.sh(&format!("{upgrade} --timeout 5s"))
            .error(1, "upgrade-failed")
            .says("did not come back");
        lab.kubectl(&format!(
            "get node {W1} -o jsonpath={{.metadata.annotations}}"
        ))
        .ok()
        .says(&marked);
        lab.sh("milner-state spec --node cp-1 | milner-talos upgrade --yes --timeout 1s")
            .error(1, "unhealthy")
            .says(W1);

        lab.faults(W1, &[]);
        converge(lab, RESTART, &[CP1, W1]);
        assert_eq!(
            facts(lab, [CP1, W1], "schematic"),
            [extended.clone(), extended]
        );
        assert_eq!(facts(lab, [CP1, W1], "upgrade_api"), ["lifecycle"; 2]);
        assert_eq!((boots(lab, &[CP1]), isos(lab).len()), (control_plane, 1));
    });
}

#[test]
fn slow_kubernetes_is_upgraded_in_order_and_resumes_and_a_reboot_rolls() {
    lab(|lab| {
        start(lab, "[cluster]\nkubernetes_version = 'v1.34.1'");
        let running = boots(lab, &[CP1, W1]);
        let applies = || facts(lab, [CP1, W1], "applies");
        let untouched = applies();
        for (version, exit, says) in [
            ("v1.36.3", 2, "a v1.35 release, then v1.36.3"),
            ("v1.33.5", 2, "cannot be downgraded"),
            (
                "v1.35.99",
                1,
                "cannot pull registry.k8s.io/kube-apiserver:v1.35.99",
            ),
        ] {
            // The worker has nothing to pull, so the control plane's failure is the one that is told.
            let pin = "[workers]\npatches = [{ machine.kubelet.image = 'ghcr.io/siderolabs/kubelet:v1.34.1' }]";
            lab.config(&format!(
                "[cluster]\nkubernetes_version = '{version}'\n{pin}"
            ));
            lab.just(RESTART).exits(exit).says(says);
        }
        lab.config("[cluster]\nkubernetes_version = 'v1.35.4'");
        lab.just("up")
            .exits(3)
            .says("kubernetes: v1.34.1 -> v1.35.4");
        assert_eq!(applies(), untouched);

        lab.faults(CP1, &["stall-components"]);
        let mut up = lab.spawn_just(RESTART);
        up.until_it_says("kube-apiserver does not run");
        up.kill();
        let half_done = applies();
        assert_eq!(half_done[1], untouched[1]);
        for config in ["", "[cluster]\nkubernetes_version = 'v1.35.4'"] {
            lab.config(config);
            lab.sh("milner-state spec | milner-talos apply").ok();
            assert_eq!(applies(), half_done, "an apply moved a component");
        }

        eventually("the replaced API server answers", || {
            lab.kubectl("get --raw /readyz").succeeded()
        });
        // The worker's pod has nowhere to go, so its budget cannot hold the drain.
        lab.run_pods(&[W1]);
        lab.forbid_eviction(W1);
        lab.faults(CP1, &[]);
        let run = converge(lab, RESTART, &[CP1, W1]).never_says("(kube-apiserver:");
        assert_eq!(lab.nodes_with_pods(), [""; 0]);
        let worker = "milner-worker-1 (kubelet:";
        let parts = [
            "(kube-controller-manager:",
            "(kube-scheduler:",
            "drain node milner-cp-1",
            "cp-1 (kubelet:",
            "uncordon node milner-cp-1",
            "drain node milner-worker-1",
            worker,
            "uncordon node milner-worker-1",
            "(kube-proxy:",
            "manifests)",
        ];
        assert_in_order(&run, &parts);
        assert_eq!(kubernetes_versions(lab), ["v1.35.4"]);
        assert_eq!((boots(lab, &[CP1, W1]), backups(lab)), (running.clone(), 3));

        // As a run leaves it that is killed just before the manifests.
        lab.kubectl("-n kube-system set image daemonset/kube-proxy kube-proxy=registry.k8s.io/kube-proxy:v1.34.1").ok();
        lab.kubectl(&format!(
            "annotate node {CP1} milner/upgrading-kubernetes=true"
        ))
        .ok();
        converge(lab, RESTART, &[CP1, W1]);
        assert_eq!(kubernetes_versions(lab), ["v1.35.4"]);

        lab.just("reboot worker-1").exits(3);
        lab.just("MILNER_YES=1 reboot worker-1").ok();
        let rebooted = boots(lab, &[CP1, W1]);
        assert!(
            rebooted[0] == running[0] && rebooted[1] != running[1],
            "{rebooted:?}"
        );
        let run = converge(lab, "MILNER_YES=1 reboot", &[CP1, W1]);
        assert_in_order(
            &run,
            &[
                "Steps: restart milner-cp-1",
                "milner-cp-1 is ready",
                "milner-worker-1 is ready",
            ],
        );
        assert!(
            boots(lab, &[CP1, W1])
                .iter()
                .all(|boot| !rebooted.contains(boot))
        );
        assert_eq!(facts(lab, [CP1, W1], "last_stop_clean"), [true; 2]);

        // The lab's API server can serve this one, and says that 1.36 removes it.
        let flags = "{ runtime-config = 'storagemigration.k8s.io/v1alpha1=true', feature-gates = 'StorageVersionMigrator=true' }";
        lab.config(&format!(
            "[cluster]\nkubernetes_version = 'v1.35.4'\n\
             [control_plane]\npatches = [{{ cluster.apiServer.extraArgs = {flags} }}]"
        ));
        lab.just(RESTART).ok();
        lab.edit("v1.35.4", "v1.36.3");
        lab.just("plan").ok();
        lab.kubectl("get storageversionmigrations").ok();
        let in_use = "are in use: storagemigration.k8s.io/v1alpha1 storageversionmigrations";
        refused(lab, RESTART, 1).says(in_use);
        lab.sh("milner-state spec | milner-talos upgrade-kubernetes --yes")
            .error(1, "kubernetes-version")
            .says(in_use);
    });
}

/// Creates numbered objects through the VIP, and prints the name of each that was acknowledged.
fn write_through_the_vip(lab: &Lab) -> Running {
    let extract =
        |key, file| format!("config view --raw -o jsonpath={{..{key}-data}} | base64 -d >{file}");
    for (key, file) in [
        ("certificate-authority", "ca"),
        ("client-certificate", "crt"),
        ("client-key", "key"),
    ] {
        lab.kubectl(&extract(key, file)).ok();
    }
    lab.spawn(
        r#"for ((n = 0; ; n++)); do
            curl -sf -o /dev/null -m 3 --cacert ca --cert crt --key key -H 'Content-Type: application/json' \
                -d '{"metadata": {"name": "write-'$n'"}}' https://10.5.0.10:6443/api/v1/namespaces/default/configmaps &&
                echo configmap/write-$n
            sleep 0.3
        done"#,
    )
}

#[test]
fn slow_three_and_two_nodes_go_through_two_talos_releases_and_one_kubernetes_losing_no_write() {
    big_lab(|lab| {
        const ALL: [&str; 5] = [CP1, CP2, CP3, W1, W2];
        let config = |talos, kubernetes| {
            let cluster = format!(
                "[cluster]\ntalos_version = '{talos}'\nkubernetes_version = '{kubernetes}'"
            );
            format!("{cluster}\n[control_plane]\ncount = 3\n[workers]\ncount = 2")
        };
        start(lab, &config("v1.12.11", "v1.35.4"));
        lab.run_pods(&[W1, W2]);
        let writer = write_through_the_vip(lab);

        for (talos, kubernetes, api) in [
            ("v1.13.9", "v1.35.4", "legacy"),
            ("v1.14.0-rc.1", "v1.36.3", "lifecycle"),
        ] {
            lab.config(&config(talos, kubernetes));
            let (mut up, mut turns, written) =
                (lab.spawn_just(RESTART), Vec::new(), writer.stdout().len());
            while !up.is_done() {
                // Two looks, because one could find a node just before it is back and the next just after it has left.
                let down = || {
                    Vec::from_iter(
                        ALL.into_iter()
                            .filter(|node| lab.node(node)["stage"] != "running"),
                    )
                };
                let first = down();
                assert!(
                    first.len() <= 1 || down().len() <= 1,
                    "{first:?} are down together\n{}",
                    up.stderr()
                );
                turns.extend(first);
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            let run = up.wait().ok();
            turns.dedup();
            assert_eq!(turns, ALL, "{run}");
            assert_in_order(
                &run,
                &[
                    "drain node milner-worker-1",
                    "uncordon node milner-worker-1",
                    "drain node milner-worker-2",
                ],
            );
            assert_eq!(facts(lab, ALL, "version"), [talos; 5]);
            assert_eq!(facts(lab, ALL, "upgrade_api"), [api; 5]);
            assert_eq!(kubernetes_versions(lab), [kubernetes]);
            assert!(writer.stdout().len() > written, "no write was acknowledged");
        }

        let acknowledged = writer.kill().lines();
        let stored = lab.kubectl("get configmaps -o name").ok().lines();
        assert_eq!(
            Vec::from_iter(acknowledged.iter().filter(|name| !stored.contains(name))),
            [""; 0]
        );
        settled(lab, &ALL);
        assert_eq!(lab.etcd_members("10.5.0.2"), [CP1, CP2, CP3]);
        assert_eq!(
            (lab.nodes_with_pods().len(), backups(lab), isos(lab).len()),
            (0, 3, 1)
        );
    });
}
