//! The pause between two looks. It shows what is awaited, says why if that lasts, and fails when time runs out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use milner_cli::{board, progress};
use milner_diagnose::{scrub, talos};
use milner_model::cluster::Cluster;
use milner_model::{Code, Document, Error, Finding, Layer, Node, Obstacle, Result, readiness};

use crate::attempt::Attempt;
use crate::stored_secrets;

const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Where no live line has a clock, a long wait says this often that it goes on.
const RETELL_AFTER: Duration = Duration::from_secs(30);
/// A node that has been at one layer for this long is asked why. That reads its whole log, so the interval doubles.
const STALL_AFTER: Duration = Duration::from_secs(10);
const LONGEST_STALL_INTERVAL: Duration = Duration::from_secs(80);

pub struct Waiter<'a> {
    began: Instant,
    limit: Duration,
    /// The cluster whose nodes can be asked why they stall.
    doc: Option<&'a Document>,
    /// By the name of the node, or of whatever else is awaited.
    awaited: BTreeMap<String, Awaited>,
}

/// The time that one subject has spent at one layer.
struct Awaited {
    layer: Layer,
    since: Instant,
    told: Option<Instant>,
    next_diagnosis: Instant,
    diagnosis_interval: Duration,
    warned_of: Option<Code>,
}

impl Awaited {
    fn new(layer: Layer) -> Self {
        let now = Instant::now();
        Self {
            layer,
            since: now,
            told: None,
            next_diagnosis: now + STALL_AFTER,
            diagnosis_interval: STALL_AFTER,
            warned_of: None,
        }
    }

    /// An obstacle's detail is left out: on the way up it is an error that is about to pass.
    fn show(&mut self, subject: &str) {
        let layer = scrub(&self.layer.to_string());
        if board::is_live() {
            return board::waits_for(subject, layer);
        }
        match self.told {
            None => progress::say(format!("waiting for {subject}: {layer}")),
            Some(told) if told.elapsed() < RETELL_AFTER => return,
            Some(_) => progress::say(format!(
                "waiting for {subject}: {layer} ({}s)",
                self.since.elapsed().as_secs()
            )),
        }
        self.told = Some(Instant::now());
    }

    fn take_turn_for_diagnosis(&mut self) -> bool {
        let is_due = Instant::now() > self.next_diagnosis;
        if is_due {
            self.diagnosis_interval = (self.diagnosis_interval * 2).min(LONGEST_STALL_INTERVAL);
            self.next_diagnosis = Instant::now() + self.diagnosis_interval;
        }
        is_due
    }
}

impl<'a> Waiter<'a> {
    pub fn new(limit: Duration, doc: Option<&'a Document>) -> Self {
        Self {
            began: Instant::now(),
            limit,
            doc,
            awaited: BTreeMap::new(),
        }
    }

    /// Takes each awaited subject with its obstacle. Fails, naming them, once the limit has passed.
    pub async fn pause(&mut self, obstacles: Vec<(&str, Obstacle)>) -> Result<()> {
        let waited = self.began.elapsed();
        if waited > self.limit {
            let stalls = self.diagnose(&obstacles).await.unwrap_or_default();
            let errors = obstacles
                .iter()
                .map(|(name, obstacle)| timeout(name, obstacle, waited, stalls.get(*name)));
            return Error::gather(errors);
        }
        self.show(&obstacles);
        self.warn_of_stalls(obstacles).await;
        tokio::time::sleep((waited / 50).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        Ok(())
    }

    pub async fn pause_for(&mut self, subject: &str, obstacle: Obstacle) -> Result<()> {
        self.pause(vec![(subject, obstacle)]).await
    }

    /// After an attempt that is done, it only pauses.
    pub async fn pause_after(&mut self, subject: &str, attempt: Attempt) -> Result<()> {
        match attempt {
            Attempt::Done => self.pause(Vec::new()).await,
            Attempt::Again(obstacle) => self.pause_for(subject, obstacle).await,
        }
    }

    /// For nodes whose Talos has given no answer that is of use.
    pub async fn pause_for_answers(&mut self, names: &[&str], cluster: &Cluster) -> Result<()> {
        let silences = names
            .iter()
            .map(|&name| (name, readiness::silence(cluster, name)));
        self.pause(silences.collect()).await
    }

    fn show(&mut self, obstacles: &[(&str, Obstacle)]) {
        let mut before = std::mem::take(&mut self.awaited);
        for (subject, obstacle) in obstacles {
            let same = before
                .remove(*subject)
                .filter(|awaited| awaited.layer == obstacle.layer);
            let mut awaited = same.unwrap_or_else(|| Awaited::new(obstacle.layer.clone()));
            awaited.show(subject);
            self.awaited.insert((*subject).to_owned(), awaited);
        }
        for subject in before.keys() {
            board::has_waited(subject);
        }
    }

    /// A healthy boot also waits for images, etcd and its CNI. Only a stall with an error in its log is told of.
    async fn warn_of_stalls(&mut self, mut obstacles: Vec<(&str, Obstacle)>) {
        obstacles.retain(|(name, _)| {
            self.awaited
                .get_mut(*name)
                .is_some_and(Awaited::take_turn_for_diagnosis)
        });
        for (name, stall) in self.diagnose(&obstacles).await.unwrap_or_default() {
            if let Some(awaited) = self.awaited.get_mut(&name)
                && talos::is_alarming(&stall)
                && awaited.warned_of.replace(stall.code) != Some(stall.code)
            {
                progress::finding(&stall);
            }
        }
    }

    /// Takes a look of its own, so that every kind of wait gives the diagnosis that `doctor` would.
    async fn diagnose(&self, obstacles: &[(&str, Obstacle)]) -> Option<BTreeMap<String, Finding>> {
        let doc = self.doc?;
        let mut nodes: Vec<&Node> = Vec::new();
        for (name, obstacle) in obstacles {
            if obstacle.layer != Layer::Answer {
                nodes.extend(doc.spec.node(name));
            }
        }
        if nodes.is_empty() {
            return None;
        }
        let observer = stored_secrets::observer(&doc.spec).ok()?;
        let live = observer
            .look(doc.scope(), |name| {
                nodes.iter().any(|node| node.name == name)
            })
            .await
            .ok()?;
        let logs = join_all(nodes.iter().map(|node| live.recent_logs(&node.name))).await;
        let mut stalls = BTreeMap::new();
        for (node, log) in nodes.iter().zip(logs) {
            if let Some(stall) = talos::stall(&live.cluster, node, &log) {
                stalls.insert(node.name.clone(), stall);
            }
        }
        Some(stalls)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.show(&[]);
    }
}

/// A stall might have ended, so the code is that of the time limit. The message has the stall's.
fn timeout(name: &str, obstacle: &Obstacle, waited: Duration, stall: Option<&Finding>) -> Error {
    let mut message = format!(
        "gave up on {name} after {}s: {}",
        waited.as_secs(),
        scrub(&obstacle.to_string())
    );
    let mut advice = talos::advice(name, obstacle);
    if let Some(stall) = stall.filter(|stall| stall.code != Code::NotReady) {
        message += &format!("\n{} [{}]", stall.message, stall.code);
        advice.clone_from(&stall.fix);
    }
    for line in stall.iter().flat_map(|stall| &stall.evidence) {
        message += &format!("\n  {line}");
    }
    let hint = format!(
        "{advice}\n`just up` carries on from here, and MILNER_TIMEOUT=30m allows more time"
    );
    Error::failed(Code::Timeout, message, hint)
}
