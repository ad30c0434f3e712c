//! What the scenarios that change a running cluster have in common.

use milner_scenarios::{Lab, Output, Running, Value, eventually};

pub const CP1: &str = "milner-cp-1";
pub const CP2: &str = "milner-cp-2";
pub const CP3: &str = "milner-cp-3";
pub const W1: &str = "milner-worker-1";
pub const W2: &str = "milner-worker-2";
pub const W3: &str = "milner-worker-3";

/// `just up`, with consent to restarts.
pub const RESTART: &str = "MILNER_YES=1 up";
/// `just up`, with consent to everything.
pub const DESTROY: &str = "MILNER_YES=1 MILNER_ALLOW=destroy up";

/// Brings a cluster up and puts the keepsake in it.
#[track_caller]
pub fn start(lab: &Lab, config: &str) {
    lab.config(config);
    lab.just("up").ok();
    lab.create_keepsake();
}

/// Runs a recipe, which must leave the cluster [`settled`].
#[track_caller]
pub fn converge(lab: &Lab, recipe: &str, nodes: &[&str]) -> Output {
    let run = lab.just(recipe).ok();
    settled(lab, nodes);
    run
}

/// Exactly these nodes exist and take pods, the keepsake is there, and the plan is empty.
#[track_caller]
pub fn settled(lab: &Lab, nodes: &[&str]) {
    assert_eq!(lab.domains(), nodes);
    lab.assert_ready(nodes);
    lab.assert_keepsake();
    lab.just("plan --check").ok();
}

/// Runs a recipe that must end with `exit` and leave the host and the nodes' configs as they were.
#[track_caller]
pub fn refused(lab: &Lab, recipe: &str, exit: i32) -> Output {
    let applies = || {
        Vec::from_iter(
            lab.domains()
                .iter()
                .map(|node| lab.node(node)["applies"].clone()),
        )
    };
    let before = (lab.snapshot(), applies());
    let run = lab.just(recipe).exits(exit);
    lab.assert_unchanged(&before.0);
    assert_eq!(applies(), before.1);
    run
}

/// What changes whenever a node reboots or gets a new VM.
pub fn boots(lab: &Lab, nodes: &[&str]) -> Vec<(String, Value)> {
    nodes
        .iter()
        .map(|node| (lab.domain_id(node), lab.node(node)["boot_id"].clone()))
        .collect()
}

/// The plan's changes.
#[track_caller]
pub fn changes(lab: &Lab) -> Vec<Value> {
    lab.sh("milner-state plan")
        .ok()
        .at("/changes")
        .as_array()
        .unwrap()
        .clone()
}

/// The names of what the plan changes with this impact, sorted, each once.
#[track_caller]
pub fn with_impact(lab: &Lab, impact: &str) -> Vec<String> {
    let filter = format!(r#".changes[] | select(.impact == "{impact}") | .name"#);
    lab.sh(&format!("milner-state plan | jq -r '{filter}' | sort -u"))
        .ok()
        .lines()
}

/// Cuts a node's power, and waits until the stand-in has noticed.
pub fn power_off(lab: &Lab, node: &str) {
    lab.virsh(&format!("destroy {node}"));
    eventually(&format!("{node} is off"), || {
        lab.node(node)["stage"] == "off"
    });
}

/// Waits until the API answers, which takes a moment after a control plane has died.
pub fn until_kubernetes_answers(lab: &Lab) {
    eventually("Kubernetes answers", || {
        lab.kubectl("get configmap keepsake --request-timeout=3s")
            .succeeded()
    });
}

/// No domain, NVRAM, disk or reservation is left of the node.
#[track_caller]
pub fn assert_gone(lab: &Lab, node: &str) {
    let left = Vec::from_iter(
        lab.snapshot()
            .0
            .into_iter()
            .filter(|line| line.contains(node)),
    );
    assert!(left.is_empty(), "{left:#?}");
    for flag in ["", "--inactive"] {
        lab.virsh(&format!("net-dumpxml control-plane-net {flag}"))
            .never_says(node);
    }
}

/// Pods' tokens are issued by this endpoint.
#[track_caller]
pub fn assert_issuer(lab: &Lab, endpoint: &str) {
    assert_eq!(
        lab.kubectl("get --raw /.well-known/openid-configuration")
            .ok()
            .text_at("/issuer"),
        endpoint
    );
}

/// Runs `just up`, which must drain and cleanly restart `nodes` one at a time, each healthy before the next.
///
/// A disruption budget holds each drain. While it does, `held` is called with the node.
pub fn roll(lab: &Lab, nodes: &[&str], mut held: impl FnMut(&str)) {
    lab.run_pods(nodes);
    nodes.iter().for_each(|node| lab.forbid_eviction(node));
    let mut waiting = nodes.to_vec();
    let first_boots = Vec::from_iter(nodes.iter().map(|node| lab.node(node)["boot_id"].clone()));
    let restarted = |node: &str| !first_boots.contains(&lab.node(node)["boot_id"]);

    let mut up = lab.spawn_just(RESTART);
    while !waiting.is_empty() {
        let blocked = |line: &str| {
            waiting
                .iter()
                .position(|node| line.contains(&format!("on-{node}")))
        };
        let node = waiting.remove(until_line(&mut up, "a pod that holds a drain", blocked));
        assert_eq!(lab.cordoned(), [node]);
        lab.kubectl("get nodes").ok().never_says("NotReady");
        for other in nodes {
            assert_eq!(lab.node(other)["stage"], "running", "{other}");
            assert_eq!(
                restarted(other),
                *other != node && !waiting.contains(other),
                "{other}"
            );
        }
        held(node);

        // Without the time, the node comes back but stays unhealthy.
        lab.faults(node, &["no-time-sync"]);
        lab.allow_eviction(node);
        until_line(&mut up, "the wait for the time", |line| {
            (line.contains(node) && line.contains("waits for time sync")).then_some(())
        });
        assert!(restarted(node));
        assert!(
            !waiting
                .iter()
                .any(|other| restarted(other) || lab.node(other)["stage"] != "running")
        );
        lab.faults(node, &[]);
    }
    up.wait().ok();
    for node in nodes {
        assert_eq!(lab.node(node)["last_stop_clean"], true, "{node}");
    }
    assert_eq!(lab.nodes_with_pods(), [""; 0]);
}

/// Waits until `find` makes something of a line on stderr, and fails if the run ends first.
#[track_caller]
fn until_line<T>(run: &mut Running, what: &str, find: impl Fn(&str) -> Option<T>) -> T {
    let mut found = None;
    eventually(&format!("the run names {what}"), || {
        let (done, said) = (run.is_done(), run.stderr());
        found = said.lines().find_map(&find);
        assert!(
            found.is_some() || !done,
            "the run ended without naming {what}\n{said}"
        );
        found.is_some()
    });
    found.unwrap()
}

/// Freezes a node whose VM goes on running.
pub fn hang(lab: &Lab, node: &str) {
    let connect = format!(
        "timeout 1 bash -c ': </dev/tcp/{}/50000'",
        lab.node(node)["ip"].as_str().unwrap()
    );
    lab.faults(node, &["hang"]);
    eventually(&format!("{node} is silent"), || {
        !lab.sh(&connect).succeeded()
    });
}

/// What changes whenever the network restarts: its bridge's index.
pub fn network_run(lab: &Lab) -> String {
    lab.sh("cat /sys/class/net/cp-bridge/ifindex").ok().text()
}
