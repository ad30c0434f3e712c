//! The cluster's side of a backup: which control planes can give a snapshot, and what state it is in.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use milner_backup::Name;
use milner_model::cluster::{Cluster, Talos};
use milner_model::spec::Chart;
use milner_model::{Code, Document, Error, Layer, Result, Scope, Settings, TalosVersion};
use milner_plan::nodes;
use milner_talos_api::{Live, Observer};
use milner_talos_config::Secrets;

use super::download::Download;
use crate::{restoring, stored_secrets};

const ELECTION: Duration = Duration::from_secs(10);
/// One look at a busy node can take as long as an election.
const FEWEST_LOOKS: u32 = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

/// Looks with the secrets that open the control planes: the stored ones, or else those of a restore's archive.
///
/// Beside the look come those secrets, or why there are none where there is nothing to open either. A cluster that
/// runs and is closed to us is a failure: it would be wiped, or go without backups for good.
pub async fn connect(doc: &Document) -> Result<(Live, Result<Secrets>)> {
    let scope = doc.scope();
    let stored = stored_secrets::require(&doc.spec);
    let live = look(scope, stored.clone().ok()).await?;
    let closed = foreign(scope, &live.cluster);
    if closed.is_empty() || live.cluster.members().is_some() {
        return Ok((live, stored));
    }
    if let Some(restore) = &doc.run.restore {
        let archived = restoring::contents(restore)?.secrets;
        let live = look(scope, Some(archived.clone())).await?;
        if foreign(scope, &live.cluster).is_empty() {
            return Ok((live, Ok(archived)));
        }
    }
    stored?;
    Err(nodes::untrusted(scope, true, &closed))
}

/// The control planes that have other secrets.
fn foreign<'a>(scope: Scope<'a>, cluster: &Cluster) -> Vec<&'a str> {
    scope
        .control_planes()
        .filter(|name| cluster.nodes.get(*name) == Some(&Talos::Foreign))
        .collect()
}

/// One missed answer or an election is no reason to go without the backup before a destructive change.
async fn look(scope: Scope<'_>, secrets: Option<Secrets>) -> Result<Live> {
    let observer = Observer::new(secrets)?;
    let began = Instant::now();
    let mut looks = 0;
    loop {
        looks += 1;
        let live = observer.look(scope, |_| false).await?;
        let cluster = &live.cluster;
        let may_yet_answer = |name| {
            scope.status.is_running(name)
                && scope.has_data(cluster, name) != Some(false)
                && cluster.nodes.get(name) != Some(&Talos::Foreign)
        };
        let is_settled = cluster.members().is_some() || !scope.control_planes().any(may_yet_answer);
        if is_settled || (looks >= FEWEST_LOOKS && began.elapsed() > ELECTION) {
            return Ok(live);
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}

/// The control planes that a snapshot can come from.
pub struct Source<'a> {
    live: &'a Live,
    /// The healthy members first.
    nodes: Vec<&'a str>,
    /// The oldest that any of them runs.
    pub talos_version: TalosVersion,
    pub settings: Settings,
}

impl<'a> Source<'a> {
    /// With `unhealthy_too`, a member that only runs and has data is worth a try.
    pub fn find(scope: Scope<'a>, live: &'a Live, unhealthy_too: bool) -> Option<Self> {
        let cluster = &live.cluster;
        let mut nodes = Vec::new();
        for name in scope.control_planes() {
            let has_data = cluster
                .etcd(name)
                .is_some_and(|etcd| etcd.has_data == Some(true) && !etcd.ended);
            if cluster.is_healthy_member(name) || (unhealthy_too && has_data) {
                nodes.push(name);
            }
        }
        nodes.sort_by_key(|name| !cluster.is_healthy_member(name));
        let versions = nodes
            .iter()
            .filter_map(|name| Some(&cluster.facts(name)?.version));
        Some(Self {
            live,
            talos_version: versions.min()?.clone(),
            settings: cluster.settings.clone()?,
            nodes,
        })
    }

    pub fn archive_name(
        &self,
        cluster: &str,
        taken: SystemTime,
        uid: Option<&str>,
        is_encrypted: bool,
    ) -> Name {
        let kubernetes = &self.settings.kubernetes_version;
        Name::new(cluster, taken, uid, self.is_sound(), is_encrypted).of_versions(
            &self.talos_version,
            self.schematic(),
            kubernetes,
        )
    }

    fn schematic(&self) -> Option<&str> {
        self.live
            .cluster
            .facts(self.nodes.first()?)?
            .schematic
            .as_deref()
    }

    pub async fn cluster_uid(&self) -> Option<String> {
        self.live.api.as_ref()?.cluster_uid().await.ok()
    }

    /// `false` where there is no telling.
    pub async fn is_empty(&self, charts: &[Chart]) -> bool {
        let client = self.nodes.first().and_then(|name| self.live.client(name));
        let (Some(api), Some(client)) = (&self.live.api, client) else {
            return false;
        };
        match client.manifests().await {
            Ok(manifests) => api.holds_nothing(&manifests, charts).await.unwrap_or(false),
            Err(_) => false,
        }
    }

    /// Whether this is a state that one would want to go back to, as far as the control planes can tell.
    fn is_sound(&self) -> bool {
        let cluster = &self.live.cluster;
        let (Ok(kubernetes), Some(members)) = (&cluster.kubernetes, cluster.members()) else {
            return false;
        };
        let serving: Vec<_> = cluster
            .member_lists()
            .filter_map(|(name, _)| cluster.facts(name))
            .collect();
        for facts in &serving {
            if facts.api_trouble.is_some()
                || !facts.unmet.is_empty()
                || facts.version != serving[0].version
            {
                return false;
            }
        }
        members.len() == cluster.member_lists().count()
            && kubernetes
                .nodes
                .values()
                .all(|node| node.trouble.is_none() && !node.upgrading)
    }

    pub async fn first_whole_snapshot(&self, folder: &Path) -> Result<Download> {
        let mut errors = Vec::new();
        for client in self.nodes.iter().filter_map(|name| self.live.client(name)) {
            match Download::take(client, folder).await {
                Ok(snapshot) => return Ok(snapshot),
                Err(error) => errors.push(error),
            }
        }
        Error::gather(errors)?;
        let message = "no control plane gave a snapshot";
        Err(Error::failed(
            Code::NoEtcd,
            message,
            "run `just backup` again",
        ))
    }
}

/// Says of each control plane why it is no source.
pub fn no_etcd(scope: Scope, cluster: &Cluster) -> Error {
    let mut reasons = Vec::new();
    for name in scope.control_planes() {
        let why = match cluster.nodes.get(name) {
            Some(Talos::Silent(reason)) => reason,
            Some(Talos::Ours(_)) => &Layer::Other("etcd has no leader".into())
                .on(cluster, name)
                .to_string(),
            Some(Talos::Maintenance(_)) => "it has no config",
            Some(Talos::Foreign) | None => "it has other secrets",
        };
        reasons.push(format!("{name}: {why}"));
    }
    let message = format!("etcd does not answer ({})", reasons.join("; "));
    let hint =
        "`just start` starts a stopped cluster, and `just doctor` says what ails a running one";
    Error::failed(Code::NoEtcd, message, hint)
}
