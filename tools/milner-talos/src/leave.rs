//! `milner-talos leave`. Each part looks before it acts, so an interrupted run resumes.

use milner_client::{Failure, Live};
use milner_core::{Action, Change, Resource, Result, Role, names};
use milner_plan::{quorum, rebuild};

use crate::run::Run;

impl Run<'_> {
    pub async fn leave(&self) -> Result<()> {
        let doc = &self.doc;
        let removals: Vec<Change> = doc.select.iter().map(|name| rebuild::removal(doc, name)).collect();
        self.input.require(doc, &removals)?;
        self.secrets()?;
        self.settled(|mut voters| doc.select.iter().try_for_each(|name| voters.remove(name))).await?;
        for removal in removals {
            let name = removal.name.as_str();
            let live = self.settled(|mut voters| voters.remove(name)).await?;
            // A node that comes back need not wait for a disruption budget that nothing could satisfy.
            if doc.node(name).is_none() || live.cluster.has_room_besides(name) {
                self.evict(&live, name).await?;
            }
            self.hand_over(&live, name).await;
            self.take_out(&removal, live).await?;
        }
        Ok(())
    }

    /// Removes the etcd member and then the Node, as seen by a control plane that stays.
    async fn take_out(&self, removal: &Change, mut live: Live) -> Result<()> {
        let (doc, name) = (&self.doc, removal.name.as_str());
        let did =
            |part: &str| self.did(Change::new(Action::Delete, Resource::Node, name).impact(removal.impact).note(part));
        let ip = doc.node(name).map(|node| node.ip).or_else(|| doc.retired.iter().find(|node| node.name == name)?.ip);
        let mut patience = self.patience();
        loop {
            let others = || quorum::control_planes(doc).filter(|other| *other != name);
            // A cluster that was never started has nothing to leave.
            if quorum::control_planes(doc).all(|it| quorum::has_data(doc, &live.cluster, it) == Some(false)) {
                return Ok(());
            }
            let survivor =
                others().find_map(|other| Some((live.client(other)?, live.cluster.etcd(other)?.members.as_ref()?)));
            let is_member = names::role_of(&doc.cluster.name, name) == Role::ControlPlane;
            let member =
                survivor.and_then(|(_, members)| members.iter().find(|member| is_member && member.is(name, ip)));
            let outcome = match (survivor, member, &live.api) {
                (Some((survivor, _)), Some(member), _) => {
                    let removed = match live.client(name).filter(|_| live.cluster.is_healthy_member(name)) {
                        Some(itself) => itself.etcd_leave().await,
                        None => survivor.etcd_remove_member(member.id).await,
                    };
                    removed.map(|()| did("its etcd member"))
                }
                (Some(_), None, Some(api)) => match api.delete_node(name).await {
                    Ok(was_there) => return Ok(was_there.then(|| did("its Kubernetes Node")).unwrap_or_default()),
                    Err(error) if error.is_transient() => Err(error),
                    Err(error) => return Err(error.into()),
                },
                _ => {
                    if others().all(|other| self.not_running(other).is_some()) {
                        self.check_running(others(), &format!("it is needed to take {name} out of the cluster"))?;
                    }
                    let reason = live.cluster.kubernetes.as_ref().err().cloned().unwrap_or_default();
                    patience.pause([("the control plane", format!("it does not answer: {reason}"))]).await?;
                    live = self.look().await?;
                    continue;
                }
            };
            // etcd refuses membership changes for some seconds after any peer connects.
            let obstacle = match outcome {
                Err(error) if error.failure == Failure::Denied => return Err(error.into()),
                Err(error) => Some((name, format!("it cannot leave yet: {}", error.detail))),
                Ok(()) => None,
            };
            patience.pause(obstacle).await?;
            live = self.look().await?;
        }
    }
}
