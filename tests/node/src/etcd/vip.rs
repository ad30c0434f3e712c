//! The shared address: control planes with healthy etcd compete for a leased key, and the winner holds it.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::json;

use super::client::{Client, Id};
use crate::node::{Node, State, address};
use crate::pki::{self, Authority};
use crate::sys;

const LEASE_SECONDS: u64 = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Lease {
    #[serde(rename = "ID")]
    id: Id,
    #[serde(rename = "TTL")]
    seconds: Id,
}

#[derive(Deserialize)]
struct Renewal {
    result: Lease,
}

#[derive(Deserialize)]
struct Outcome {
    #[serde(default)]
    succeeded: bool,
}

/// Returns only when the lease is lost.
async fn compete(node: &Node, etcd: &Client, vip: Ipv4Addr, lease: Id) -> Result<()> {
    let key = pki::encode(format!("talos:v1:vip:{vip}"));
    let claim = json!({
        "compare": [{"key": key, "target": "CREATE", "create_revision": "0"}],
        "success": [{"request_put": {"key": key, "lease": lease}}],
    });
    let round = async || -> Result<bool> {
        let renewal: Renewal = etcd.call("lease/keepalive", json!({"ID": lease})).await?;
        let (alive, held) = (renewal.result.seconds.0 > 0, node.state().vip.is_some());
        if alive
            && !held
            && etcd
                .call::<Outcome>("kv/txn", claim.clone())
                .await?
                .succeeded
        {
            address::set_vip(node, Some(vip))?;
        }
        Ok(alive)
    };
    let mut renewed = Instant::now();
    loop {
        match round().await {
            Ok(alive) => {
                ensure!(alive, "the lease has expired");
                renewed = Instant::now();
            }
            // A lease outlives an election. A claim whose reply was lost needs a new lease.
            Err(_) if node.state().vip.is_some() && renewed.elapsed().as_secs() < LEASE_SECONDS => {
            }
            Err(error) => return Err(error),
        }
        sys::pause(400).await;
    }
}

fn spec(node: &Node, state: &State) -> Option<(Ipv4Addr, Authority)> {
    let config = state
        .config
        .as_ref()
        .filter(|_| state.is_healthy("etcd") && !state.is_stopping())?;
    Some((
        config.vip(node.domain.nic.as_ref()?)?,
        config.cluster.etcd.ca.clone(),
    ))
}

async fn term(node: &Node, wanted: &(Ipv4Addr, Authority)) -> Result<()> {
    let etcd = Client::local(&wanted.1)?;
    let lease: Lease = etcd
        .call("lease/grant", json!({"TTL": LEASE_SECONDS}))
        .await?;
    let outcome = tokio::select! {
        lost = compete(node, &etcd, wanted.0, lease.id) => lost,
        () = node.when(|state| spec(node, state).as_ref() != Some(wanted)) => Ok(()),
    };
    // If this fails, the lease runs out instead.
    let _ = tokio::time::timeout(Duration::from_millis(500), etcd.revoke(lease.id)).await;
    address::set_vip(node, None).and(outcome)
}

pub async fn run(node: &Node) {
    loop {
        let wanted = node.until(|state| spec(node, state)).await;
        if let Err(error) = term(node, &wanted).await {
            node.note("VIP", &error);
            sys::pause(200).await;
        }
    }
}
