//! The machine's stage, and the conditions that it has yet to meet.

use milner_wire::cosi::{MachineStage, MachineStatusSpec, MachineStatusStatus, UnmetCondition};

use crate::faults::Fault;
use crate::node::{Node, State};
use crate::report::Stage;

/// A service that is not running counts only if it is one of Talos's own, so a waiting extension does not.
fn ailing_services(state: &State) -> Vec<String> {
    let sick = state
        .services
        .iter()
        .filter(|(id, service)| state.is_running(id) && service.healthy == Some(false));
    let required = &["apid", "machined", "kubelet", "etcd", "trustd"]
        [..if state.is_control_plane() { 5 } else { 3 }];
    let absent = required.iter().filter(|id| !state.is_running(id));
    sick.map(|(id, _)| format!("{id} not healthy"))
        .chain(absent.map(|id| format!("{id} not running")))
        .collect()
}

pub fn machine_status(node: &Node) -> MachineStatusSpec {
    let in_sync = node.time_is_in_sync();
    let state = node.state();
    let stage = match state.stage {
        Stage::Off | Stage::Stuck => MachineStage::Unknown,
        Stage::Maintenance => MachineStage::Maintenance,
        Stage::Installing => MachineStage::Installing,
        Stage::Booting => MachineStage::Booting,
        Stage::Running => MachineStage::Running,
        Stage::Rebooting => MachineStage::Rebooting,
        Stage::ShuttingDown => MachineStage::ShuttingDown,
        Stage::Resetting => MachineStage::Resetting,
        Stage::Upgrading => MachineStage::Upgrading,
    };
    let (ailing, name) = (
        ailing_services(&state),
        node.host(&state).map(|host| host.name).unwrap_or_default(),
    );
    let unready = if state.registration.is_some() {
        "is not ready"
    } else {
        "status is not available yet"
    };
    let pods = [
        ("apiserver", state.apiserver_ready),
        ("scheduler", !node.has_fault(Fault::StallScheduler)),
    ];
    let unready_pods: Vec<String> = (pods.into_iter())
        .filter(|(_, is_ready)| !is_ready && state.is_running("etcd"))
        .map(|(pod, _)| format!("kube-system/kube-{pod}-{name} not ready"))
        .collect();
    let conditions = [
        (in_sync, "time", "time is not synced".to_owned()),
        (ailing.is_empty(), "services", ailing.join(", ")),
        (
            unready_pods.is_empty(),
            "staticPods",
            unready_pods.join(", "),
        ),
        (
            state.node_is_ready(),
            "nodeReady",
            format!("node {name:?} {unready}"),
        ),
    ];
    let applies = matches!(stage, MachineStage::Booting | MachineStage::Running);
    let unmet_conditions: Vec<_> = (conditions.into_iter())
        .filter(|(met, ..)| applies && !met)
        .map(|(_, name, reason)| UnmetCondition {
            name: name.to_owned(),
            reason,
        })
        .collect();
    let status = MachineStatusStatus {
        ready: unmet_conditions.is_empty(),
        unmet_conditions,
    };
    MachineStatusSpec {
        stage: stage.into(),
        status: Some(status),
    }
}
