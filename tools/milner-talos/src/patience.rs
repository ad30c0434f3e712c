//! The pause between two looks. It tells what is awaited, and what still is when time runs out.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use milner_core::{Error, Result, progress};

const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A line is printed at once for a new layer, but only this often for new details.
const RETELL_AFTER: Duration = Duration::from_secs(15);

pub struct Patience {
    began: Instant,
    limit: Duration,
    told: BTreeMap<String, (String, Instant)>,
}

/// The layer that an obstacle names, without its details.
fn layer(obstacle: &str) -> &str {
    obstacle.split([':', '(']).next().unwrap_or_default().trim()
}

impl Patience {
    pub fn new(limit: Duration) -> Self {
        Self { began: Instant::now(), limit, told: BTreeMap::new() }
    }

    /// Takes each awaited node with its obstacle. Fails, naming them, once the limit has passed.
    pub async fn pause<'a>(&mut self, obstacles: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
        let (obstacles, waited): (Vec<_>, _) = (obstacles.into_iter().collect(), self.began.elapsed());
        if waited > self.limit {
            return Error::gather(obstacles.iter().map(|(name, obstacle)| {
                let message = format!("gave up on {name} after {}s: {obstacle}", waited.as_secs());
                Error::failed("timeout", message, advice(name, obstacle))
            }));
        }
        for (name, obstacle) in obstacles {
            let is_news = |(last, when): &(String, Instant)| {
                layer(last) != layer(&obstacle) || (*last != obstacle && when.elapsed() > RETELL_AFTER)
            };
            if self.told.get(name).is_none_or(is_news) {
                progress::say(format!("waiting for {name}: {obstacle}"));
                self.told.insert(name.to_owned(), (obstacle, Instant::now()));
            }
        }
        tokio::time::sleep((waited / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        Ok(())
    }
}

fn advice(name: &str, obstacle: &str) -> String {
    let says = |text| obstacle.to_lowercase().contains(text);
    let advice: String = if says("time sync") || says("time is not") {
        "Talos needs NTP: check that the node can reach the internet, or patch machine.time.servers".into()
    } else if says("talos does not answer") {
        format!(
            "/var/log/libvirt/qemu/{name}-console.log shows how far it got; `just replace {name}` restarts a hung node"
        )
    } else if says("cni") {
        "the cluster has no network plugin yet; install one with kubectl".into()
    } else if says("has not set the label") {
        "a kubelet may not set every label, and one refusal fails them all: move it from the patch to `labels`".into()
    } else {
        "`talosctl dmesg` shows the node's log; a node needs the internet to pull its images".into()
    };
    format!("{advice}\n`just up` carries on from here, and MILNER_TIMEOUT=30m allows more time")
}
