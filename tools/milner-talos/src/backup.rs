//! `milner-talos backup`.

pub mod archive;
pub mod bundle;
mod place;
mod shelf;
mod snapshot;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use archive::{Contents, Manifest, Recipients};
use milner_client::talos::Client;
use milner_client::{Live, Observer};
use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Document, Error, Resource, Result, Size, VmState, lock, progress};
use milner_machine::Secrets;
use milner_plan::cluster::{Cluster, Talos};
use milner_plan::{nodes, quorum, rebuild};
use shelf::Name;
use snapshot::Spool;

use crate::offline::no_secrets;

const ELECTION: Duration = Duration::from_secs(10);
/// One look at a busy node can take as long as an election.
const FEWEST_LOOKS: u32 = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Options {
    /// Where the cluster is off or etcd does not answer, say so instead of failing
    #[arg(long)]
    if_answering: bool,
    /// The same before `down` or a restore, deleting no archive
    #[arg(long, conflicts_with = "if_answering")]
    salvage: bool,
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    let mut doc = if options.salvage { input.read_for_removal() } else { input.read() }?;
    let _lock = lock::take(&doc, input.timeout)?;
    match milner_client::block_on(back_up(&mut doc, options)) {
        Ok(Ok(())) => {}
        Ok(Err(silence)) if options.if_answering || options.salvage => {
            progress::say(format!("no backup is taken: {silence}"));
        }
        Err(error) if options.salvage => {
            return Err(Error {
                message: format!("the cluster runs and could not be backed up, so nothing is wiped: {error}"),
                hint: format!("{}\nto go on without a backup, add --no-backup", error.hint),
                ..error
            });
        }
        Ok(Err(error)) | Err(error) => return Err(error),
    }
    Output::json(&doc)
}

/// The inner error says why no cluster answers.
async fn back_up(doc: &mut Document, options: &Options) -> Result<Result<()>> {
    let recipients = Recipients::parse(&doc.backup.recipients)?;
    rebuild::check_vms_are_known(doc)?;
    let (secrets, live) = match reach(doc).await? {
        Ok(reached) => reached,
        Err(error) => return Ok(Err(error)),
    };
    let cluster = &live.cluster;
    let has_snapshot = |name: &&str| {
        let has_data = cluster.etcd(name).is_some_and(|etcd| etcd.has_data == Some(true) && !etcd.ended);
        cluster.is_healthy_member(name) || ((options.salvage || options.if_answering) && has_data)
    };
    let mut sources: Vec<&str> = quorum::control_planes(doc).filter(has_snapshot).collect();
    sources.sort_by_key(|name| !cluster.is_healthy_member(name));
    let talos_version = sources.iter().filter_map(|name| Some(cluster.facts(name)?.version.clone())).min();
    let (Some(settings), Some(talos_version)) = (cluster.settings.clone(), talos_version) else {
        return Ok(Err(silence(doc, cluster)));
    };

    let folder = place::open(doc, !recipients.is_empty())?;
    shelf::clear_unfinished(&folder, &doc.cluster.name);
    let (taken, cluster_uid) = (SystemTime::now(), cluster_uid(&live).await);
    let schematic = sources.first().and_then(|name| cluster.facts(name)?.schematic.as_deref());
    let name = Name::new(&doc.cluster.name, taken, cluster_uid.as_deref(), is_sound(cluster), !recipients.is_empty())
        .of_versions(&talos_version, schematic, &settings.kubernetes_version);
    let config = bundle::pack(doc, &name.stamp, &talos_version, &settings)?;
    let spool = match first_whole_snapshot(sources.iter().filter_map(|name| live.client(name)), &folder).await {
        // Without quorum it was only worth a try, and must not stand in the way of a repair.
        Err(error) if cluster.members().is_none() && error.code != "io" => return Ok(Err(error)),
        spool => spool?,
    };
    let manifest = Manifest {
        format: archive::FORMAT,
        cluster: doc.cluster.name.clone(),
        taken: humantime::format_rfc3339_seconds(taken).to_string(),
        cluster_uid,
        talos_version,
        settings,
        nodes: addresses(doc),
        snapshot: spool.summary.clone(),
        sha256: Default::default(),
    };
    let contents = Contents { manifest, secrets, config };
    let (path, bytes) =
        shelf::put(&folder, &name, |file| archive::write(file, &recipients, &contents, doc, spool.into_reader()?))?;

    let secrecy = if name.encrypted { "encrypted" } else { "not encrypted, and holds the cluster's keys" };
    let note = format!("{}; {secrecy}; the contents of volumes are not included", Size(bytes).rounded());
    doc.did(Change::new(Action::Create, Resource::Backup, path.display()).note(note));
    crate::restore::settle(doc, cluster)?;
    // The archive that is being restored, or is about to be, may be the oldest.
    if !options.salvage && !crate::restore::is_under_way(doc) {
        for path in shelf::prune(&folder, &name, doc.backup.keep) {
            doc.did(Change::new(Action::Delete, Resource::Backup, path.display()).note("beyond backup.keep"));
        }
    }
    Ok(Ok(()))
}

/// Looks with the secrets that open the control planes. The inner error says that there are none, and nothing to open.
///
/// A cluster that runs and is closed to us is a failure: it would be wiped, or go without backups for good.
async fn reach(doc: &Document) -> Result<Result<(Secrets, Live)>> {
    let own = Secrets::load(&doc.cluster.secrets_dir).and_then(|secrets| secrets.ok_or_else(|| no_secrets(doc)));
    let mut live = look(doc, &Observer::new(own.clone().ok())?).await?;
    let strangers = |live: &Live| -> Vec<&str> {
        let is_foreign = |name: &&str| live.cluster.nodes.get(*name) == Some(&Talos::Foreign);
        quorum::control_planes(doc).filter(is_foreign).collect()
    };
    if strangers(&live).is_empty() || live.cluster.members().is_some() {
        return Ok(own.map(|secrets| (secrets, live)));
    }
    let refusal = own.err().unwrap_or_else(|| nodes::untrusted(doc, true, &strangers(&live)));
    let archived = crate::restore::secrets_of_the_archive(doc)?.ok_or_else(|| refusal.clone())?;
    live = look(doc, &Observer::new(Some(archived.clone()))?).await?;
    if strangers(&live).is_empty() { Ok(Ok((archived, live))) } else { Err(refusal) }
}

/// A teardown knows its nodes only as retired ones.
fn addresses(doc: &Document) -> BTreeMap<String, Ipv4Addr> {
    let retired = doc.retired.iter().filter(|_| doc.teardown).filter_map(|node| Some((node.name.clone(), node.ip?)));
    doc.nodes.iter().map(|node| (node.name.clone(), node.ip)).chain(retired).collect()
}

/// One missed answer or an election is no reason to go without the backup before a destructive change.
async fn look(doc: &Document, observer: &Observer) -> Result<Live> {
    let (began, mut looks) = (Instant::now(), 0);
    loop {
        looks += 1;
        let live = observer.look(doc, |_| false).await?;
        let may_yet_answer = |name| {
            rebuild::vm_of(doc, name).is_some_and(|vm| vm.state == Some(VmState::Running))
                && quorum::has_data(doc, &live.cluster, name) != Some(false)
                && live.cluster.nodes.get(name) != Some(&Talos::Foreign)
        };
        let is_settled = live.cluster.members().is_some() || !quorum::control_planes(doc).any(may_yet_answer);
        if is_settled || (looks >= FEWEST_LOOKS && began.elapsed() > ELECTION) {
            return Ok(live);
        }
        tokio::time::sleep(BETWEEN_LOOKS).await;
    }
}

fn silence(doc: &Document, cluster: &Cluster) -> Error {
    let why = |name| match cluster.nodes.get(name) {
        Some(Talos::Silent(reason)) => format!("{name}: {reason}"),
        Some(Talos::Ours(_)) => format!("{name}: {}", nodes::with_causes("etcd has no leader", cluster, name)),
        Some(Talos::Maintenance(_)) => format!("{name}: it has no config"),
        Some(Talos::Foreign) | None => format!("{name}: it has other secrets"),
    };
    let reasons: Vec<String> = quorum::control_planes(doc).map(why).collect();
    let hint = "`just start` starts a stopped cluster, and `just doctor` says what ails a running one";
    Error::failed("no-etcd", format!("etcd does not answer ({})", reasons.join("; ")), hint)
}

async fn cluster_uid(live: &Live) -> Option<String> {
    live.api.as_ref()?.cluster_uid().await.ok()
}

/// Whether this is a state that one would want to go back to, as far as the control planes can tell.
fn is_sound(cluster: &Cluster) -> bool {
    let facts: Vec<_> = cluster.member_lists().filter_map(|(name, _)| cluster.facts(name)).collect();
    facts.iter().all(|it| it.api_trouble.is_none() && it.unmet.is_empty() && it.version == facts[0].version)
        && cluster.kubernetes.as_ref().is_ok_and(|it| it.nodes.values().all(|it| it.trouble.is_none() && !it.upgrading))
        && cluster.members().is_some_and(|members| members.len() == cluster.member_lists().count())
}

async fn first_whole_snapshot(clients: impl Iterator<Item = &Client>, folder: &Path) -> Result<Spool> {
    let mut errors = Vec::new();
    for client in clients {
        match Spool::fill(client, folder).await {
            Ok(spool) => return Ok(spool),
            Err(error) => errors.push(error),
        }
    }
    Error::gather(errors)?;
    Err(Error::failed("no-etcd", "no control plane gave a snapshot", "run `just backup` again"))
}
