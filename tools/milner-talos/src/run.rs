//! One locked run against the nodes.

use std::cell::RefCell;

use milner_client::{Live, Observer};
use milner_core::pipe::{Input, Output};
use milner_core::{Change, Document, Error, Result, VmState, lock, progress};
use milner_ladder::{Board, Rung, talos};
use milner_machine::Secrets;
use milner_plan::cluster::Talos;
use milner_plan::{nodes, quorum, rebuild};

use crate::offline::no_secrets;
use crate::patience::Patience;

pub struct Run<'a> {
    pub input: &'a Input,
    pub doc: Document,
    pub observer: Observer,
    /// Nodes are worked on side by side, on one thread.
    done: RefCell<Vec<Change>>,
    board: RefCell<Board>,
    /// Held by the one node whose kubelet or control plane is restarting.
    pub turn: futures::lock::Mutex<()>,
}

impl<'a> Run<'a> {
    pub fn locked(input: &'a Input, verb: impl AsyncFnOnce(&mut Self) -> Result<()>) -> Result<Output> {
        let doc = input.read()?;
        let _lock = lock::take(&doc, input.timeout)?;
        let observer = Observer::new(Secrets::load(&doc.cluster.secrets_dir)?)?;
        let board = Board::new(doc.nodes.iter().map(|node| node.name.as_str())).into();
        let mut run = Self { input, doc, observer, done: RefCell::default(), board, turn: Default::default() };
        milner_client::block_on(verb(&mut run))?;
        run.doc.changes.extend(run.done.into_inner());
        Output::json(&run.doc)
    }

    pub fn did(&self, change: Change) {
        progress::say(&change);
        self.done.borrow_mut().push(change);
    }

    pub fn secrets(&self) -> Result<&Secrets> {
        self.observer.secrets.as_ref().ok_or_else(|| no_secrets(&self.doc))
    }

    pub fn patience(&self) -> Patience {
        Patience::new(self.input.timeout).with_stalls_of(&self.doc)
    }

    /// Shows each selected node that has moved to a rung no higher than `top`.
    pub fn show(&self, live: &Live, top: Rung) {
        for node in self.doc.selected() {
            let rung = talos::rung(&live.cluster, node).filter(|rung| *rung <= top);
            rung.and_then(|rung| self.board.borrow_mut().news(&node.name, rung)).into_iter().for_each(progress::say);
        }
    }

    /// Looks at the control planes and the selected nodes.
    pub async fn look(&self) -> Result<Live> {
        self.checked(self.observer.look(&self.doc, |name| self.doc.is_selected(name)).await?)
    }

    pub async fn look_at_all(&self) -> Result<Live> {
        self.checked(self.observer.look(&self.doc, |_| true).await?)
    }

    /// Nothing is done to a cluster that has a stranger in it, or two etcd clusters.
    pub fn checked(&self, live: Live) -> Result<Live> {
        let strangers = live.cluster.nodes.iter().filter(|(_, talos)| **talos == Talos::Foreign);
        let strangers: Vec<&str> = strangers.map(|(name, _)| name.as_str()).collect();
        if !strangers.is_empty() {
            return Err(nodes::untrusted(&self.doc, live.cluster.has_secrets, &strangers));
        }
        // The higher rungs need a whole look, which this may not be.
        self.show(&live, Rung::Installing);
        quorum::check_one_cluster(&live.cluster).map(|()| live)
    }

    /// The state of a node's VM, where an earlier stage has said that it is not running.
    pub fn not_running(&self, name: &str) -> Option<VmState> {
        rebuild::vm_of(&self.doc, name)?.state.filter(|state| *state != VmState::Running)
    }

    /// There is no point in waiting for a VM that is off.
    pub fn check_running<'n>(&self, names: impl IntoIterator<Item = &'n str>, why: &str) -> Result<()> {
        Error::gather(names.into_iter().filter_map(|name| {
            let message = format!("the VM {name} is {}, and {why}", self.not_running(name)?);
            Some(Error::failed("vm-stopped", message, "`just up` starts it"))
        }))
    }
}

/// Why a node that was looked at says nothing of use.
pub fn silence(live: &Live, name: &str) -> String {
    match live.cluster.nodes.get(name) {
        Some(Talos::Silent(reason)) => format!("Talos does not answer: {reason}"),
        Some(Talos::Ours(facts)) => format!("Talos is {}", facts.stage),
        _ => "Talos has no config".into(),
    }
}

/// A node that was given its config and is in maintenance mode has failed to install.
pub fn unconfigured(name: &str) -> Error {
    talos::unconfigured(name).into()
}
