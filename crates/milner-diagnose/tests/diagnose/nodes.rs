//! A control plane and a worker, each well but for one thing.

use milner_diagnose::talos;
use milner_model::cluster::{Cluster, Etcd, Facts, KubeNode, Kubernetes, Member, Stage, Talos};
use milner_model::readiness::{ailment, obstacle, reached};
use milner_model::{Code, Node, Readiness, Role};

const NO_CNI: &str = "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady \
    message:Network plugin returns error: cni plugin not initialized";
const NO_LOOKUP: &str = "[talos] failed looking up \"time.cloudflare.com\", ignored\n";
const NO_NTP: &str =
    "[talos] time query error with server \"162.159.200.1\" {\"error\": \"i/o timeout\"}\n";
const NO_PULL: &str =
    "[talos] retrying error: failed to pull image \"registry.k8s.io/etcd:v3.6.8\": i/o timeout\n";
const ETCD_WAITS: &str =
    "[talos] etcd is waiting to join the cluster, if this node is the first node\n";
const BACK_OFF: &str =
    "kubelet: {\"err\":\"with ImagePullBackOff\",\"pod\":\"kube-system/kube-apiserver-cp-1\"}\n";

struct Scene {
    cp: Facts,
    node: KubeNode,
    workers_node: KubeNode,
}

impl Scene {
    fn waits(&mut self, service: &str, message: &str) {
        self.cp.stage = Stage::Booting;
        self.cp.waiting.insert(service.into(), message.into());
    }

    fn without_etcd(&mut self, message: &str) {
        self.waits("etcd", message);
        self.cp.etcd = Some(Etcd::default());
    }

    fn without_cni(&mut self) {
        (self.node.trouble, self.workers_node.trouble) = (Some(NO_CNI.into()), Some(NO_CNI.into()));
        self.cp.lacks_cni = true;
    }
}

type Change = fn(&mut Scene);

fn scene(change: Change) -> (Cluster, Node, Node) {
    let nodes = crate::doc().spec.nodes.clone();
    let (cp, worker) = (
        nodes[0].clone(),
        nodes
            .into_iter()
            .find(|node| node.role == Role::Worker)
            .unwrap(),
    );
    let facts = Facts {
        stage: Stage::Running,
        boot_id: Some("boot".into()),
        ..Facts::default()
    };
    let members = Some(vec![Member {
        id: 1,
        name: cp.name.clone(),
        ip: Some(cp.ip),
        learner: false,
    }]);
    let etcd = Some(Etcd {
        has_data: Some(true),
        members,
        ..Etcd::default()
    });
    let node = KubeNode {
        boot_id: facts.boot_id.clone(),
        ..KubeNode::default()
    };
    let mut scene = Scene {
        cp: Facts {
            etcd,
            ..facts.clone()
        },
        workers_node: node.clone(),
        node,
    };
    change(&mut scene);
    let kube_nodes = [
        (cp.name.clone(), scene.node),
        (worker.name.clone(), scene.workers_node),
    ];
    let cluster = Cluster {
        has_secrets: true,
        nodes: [
            (cp.name.clone(), Talos::Ours(scene.cp)),
            (worker.name.clone(), Talos::Ours(facts)),
        ]
        .into(),
        kubernetes: Ok(Kubernetes {
            nodes: kube_nodes.into(),
            ..Kubernetes::default()
        }),
        settings: None,
    };
    (cluster, cp, worker)
}

#[test]
fn a_learner_that_is_not_promoted_is_told_how_to_join_anew() {
    let (mut cluster, first, _) = scene(|_| {});
    let second = crate::doc().spec.nodes[1].clone();
    let Some(Talos::Ours(facts)) = cluster.nodes.get_mut(&first.name) else {
        unreachable!()
    };
    let joining = Facts {
        etcd: Some(Etcd::default()),
        ..facts.clone()
    };
    let members = facts.etcd.as_mut().unwrap().members.as_mut().unwrap();
    members.push(Member {
        id: 2,
        name: second.name.clone(),
        ip: Some(second.ip),
        learner: true,
    });
    cluster
        .nodes
        .insert(second.name.clone(), Talos::Ours(joining));
    let finding = talos::stall(&cluster, &second, "").unwrap();
    let fix = format!("`just rebuild {}`", second.name);
    assert!(
        finding.message.contains("learner") && finding.fix.contains(&fix),
        "{finding:?}"
    );
}

#[test]
fn the_stage_reached_is_the_highest_with_none_missing_below_it() {
    let cases: [(Change, _); 7] = [
        (|scene| scene.cp.stage = Stage::Rebooting, None),
        (
            |scene| scene.cp.stage = Stage::Installing,
            Some(Readiness::Installing),
        ),
        (
            |scene| scene.without_etcd("Running pre state"),
            Some(Readiness::Configured),
        ),
        (
            |scene| scene.cp.api_trouble = Some("refused".into()),
            Some(Readiness::Etcd),
        ),
        (Scene::without_cni, Some(Readiness::ApiServer)),
        (
            |scene| scene.node.boot_id = Some("an earlier one".into()),
            Some(Readiness::ApiServer),
        ),
        (|_| {}, Some(Readiness::NodeReady)),
    ];
    for (change, readiness) in cases {
        let (cluster, cp, _) = scene(change);
        assert_eq!(reached(&cluster, &cp), readiness);
    }
}

#[test]
fn a_stall_is_what_the_node_waits_for_now_whatever_else_its_log_holds() {
    let cases: [(Change, &[&str], Code, &str); 9] = [
        (
            |scene| scene.without_etcd("Waiting for time sync"),
            &[NO_LOOKUP, NO_NTP],
            Code::NoTimeSync,
            NO_NTP,
        ),
        (
            |scene| scene.without_etcd("Waiting for time sync"),
            &[NO_NTP, NO_LOOKUP],
            Code::NoDns,
            NO_LOOKUP,
        ),
        (
            |scene| scene.without_etcd("Running pre state"),
            &[NO_LOOKUP, NO_PULL],
            Code::ImagePull,
            NO_PULL,
        ),
        (
            |scene| scene.without_etcd("Running pre state"),
            &[NO_LOOKUP, NO_PULL, ETCD_WAITS],
            Code::NoQuorum,
            ETCD_WAITS,
        ),
        (
            |scene| scene.without_etcd("Health check failed"),
            &[NO_PULL, "etcd: no leader\n"],
            Code::NoQuorum,
            "etcd: no leader",
        ),
        (
            |scene| scene.cp.api_trouble = Some("refused".into()),
            &[NO_NTP, BACK_OFF],
            Code::ImagePull,
            BACK_OFF,
        ),
        (
            |scene| scene.node.trouble = Some(NO_CNI.into()),
            &[NO_PULL, "kubelet: ", NO_CNI],
            Code::NoCni,
            "cni plugin",
        ),
        (
            |scene| scene.waits("ext-ups", "Waiting for file \"/dev/ups\" to exist"),
            &[
                "[talos] service[ext-ups](Waiting): Waiting for file\n",
                NO_NTP,
            ],
            Code::ExtensionWaiting,
            "service[ext-ups]",
        ),
        (
            |scene| scene.cp.stage = Stage::Installing,
            &[NO_NTP, "[talos] token abcdef.0123456789abcdef"],
            Code::NotReady,
            "<hidden>",
        ),
    ];
    for (change, log, code, quoted) in cases {
        let (cluster, cp, _) = scene(change);
        let stall = talos::stall(&cluster, &cp, &log.concat()).unwrap();
        assert!(
            stall.code == code && stall.evidence.last().unwrap().contains(quoted.trim()),
            "{code}: {stall:?}"
        );
    }
    let (cluster, cp, _) = scene(|_| {});
    assert_eq!(
        talos::stall(&cluster, &cp, &[NO_LOOKUP, NO_NTP, NO_PULL].concat()),
        None
    );
}

#[test]
fn up_does_not_wait_for_what_the_config_leaves_out_but_such_a_node_is_not_healthy() {
    const UNCONFIGURED: &str = "Waiting for service \"cri\" to be \"up\", extension service config";
    let cases: [(Change, bool); 7] = [
        (Scene::without_cni, true),
        (
            |scene| {
                scene.without_cni();
                scene.cp.has_manifests = true;
            },
            false,
        ),
        (
            |scene| {
                scene.without_cni();
                scene.cp.lacks_cni = false;
            },
            false,
        ),
        (
            |scene| {
                scene.without_cni();
                scene.workers_node.trouble = None;
            },
            false,
        ),
        (
            |scene| {
                scene.without_cni();
                scene.node.trouble = Some(format!("[PLEG is not healthy, {NO_CNI}]"));
            },
            false,
        ),
        (|scene| scene.waits("ext-acme", UNCONFIGURED), true),
        (
            |scene| {
                scene.waits("ext-acme", UNCONFIGURED);
                scene.waits("trustd", "Starting");
            },
            false,
        ),
    ];
    for (index, (change, is_done)) in cases.into_iter().enumerate() {
        let (cluster, cp, _) = scene(change);
        assert!(
            obstacle(&cluster, &cp).is_none() == is_done && ailment(&cluster, &cp).is_some(),
            "case {index}"
        );
    }
    let (cluster, _, worker) = scene(Scene::without_cni);
    assert!(
        obstacle(&cluster, &worker).is_none()
            && talos::caveats(&cluster, &worker)[0].code == Code::NoCni
    );
}

#[test]
fn a_node_in_maintenance_and_one_that_etcd_has_dropped_end_the_wait() {
    let (mut cluster, cp, mut other) = scene(|_| {});
    assert_eq!(talos::fault(&cluster, &cp), None);
    other.role = Role::ControlPlane;
    let evicted = Facts {
        etcd: Some(Etcd {
            has_data: Some(true),
            ..Etcd::default()
        }),
        ..Facts::default()
    };
    for (talos, code) in [
        (Talos::Maintenance(None), Code::InstallFailed),
        (Talos::Ours(evicted), Code::NotAMember),
    ] {
        cluster.nodes.insert(other.name.clone(), talos);
        let fault = talos::fault(&cluster, &other).unwrap();
        assert!(
            fault.code == code && fault.fix.contains("`just up`"),
            "{fault:?}"
        );
    }
}

#[test]
fn a_control_plane_that_has_not_joined_etcd_does_not_wait_for_the_cni_yet() {
    let (mut cluster, _, other) = scene(Scene::without_cni);
    let facts = Facts {
        etcd: Some(Etcd::default()),
        ..cluster.facts(&other.name).unwrap().clone()
    };
    cluster.nodes.insert(other.name.clone(), Talos::Ours(facts));
    let stall = talos::stall(
        &cluster,
        &Node {
            role: Role::ControlPlane,
            ..other
        },
        ETCD_WAITS,
    )
    .unwrap();
    assert!(
        stall.code == Code::NotReady && stall.evidence == [ETCD_WAITS.trim()],
        "{stall:?}"
    );
}

#[test]
fn only_an_error_line_makes_a_slow_boot_alarming() {
    let cases: [(Change, &[&str], bool); 5] = [
        (
            |scene| scene.waits("kubelet", "Running pre state"),
            &[NO_LOOKUP],
            false,
        ),
        (
            |scene| scene.without_etcd("Running pre state"),
            &[NO_LOOKUP, ETCD_WAITS],
            false,
        ),
        (|scene| scene.node.trouble = Some(NO_CNI.into()), &[], false),
        (
            |scene| scene.waits("kubelet", "Running pre state"),
            &[NO_PULL],
            true,
        ),
        (
            |scene| scene.without_etcd("Waiting for time sync"),
            &[NO_NTP],
            true,
        ),
    ];
    for (change, log, is_alarming) in cases {
        let (cluster, cp, _) = scene(change);
        let stall = talos::stall(&cluster, &cp, &log.concat()).unwrap();
        assert_eq!(talos::is_alarming(&stall), is_alarming, "{stall:?}");
    }
}
