//! A few calls on the connections that a look has left open, which tell whether another look is worth its cost.

use std::net::Ipv4Addr;
use std::time::Duration;

use futures::future::{OptionFuture, join_all};
use milner_client::Live;
use milner_client::kubernetes::{Api, NodeSummary};
use milner_client::talos::{Client, PORT, Service, Status};
use milner_core::{Document, Endpoint, VmState};
use milner_machine::Secrets;
use milner_plan::cluster::Talos;
use tokio::net::TcpStream;
use tokio::time::timeout;

const CALL_LIMIT: Duration = Duration::from_secs(1);
/// A node on a bridge of this host that is there answers well within this.
const DIAL_LIMIT: Duration = Duration::from_millis(50);

#[derive(PartialEq)]
pub struct Pulse {
    talos: Vec<Option<(Status, Vec<Service>)>>,
    open_ports: Vec<bool>,
    ready_servers: Vec<bool>,
    nodes: Option<Vec<NodeSummary>>,
}

pub struct Wrist {
    clients: Vec<Client>,
    silent: Vec<Ipv4Addr>,
    /// The API servers that are awaited.
    servers: Vec<Api>,
    api: Option<Api>,
}

impl Wrist {
    pub fn new(doc: &Document, live: &Live, secrets: &Secrets) -> Self {
        let may_run = |vm: &milner_core::Vm| vm.state == Some(VmState::Running) && vm.address.is_none();
        let nodes = || doc.nodes.iter().filter(|node| node.vm.as_ref().is_none_or(may_run));
        let silent = nodes().filter(|node| matches!(live.cluster.nodes.get(&node.name), Some(Talos::Silent(_))));
        let starting = nodes().filter(|node| live.cluster.facts(&node.name).is_some_and(|it| it.api_trouble.is_some()));
        let servers = starting.filter_map(|node| Api::new(&Endpoint::at(node.ip).to_string(), secrets).ok());
        Self {
            clients: doc
                .nodes
                .iter()
                .filter_map(|node| Some(live.client(&node.name)?.clone().with_timeout(CALL_LIMIT)))
                .collect(),
            silent: silent.map(|node| node.ip).collect(),
            servers: servers.map(|api| api.with_timeout(CALL_LIMIT)).collect(),
            api: live.api.clone().map(|api| api.with_timeout(CALL_LIMIT)),
        }
    }

    pub async fn feel(&self) -> Pulse {
        let talos = self.clients.iter().map(async |client| tokio::try_join!(client.status(), client.services()).ok());
        let is_open =
            async |ip: &Ipv4Addr| matches!(timeout(DIAL_LIMIT, TcpStream::connect((*ip, PORT))).await, Ok(Ok(_)));
        let (talos, open_ports, ready_servers, nodes) = tokio::join!(
            join_all(talos),
            join_all(self.silent.iter().map(is_open)),
            join_all(self.servers.iter().map(async |api| api.ready().await.is_ok())),
            OptionFuture::from(self.api.as_ref().map(Api::nodes)),
        );
        Pulse { talos, open_ports, ready_servers, nodes: nodes.and_then(Result::ok) }
    }
}
