//! `cosi.resource.State`: the machine's config and status.

use milner_wire::cosi::*;
use prost::Message;
use tonic::{Request, Response, Status};

use super::{Api, Role};
use crate::node::{Node, Phase};
use crate::report::Stage;

pub const MACHINE_STATUS: (&str, &str) = ("runtime", "MachineStatuses.runtime.talos.dev");
const MACHINE_CONFIG: (&str, &str) = ("config", "MachineConfigs.config.talos.dev");

fn machine_status(node: &Node) -> MachineStatusSpec {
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
    };
    // An extension's service does not count here, though the boot sequence waits for it.
    let ailing = state.services.iter().filter(|(id, _)| !id.starts_with("ext-") && !state.is_healthy(id));
    let ailing: Vec<_> = ailing
        .map(|(id, service)| {
            format!("{id} not {}", if service.phase == Phase::Running { "healthy" } else { "running" })
        })
        .chain((!state.started).then(|| "kubelet not running".to_owned()))
        .collect();
    let conditions = [
        (in_sync, "time", "time is not in sync".to_owned()),
        (ailing.is_empty(), "services", ailing.join(", ")),
        (state.apiserver_ready || !state.is_control_plane(), "staticPods", "kube-apiserver not ready".to_owned()),
        (state.node_ready, "nodeReady", "node is not ready".to_owned()),
    ];
    let applies = matches!(stage, MachineStage::Booting | MachineStage::Running);
    let unmet_conditions: Vec<_> = (conditions.into_iter())
        .filter(|(met, ..)| applies && !met)
        .map(|(_, name, reason)| UnmetCondition { name: name.to_owned(), reason })
        .collect();
    let status = MachineStatusStatus { ready: unmet_conditions.is_empty(), unmet_conditions };
    MachineStatusSpec { stage: stage.into(), status: Some(status) }
}

#[tonic::async_trait]
impl state_server::State for Api {
    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let GetRequest { namespace, r#type, id } = request.into_inner();
        let needed = match (namespace.as_str(), r#type.as_str()) {
            MACHINE_STATUS => Role::Reader,
            MACHINE_CONFIG => Role::Admin,
            _ => return Err(Status::permission_denied(format!("resource type {type:?} is not supported"))),
        };
        if self.role < needed {
            return Err(Status::permission_denied("not authorized"));
        }
        let config = |text: &String| MachineConfigSpec { yaml_marshalled: text.clone().into_bytes() }.encode_to_vec();
        let proto_spec = match (namespace.as_str(), id.as_str()) {
            ("runtime", "machine") => Some(machine_status(self.node).encode_to_vec()),
            ("config", "v1alpha1") => self.node.config().map(|active| config(&active.text)),
            ("config", "persistent") => self.node.state().saved_config.as_ref().map(config),
            _ => None,
        };
        let proto_spec =
            proto_spec.ok_or_else(|| Status::not_found(format!("resource {type}({namespace}/{id}) doesn't exist")))?;
        let metadata =
            Metadata { namespace, r#type, id, version: "1".into(), owner: String::new(), phase: "running".into() };
        let resource = Resource { metadata: Some(metadata), spec: Some(Spec { proto_spec }) };
        Ok(Response::new(GetResponse { resource: Some(resource) }))
    }
}
