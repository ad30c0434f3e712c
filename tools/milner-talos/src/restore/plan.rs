//! What a restore destroys. Every control plane goes; a worker stays if it can belong to the restored cluster.

use milner_model::cluster::{Cluster, Talos};
use milner_model::{
    Action, Change, Code, Document, Error, Impact, Plan, Resource, Restore, Result, Role, Spec,
    TalosVersion, settings,
};
use milner_plan::losses::{self, Doomed, Losses};
use milner_plan::{domains, rebuild};
use milner_talos_api::Observer;
use milner_talos_config::{Renderer, Secrets};

use super::config;
use crate::journal::{self, Phase};
use crate::{restoring, stored_secrets};
use milner_backup::archive::Contents;

/// Lists the changes in the document, and selects the nodes to wipe.
pub fn plan(doc: &mut Document) -> Result<()> {
    let restore = restoring::required(doc)?;
    let contents = restoring::contents(&restore)?;
    check_vms_are_known(doc)?;
    check_installable(doc, &restore, &contents)?;

    let found = Found::look(doc, &restore, &contents.secrets)?;
    let mut changes = Vec::from_iter(restore.unpacks.as_deref().map(config::unpacking));
    let mut wiped = Vec::new();
    for (name, role) in doc.known() {
        if let Some(why) = found.why_wiped(name, role) {
            wiped.push(name.to_owned());
            if exists(doc, name) {
                changes.push(rebuild::removal(doc.scope(), name).note(why));
            }
        }
    }
    for node in &doc.spec.nodes {
        if !found.resumes && !wiped.contains(&node.name) && exists(doc, &node.name) {
            let mut why = "so that its pods forget the old etcd".to_owned();
            let wanted = &doc.spec.cluster.talos_version;
            if let Some(facts) = found
                .cluster
                .facts(&node.name)
                .filter(|it| it.version > *wanted)
            {
                why += &format!(
                    ", and again to go back from Talos {} to {wanted}",
                    facts.version
                );
            }
            changes.push(domains::restart(&node.name).note(why));
        }
    }
    let destroys = changes
        .iter()
        .any(|change| change.impact == Impact::Destroy);
    changes.extend(found.secrets_change());
    changes.push(found.cluster_change(&contents.manifest.taken, destroys));
    let losses = found.losses(&wiped)?;
    changes.extend(losses.changes);

    let mut notes = doc.plan.notes.clone();
    for note in losses.notes {
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
    doc.plan = Plan::of(changes, notes).into();
    doc.run.select = wiped;
    Ok(())
}

fn exists(doc: &Document, name: &str) -> bool {
    doc.status.vm(name).is_present() || doc.status.disk(name).is_present()
}

/// What the secrets folder holds, beside the archive's secrets.
#[derive(PartialEq)]
enum Stored {
    Nothing,
    Same,
    /// Damaged ones too.
    Other,
}

/// What the restore finds in its way.
struct Found<'a> {
    doc: &'a Document,
    /// As the archive's secrets see it.
    cluster: Cluster,
    secrets: Stored,
    /// An earlier run of this restore has wiped the control planes, and they are still empty.
    resumes: bool,
}

impl<'a> Found<'a> {
    fn look(doc: &'a Document, restore: &Restore, archived: &Secrets) -> Result<Self> {
        let cluster = look(doc, archived.clone())?;
        let was_wiped = matches!(journal::of(&doc.spec, restore), Ok(Some(journal)) if journal.phase == Phase::Wiped);
        // Data that is there already may be newer than the archive's, so the restore then starts over.
        let resumes = was_wiped && restoring::is_etcd_empty(doc, &cluster);
        let secrets = match stored_secrets::load(&doc.spec) {
            Ok(None) => Stored::Nothing,
            Ok(Some(stored)) if stored.same_as(archived) => Stored::Same,
            Err(error) if error.code == Code::CannotDecrypt => return Err(error),
            _ => Stored::Other,
        };
        Ok(Self {
            doc,
            cluster,
            secrets,
            resumes,
        })
    }

    /// `None` for a node that stays.
    ///
    /// A worker that the config no longer names is left to `just up`, unless that could not talk to it.
    fn why_wiped(&self, name: &str, role: Role) -> Option<&'static str> {
        if role == Role::ControlPlane {
            return (!self.resumes).then_some("its system disk, with its etcd data");
        }
        let status = &self.doc.status;
        match self.cluster.nodes.get(name) {
            Some(Talos::Foreign) => Some("it belongs to a cluster with other secrets"),
            Some(Talos::Maintenance(_)) => (!self.resumes).then_some("it has no system yet"),
            Some(Talos::Silent(_)) if self.secrets == Stored::Other => {
                Some("it may have been set up with the other secrets")
            }
            Some(Talos::Ours(facts))
                if facts.version.minor().0 > self.doc.spec.cluster.talos_version.minor().0 + 1 =>
            {
                Some("Talos goes back by one minor release at most")
            }
            _ if status.disk(name).is_absent() => Some("its system disk is gone"),
            _ if status.other_address(name).is_some() => Some("its address has changed"),
            _ => None,
        }
    }

    fn secrets_change(&self) -> Option<Change> {
        let change = |action| stored_secrets::change(action, &self.doc.spec);
        match self.secrets {
            Stored::Nothing => Some(change(Action::Restore)),
            Stored::Same => None,
            Stored::Other => {
                Some(change(Action::Replace).note("the different ones there are set aside"))
            }
        }
    }

    fn cluster_change(&self, taken: &str, destroys: bool) -> Change {
        let change = Change::new(
            Action::Restore,
            Resource::Cluster,
            &self.doc.spec.cluster.name,
        );
        if self.resumes {
            change.note(format!("as of {taken}, going on from the last run; after `just restore --abandon` it starts over"))
        } else if destroys {
            change
                .impact(Impact::Destroy)
                .note(format!("as of {taken}; all later changes are lost"))
        } else {
            change.note(format!("as of {taken}"))
        }
    }

    /// What Kubernetes keeps on the disks that are wiped.
    fn losses(self, wiped: &[String]) -> Result<Losses> {
        let doc = self.doc;
        let mut doomed = Vec::new();
        for name in wiped {
            if !restoring::is_wiped(doc, name) {
                let volumes = doc
                    .spec
                    .node(name)
                    .into_iter()
                    .flat_map(|node| node.volumes.keys());
                doomed.push(Doomed {
                    node: name.clone(),
                    volumes: volumes.cloned().collect(),
                });
            }
        }
        // A cluster with other secrets shows its volumes only to those.
        let cluster = match stored_secrets::load(&doc.spec) {
            Ok(Some(stored)) if self.secrets == Stored::Other => look(doc, stored)?,
            _ => self.cluster,
        };
        Ok(losses::in_kubernetes(&cluster, &doomed))
    }
}

fn look(doc: &Document, secrets: Secrets) -> Result<Cluster> {
    let observer = Observer::new(Some(secrets))?;
    milner_talos_api::block_on(async {
        let live = observer.look(doc.scope(), |_| true).await?;
        Ok(live.with_volumes().await.cluster)
    })
}

fn check_vms_are_known(doc: &Document) -> Result<()> {
    for (name, _) in doc.known() {
        if !doc.status.machines.contains_key(name) {
            return Err(restoring::not_a_restore(
                "it lacks the live state, which `milner-state -` adds",
            ));
        }
    }
    doc.status.check_libvirt_answered()
}

/// A config that cannot be installed is found while the old disks are still there.
fn check_installable(doc: &Document, restore: &Restore, contents: &Contents) -> Result<()> {
    check_talos(&doc.spec, &contents.manifest.talos_version)?;
    let settings = settings::resolve(doc.scope(), Some(&restore.settings))?;
    settings::check_installable(doc.scope(), &settings)?;
    if restore.unpacks.is_none() {
        let renderer = Renderer::new(doc.scope(), &contents.secrets)?;
        for node in &doc.spec.nodes {
            renderer.render(node, &settings)?;
        }
    }
    Ok(())
}

/// Each Talos brings its own etcd, and an older etcd may not open a newer one's snapshot.
fn check_talos(spec: &Spec, archived: &TalosVersion) -> Result<()> {
    let wanted = &spec.cluster.talos_version;
    if wanted.minor() >= archived.minor() {
        return Ok(());
    }
    let message = format!("cluster.talos_version is {wanted}, but the archive is from {archived}");
    let hint = format!("set it to \"{archived}\", or restore an older archive");
    Err(Error::input(Code::TalosTooOld, message, hint))
}
