//! What the verbs that act on nodes share: the lock, the document and the connection to the nodes.

use std::cell::RefCell;
use std::time::Duration;

use futures::future::OptionFuture;
use milner_cli::relay::Relay;
use milner_cli::{Input, Output, board, lock};
use milner_model::cluster::Talos;
use milner_model::{
    Change, Code, Document, Done, Error, Node, Readiness, Result, Scope, readiness,
};
use milner_plan::{nodes, quorum, upgrades};
use milner_talos_api::{Live, Observer};
use milner_talos_config::{Renderer, Secrets};

use crate::stored_secrets;
use crate::waiter::Waiter;

pub struct Session {
    pub input: Input,
    pub doc: Document,
    pub observer: Observer,
    /// Nodes are worked on side by side, on one thread.
    done: RefCell<Vec<Done>>,
    /// Held by the one node whose kubelet or control plane is restarting.
    pub turn: futures::lock::Mutex<()>,
}

impl Session {
    /// Runs a verb that ends any relay.
    pub fn run(input: &Input, verb: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<Output> {
        let (doc, mut relay) = input.read_with_relay()?;
        Output::json(&Self::locked(input, doc, relay.as_mut(), verb)?)
    }

    /// Runs a verb after which the nodes are still on their way up, so that a watch goes on.
    pub fn run_and_relay(
        input: &Input,
        verb: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<Output> {
        let (doc, mut relay) = input.read_with_relay()?;
        let mut doc = Self::locked(input, doc, relay.as_mut(), verb)?;
        match relay {
            Some(relay) => {
                doc.run.reached = board::reached();
                relay.pass_on(&doc)
            }
            None => Output::json(&doc),
        }
    }

    fn locked(
        input: &Input,
        mut doc: Document,
        relay: Option<&mut Relay>,
        verb: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<Document> {
        let _lock = lock::take(&mut doc, input.timeout)?;
        board::resume(&doc);
        doc.run.reached.clear();
        let observer = stored_secrets::observer(&doc.spec)?;
        let mut session = Self {
            input: input.clone(),
            doc,
            observer,
            done: RefCell::default(),
            turn: Default::default(),
        };
        milner_talos_api::block_on(async {
            tokio::select! {
                outcome = verb(&mut session) => outcome,
                Some(fault) = OptionFuture::from(relay.map(Relay::first_fault)) => Err(fault),
            }
        })?;
        session.doc.run.done.extend(session.done.into_inner());
        Ok(session.doc)
    }

    pub fn did(&self, change: Change) {
        self.done.borrow_mut().push(milner_cli::announce(change));
    }

    pub fn secrets(&self) -> Result<&Secrets> {
        self.observer
            .secrets
            .as_ref()
            .ok_or_else(|| stored_secrets::missing(&self.doc.spec))
    }

    pub fn scope(&self) -> Scope<'_> {
        self.doc.scope()
    }

    pub fn renderer(&self) -> Result<Renderer<'_>> {
        Renderer::new(self.scope(), self.secrets()?)
    }

    /// Refuses unless every one of these changes is allowed.
    pub fn require<'a>(&self, changes: impl IntoIterator<Item = &'a Change>) -> Result<()> {
        self.input.require(&self.doc, changes)
    }

    pub fn waiter(&self) -> Waiter<'_> {
        Waiter::new(self.input.timeout, Some(&self.doc))
    }

    /// For a wait that should be over well within the run's time limit. It diagnoses no stall.
    pub fn short_waiter(&self, limit: Duration) -> Waiter<'_> {
        Waiter::new(self.input.timeout.min(limit), None)
    }

    /// Shows how far each selected node has come.
    pub fn show(&self, live: &Live) {
        self.show_up_to(Readiness::NodeReady, live);
    }

    fn show_up_to(&self, highest: Readiness, live: &Live) {
        for node in self.doc.selected() {
            let reached = readiness::reached(&live.cluster, node);
            if live.cluster.nodes.contains_key(&node.name) && reached <= Some(highest) {
                board::talos_reports(&node.name, reached);
            }
        }
    }

    /// Goes by the cluster's own Talos, where the config names none.
    pub fn follow_the_cluster(&mut self, live: &Live) {
        if let Some(version) = upgrades::version_to_follow(self.scope(), &live.cluster, None) {
            self.doc.use_talos(version);
        }
    }

    /// Looks at the control planes and the selected nodes.
    pub async fn look(&self) -> Result<Live> {
        let is_selected = |name: &str| self.doc.is_selected(name);
        self.checked(self.observer.look(self.scope(), is_selected).await?)
    }

    pub async fn look_at_all(&self) -> Result<Live> {
        self.checked(self.observer.look(self.scope(), |_| true).await?)
    }

    /// Asks one node's Talos, and neither etcd nor Kubernetes.
    pub async fn ask_talos(&self, node: &Node) -> Live {
        self.observer
            .ask_talos(self.scope(), &[(&node.name, node.role)])
            .await
    }

    /// Nothing is done to a cluster that has a stranger in it, or two etcd clusters.
    pub fn checked(&self, live: Live) -> Result<Live> {
        let mut strangers = Vec::new();
        for (name, talos) in &live.cluster.nodes {
            if *talos == Talos::Foreign {
                strangers.push(name.as_str());
            }
        }
        if !strangers.is_empty() {
            return Err(nodes::untrusted(
                self.scope(),
                live.cluster.has_secrets,
                &strangers,
            ));
        }
        // The higher stages need a whole look, which this may not be.
        self.show_up_to(Readiness::Installing, &live);
        quorum::check_one_cluster(&live.cluster)?;
        Ok(live)
    }

    /// Whether a node's VM is known not to run.
    pub fn is_off(&self, name: &str) -> bool {
        self.doc.status.not_running(name).is_some()
    }

    /// There is no point in waiting for a VM that is off.
    pub fn check_running(
        &self,
        names: impl IntoIterator<Item = impl AsRef<str>>,
        why: &str,
    ) -> Result<()> {
        let mut errors = Vec::new();
        for name in names {
            let name = name.as_ref();
            if let Some(state) = self.doc.status.not_running(name) {
                let message = format!("the VM {name} is {state}, and {why}");
                errors.push(Error::failed(
                    Code::VmStopped,
                    message,
                    "`just up` starts it",
                ));
            }
        }
        Error::gather(errors)
    }

    /// For a wait that any one of these nodes can end: fails only if all of them are off.
    pub fn check_any_running(&self, names: &[&str], why: &str) -> Result<()> {
        if names.iter().all(|name| self.is_off(name)) {
            self.check_running(names, why)?;
        }
        Ok(())
    }
}
