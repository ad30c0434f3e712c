//! The pause between two looks. It tells what is awaited, why if that lasts, and what still is when time runs out.

mod pulse;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use milner_client::{Live, Observer, rest_after};
use milner_core::{Document, Error, Finding, Result, progress};
use milner_ladder::{code, talos};
use milner_machine::Secrets;
use pulse::Pulse;

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A look at a closed port costs next to nothing, and so does a pulse.
const QUICK_PAUSE: Duration = Duration::from_millis(150);
/// How long a pulse that stays the same stands in for a whole look.
const LONGEST_TRUST: Duration = Duration::from_secs(3);
/// A line is printed at once for a new layer, but only this often for new details.
const RETELL_AFTER: Duration = Duration::from_secs(15);
/// A node that has been at one layer for this long is asked why. That reads its whole log, so the interval doubles.
const STALL_AFTER: Duration = Duration::from_secs(10);
const LONGEST_STALL_INTERVAL: Duration = Duration::from_secs(80);
const SILENT: &str = "Talos does not answer";

pub struct Patience {
    began: Instant,
    limit: Duration,
    /// The cluster whose nodes can be asked why they stall.
    doc: Option<Document>,
    told: BTreeMap<String, Told>,
    pulse: Option<Pulse>,
}

struct Told {
    obstacle: String,
    at: Instant,
    asked: Instant,
    ask_after: Duration,
    stall: Option<Finding>,
}

/// The layer that an obstacle names, without its details.
fn layer(obstacle: &str) -> &str {
    obstacle.split([':', '(']).next().unwrap_or_default().trim()
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { began: Instant::now(), limit, doc: None, told: BTreeMap::new(), pulse: None }
    }

    pub fn with_stalls_of(self, doc: &Document) -> Self {
        Self { doc: Some(doc.clone()), ..self }
    }

    /// Takes each awaited node with its obstacle. Fails, naming them, once the limit has passed.
    pub async fn pause<'a>(&mut self, obstacles: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
        let obstacles: Vec<_> = obstacles.into_iter().collect();
        self.tell(&obstacles).await?;
        let is_cheap = !obstacles.is_empty() && obstacles.iter().all(|(_, obstacle)| layer(obstacle) == SILENT);
        let longest = if is_cheap { QUICK_PAUSE } else { LONGEST_PAUSE };
        tokio::time::sleep((self.began.elapsed() / 10).clamp(SHORTEST_PAUSE, longest)).await;
        Ok(())
    }

    /// The same, but it ends as soon as the nodes of this look show a change.
    pub async fn pause_on(&mut self, live: &Live, secrets: &Secrets, obstacles: Vec<(&str, String)>) -> Result<()> {
        self.tell(&obstacles).await?;
        let until = Instant::now() + (self.began.elapsed() / 10).clamp(QUICK_PAUSE, LONGEST_TRUST);
        let wrist = self.doc.as_ref().map(|doc| pulse::Wrist::new(doc, live, secrets));
        loop {
            tokio::time::sleep(QUICK_PAUSE).await;
            let Some(wrist) = &wrist else { return Ok(()) };
            // The one to compare with is from before the look, so nothing after the look is missed.
            let asked = Instant::now();
            let pulse = Some(wrist.feel().await);
            tokio::time::sleep(rest_after(asked.elapsed())).await;
            if std::mem::replace(&mut self.pulse, pulse) != self.pulse || Instant::now() >= until {
                return Ok(());
            }
        }
    }

    async fn tell(&mut self, obstacles: &[(&str, String)]) -> Result<()> {
        let waited = self.began.elapsed();
        if waited > self.limit {
            let stalls = self.stalls(obstacles.iter()).await;
            return Error::gather(obstacles.iter().map(|(name, obstacle)| {
                timeout(name, obstacle, waited, stalls.iter().find(|stall| stall.node.as_deref() == Some(name)))
            }));
        }
        for (name, obstacle) in obstacles {
            let (last, now) =
                (self.told.remove(*name).filter(|it| layer(&it.obstacle) == layer(obstacle)), Instant::now());
            let told = match last {
                Some(last) if last.obstacle == *obstacle || last.at.elapsed() < RETELL_AFTER => last,
                last => {
                    progress::say(format!("waiting for {name}: {}", milner_ladder::scrub(obstacle)));
                    let obstacle = obstacle.clone();
                    match last {
                        Some(last) => Told { obstacle, at: now, ..last },
                        None => Told { obstacle, at: now, asked: now, ask_after: STALL_AFTER, stall: None },
                    }
                }
            };
            self.told.insert((*name).to_owned(), told);
        }
        let is_due =
            |(name, _): &&(&str, String)| self.told.get(*name).is_some_and(|it| it.asked.elapsed() > it.ask_after);
        let due: Vec<_> = obstacles.iter().filter(is_due).collect();
        let stalls = self.stalls(due.iter().copied()).await;
        for (name, told) in self.told.iter_mut().filter(|(name, _)| due.iter().any(|(due, _)| due == name)) {
            told.asked = Instant::now();
            told.ask_after = (told.ask_after * 2).min(LONGEST_STALL_INTERVAL);
            let stall = stalls.iter().find(|it| it.node.as_ref() == Some(name) && it.code != code::NOT_READY);
            let gist = |stall: &Finding| (stall.code.clone(), talos::is_alarming(stall));
            if let Some(stall) = stall.filter(|stall| told.stall.as_ref().map(gist) != Some(gist(stall))) {
                match talos::is_alarming(stall) {
                    true => progress::finding(stall),
                    false => progress::say(
                        [&[layer(&stall.message).to_owned()], &stall.evidence[..]].concat().join("\n    "),
                    ),
                }
                told.stall = Some(stall.clone());
            }
        }
        Ok(())
    }

    /// Takes a look of its own, so that every kind of wait gives the diagnosis that `doctor` would.
    async fn stalls<'a>(&self, obstacles: impl Iterator<Item = &'a (&'a str, String)>) -> Vec<Finding> {
        let ask = async {
            let doc = self.doc.as_ref()?;
            let answering = obstacles.filter(|(_, obstacle)| layer(obstacle) != SILENT);
            let nodes: Vec<_> = answering.filter_map(|(name, _)| doc.node(name)).collect();
            nodes.first()?;
            let observer = Observer::new(Secrets::load(&doc.cluster.secrets_dir).ok()?).ok()?;
            let live = observer.look(doc, |name| nodes.iter().any(|node| node.name == name)).await.ok()?;
            let logs = join_all(nodes.iter().map(|node| live.recent_logs(&node.name))).await;
            Some(nodes.iter().zip(logs).filter_map(|(node, log)| talos::stall(&live.cluster, node, &log)).collect())
        };
        ask.await.unwrap_or_default()
    }
}

/// A stall might have ended, so the code is that of the time limit. The message has the stall's.
fn timeout(name: &str, obstacle: &str, waited: Duration, stall: Option<&Finding>) -> Error {
    let gave_up = format!("gave up on {name} after {}s: {}", waited.as_secs(), milner_ladder::scrub(obstacle));
    let evidence: String = stall.iter().flat_map(|stall| &stall.evidence).map(|line| format!("\n  {line}")).collect();
    let (cause, advice) = match stall.filter(|stall| stall.code != code::NOT_READY) {
        Some(stall) => (format!("\n{} [{}]", layer(&stall.message), stall.code), stall.fix.clone()),
        None => (String::new(), talos::advice(name, obstacle)),
    };
    let hint = format!("{advice}\n`just up` carries on from here, and MILNER_TIMEOUT=30m allows more time");
    Error::failed("timeout", [gave_up, cause, evidence].concat(), hint)
}
