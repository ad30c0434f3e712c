//! The etcd service: real etcd on the config's CA, bootstrapped or joined the way Talos does it.

pub mod client;
pub mod recover;
mod vip;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use client::{Client, Id};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};

use crate::faults::Fault;
use crate::node::{Bootstrap, Host, Node, Phase, State, discovery};
use crate::pki::{self, Authority, Subject};
use crate::sys;

/// For kube-apiserver alone: it opens some eighty connections, whose handshakes would cost seconds.
pub const PLAIN_URL: &str = "http://127.0.0.1:2381";
pub const MEMBER_NOT_FOUND: &str = "etcdserver: member not found";
/// Talos checks health every 20 seconds, so it does not notice an election. This stands in for that.
const HEALTH_LAG: Duration = Duration::from_secs(4);

#[derive(Clone, PartialEq)]
struct Spec {
    host: Host,
    ca: Authority,
    bootstrap: Option<Bootstrap>,
    /// The machine type `init` needs no request.
    founder: bool,
}

impl Spec {
    fn peer_url(&self) -> String {
        format!("https://{}:2380", self.host.ip)
    }
}

pub fn data_folder(node: &Node) -> PathBuf {
    node.disk.path("etcd")
}

pub fn has_data(node: &Node) -> bool {
    fs::read_dir(data_folder(node)).is_ok_and(|mut entries| entries.next().is_some())
}

/// Adds this node as a learner. Returns its id and the cluster as `--initial-cluster` lists it.
async fn join(node: &Node, spec: &Spec, local: &Client) -> Result<(Id, String)> {
    let (cluster, members) = local.find(&discovery::etcd_hosts(node).await).await?;
    let peer_url = spec.peer_url();
    for member in members {
        // A nameless member at this address is an earlier attempt whose reply was lost.
        if member.name == spec.host.name
            || (member.name.is_empty() && member.peer_urls.contains(&peer_url))
        {
            cluster
                .remove(member.id)
                .await
                .context("error removing self from the member list")?;
        }
    }
    let (id, members) = cluster
        .add_learner(&peer_url)
        .await
        .context("error adding member")?;
    let entries = members.iter().flat_map(|member| {
        let name = if member.id == id {
            &spec.host.name
        } else {
            &member.name
        };
        member
            .peer_urls
            .iter()
            .map(move |url| format!("{name}={url}"))
    });
    Ok((id, entries.collect::<Vec<_>>().join(",")))
}

fn spawn(node: &Node, spec: &Spec, joining: Option<&str>) -> Result<Child> {
    let Host { ip, name } = &spec.host;
    let hosts = vec![
        ip.to_string(),
        name.clone(),
        "127.0.0.1".into(),
        "localhost".into(),
    ];
    let identity = spec.ca.issue(
        Subject {
            common_name: name,
            hosts,
            ..Subject::default()
        },
        pki::PEER,
    )?;
    for (file, pem) in [
        ("etcd-ca.crt", pki::decode(&spec.ca.crt)?),
        ("etcd.crt", identity.crt),
        ("etcd.key", identity.key),
    ] {
        sys::replace(&node.disk.path(file), pem)?;
    }
    let mut command = Command::new("etcd");
    for side in ["", "peer-"] {
        command.args([
            format!("--{side}client-cert-auth"),
            format!("--{side}trusted-ca-file=etcd-ca.crt"),
            format!("--{side}cert-file=etcd.crt"),
            format!("--{side}key-file=etcd.key"),
        ]);
    }
    let alone = format!("{name}={}", spec.peer_url());
    command
        .args([
            "--name",
            name,
            "--data-dir=etcd",
            "--initial-advertise-peer-urls",
            &spec.peer_url(),
        ])
        .args(["--initial-cluster", joining.unwrap_or(&alone)])
        .args([
            "--initial-cluster-state",
            if joining.is_some() { "existing" } else { "new" },
        ])
        .arg("--listen-peer-urls=https://0.0.0.0:2380")
        .arg(format!(
            "--listen-client-urls=https://0.0.0.0:2379,{PLAIN_URL}"
        ))
        .arg(format!("--advertise-client-urls=https://{ip}:2379"))
        .args(["--pre-vote", "--logger=zap", "--unsafe-no-fsync"])
        .envs(sys::THRIFTY_GO)
        .current_dir(node.disk.path(""))
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    command.spawn().context("cannot run etcd")
}

async fn keep_log(node: &'static Node, output: ChildStderr) -> Result<()> {
    let mut file = sys::log_file(&node.domain.name, "etcd")?;
    let mut lines = BufReader::new(output).lines();
    while let Some(line) = lines.next_line().await? {
        file.write_all(format!("{line}\n").as_bytes())?;
        node.record("etcd", false, line);
    }
    Ok(())
}

/// Talos corrects the member's address after the node's has changed.
async fn advertise(spec: &Spec, local: &Client) -> Result<()> {
    let own = local.status().await?.header.member_id;
    let moved = local
        .members()
        .await?
        .iter()
        .any(|member| member.id == own && member.peer_urls != [spec.peer_url()]);
    if moved {
        local.set_peer_url(own, &spec.peer_url()).await
    } else {
        Ok(())
    }
}

/// Promotes a learner, then reports health for ever.
async fn attend(node: &Node, spec: &Spec, local: &Client, learner: Option<Id>) {
    if let Some(id) = learner {
        Fault::StallPromotion
            .becomes(&node.domain.name, false)
            .await;
        let promote = async || {
            local
                .find(&discovery::etcd_hosts(node).await)
                .await?
                .0
                .promote(id)
                .await
        };
        while let Err(error) = promote().await {
            if error
                .to_string()
                .contains("can only promote a learner member")
                && !error.to_string().contains("in sync")
            {
                break;
            }
            node.note("etcd", &error);
            sys::pause(100).await;
        }
    }
    let mut advertised = false;
    let mut last_success = None;
    loop {
        let health = local.check_quorum().await;
        match &health {
            Ok(()) => {
                last_success = Some(Instant::now());
                node.set_healthy("etcd");
            }
            Err(_) if last_success.is_some_and(|at| at.elapsed() < HEALTH_LAG) => {}
            Err(error) => node.set_unhealthy("etcd", error),
        }
        advertised = advertised || (health.is_ok() && advertise(spec, local).await.is_ok());
        sys::pause(if health.is_ok() { 500 } else { 50 }).await;
    }
}

async fn serve(node: &'static Node, spec: Spec) -> Result<()> {
    fs::create_dir_all(data_folder(node))?;
    node.prepare("etcd", &node.release.etcd_image()).await;
    let local = Client::local(&spec.ca)?;
    if let Some(request) = spec
        .bootstrap
        .filter(|request| request.recover && !has_data(node))
        && let Err(error) = recover::restore(node, &spec, request.skip_hash_check).await
    {
        return node.fail_to_prepare("etcd", &error).await;
    }
    let mut joined = None;
    if !has_data(node) && spec.bootstrap.is_none() && !spec.founder {
        node.say(
            "etcd is waiting to join the cluster, if this node is the first node in the cluster, \
             please run `talosctl bootstrap` against one of the following IPs:",
        );
        node.say(&format!("[{}]", spec.host.ip));
        joined = Some(loop {
            match join(node, &spec, &local).await {
                Ok(joined) => break joined,
                Err(error) => node.note("etcd is waiting to join the cluster", &error),
            }
            sys::pause(200).await;
        });
    }
    let (learner, cluster) = joined.unzip();
    let mut etcd = spawn(node, &spec, cluster.as_deref())?;
    tokio::spawn(keep_log(
        node,
        etcd.stderr.take().context("etcd has no output")?,
    ));
    node.set_started("etcd");
    tokio::select! {
        () = attend(node, &spec, &local, learner) => Ok(()),
        () = node.when(|state| state.is_stopping() && state.vip.is_none()) => {
            // On SIGTERM a leader hands over before it goes.
            if let Some(pid) = etcd.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                kill_process(pid, Signal::TERM)?;
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), etcd.wait()).await;
            node.set_finished("etcd");
            Ok(())
        }
        status = etcd.wait() => {
            // A member that was removed while away ends here each time.
            let status = status?;
            let event = format!("Error running Containerd(etcd), going to restart forever: task \"etcd\" failed: {status}");
            node.set_service("etcd", Phase::Waiting, Some(false), &event);
            sys::pause(2000).await;
            bail!("etcd ended: {status}")
        }
    }
}

/// Removes this member from the cluster, and then its data.
pub async fn leave(node: &Node, local: &Client) -> Result<()> {
    let status = local.status().await;
    let own = status
        .context("failed to get the local etcd member")?
        .header
        .member_id;
    let remove = async || {
        if local.members().await.is_ok() {
            return local.remove(own).await;
        }
        let (other, _) = local.find(&discovery::etcd_hosts(node).await).await?;
        other.remove(own).await
    };
    while let Err(error) = remove().await {
        match error.to_string().as_str() {
            MEMBER_NOT_FOUND => break,
            "etcdserver: unhealthy cluster" | "etcdserver: server stopped" => {}
            // The member may stop before its own gateway has passed the reply on.
            text if error.is::<reqwest::Error>() || text.contains("transport") => {}
            _ => return Err(error.context("failed to leave cluster")),
        }
        sys::pause(200).await;
    }
    stop_and_wipe(node).await
}

/// Stops etcd until the next boot and deletes its data.
pub async fn stop_and_wipe(node: &Node) -> Result<()> {
    node.update(|state| (state.left_etcd, state.bootstrap) = (true, None));
    node.set_finished("etcd");
    // Renamed first, so that a dying etcd cannot put anything back.
    let doomed = node.disk.path(&format!("etcd-{}", sys::new_uuid()?));
    fs::rename(data_folder(node), &doomed)?;
    // Talos 1.14 empties the folder; earlier releases remove it.
    if node.release.minor >= 14 {
        fs::create_dir(data_folder(node))?;
    }
    Ok(tokio::fs::remove_dir_all(doomed).await?)
}

pub async fn run(node: &'static Node) {
    let spec = |state: &State| {
        let config = state
            .config
            .as_ref()
            .filter(|config| config.is_control_plane() && !state.left_etcd)?;
        let (bootstrap, founder) = (state.bootstrap, config.machine.r#type == "init");
        Some(Spec {
            host: node.host_by(state, "cluster.etcd.advertisedSubnets")?,
            ca: config.cluster.etcd.ca.clone(),
            bootstrap,
            founder,
        })
    };
    tokio::join!(
        node.keep("etcd", spec, async |spec| serve(node, spec).await),
        vip::run(node)
    );
}
