//! `milner-talos leave`. Each part looks before it acts, so an interrupted run resumes.

use milner_client::{Failure, Live};
use milner_core::{Action, Change, Resource, Result};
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

    /// Removes the etcd member and then the Node.
    async fn take_out(&self, removal: &Change, mut live: Live) -> Result<()> {
        let mut patience = self.patience();
        loop {
            match self.next_part(removal, &live).await? {
                Progress::Out => return Ok(()),
                Progress::Made => patience.pause([]).await?,
                Progress::Held(obstacle) => patience.pause([(removal.name.as_str(), obstacle)]).await?,
            }
            live = self.look().await?;
        }
    }

    /// Goes by what a control plane that stays can see.
    async fn next_part(&self, removal: &Change, live: &Live) -> Result<Progress> {
        let (doc, name) = (&self.doc, removal.name.as_str());
        let did =
            |part: &str| self.did(Change::new(Action::Delete, Resource::Node, name).impact(removal.impact).note(part));
        // A cluster that was never started has nothing to leave.
        if quorum::control_planes(doc).all(|it| quorum::has_data(doc, &live.cluster, it) == Some(false)) {
            return Ok(Progress::Out);
        }
        let others = || quorum::control_planes(doc).filter(|other| *other != name);
        let survivor = others().find_map(|other| live.client(other).zip(live.cluster.etcd(other)?.members.as_ref()));
        let Some((survivor, members)) = survivor else {
            if others().all(|other| self.not_running(other).is_some()) {
                self.check_running(others(), &format!("it is needed to take {name} out of the cluster"))?;
            }
            return Ok(Progress::Held("no other control plane has a healthy etcd".into()));
        };

        let ip = doc.node(name).map(|node| node.ip).or_else(|| doc.retired.iter().find(|node| node.name == name)?.ip);
        let is_control_plane = quorum::control_planes(doc).any(|it| it == name);
        if let Some(member) = members.iter().find(|member| is_control_plane && member.is(name, ip)) {
            let removed = match live.client(name).filter(|_| live.cluster.is_healthy_member(name)) {
                Some(itself) => itself.etcd_leave().await,
                None => survivor.etcd_remove_member(member.id).await,
            };
            // etcd refuses membership changes for some seconds after any peer connects.
            return match removed.map(|()| did("its etcd member")) {
                Ok(()) => Ok(Progress::Made),
                Err(error) if error.failure == Failure::Denied => Err(error.into()),
                Err(error) => Ok(Progress::Held(format!("it cannot leave etcd yet: {}", error.detail))),
            };
        }

        let Some(api) = live.api.as_ref().filter(|_| live.cluster.kubernetes.is_ok()) else {
            let reason = live.cluster.kubernetes.as_ref().err().cloned().unwrap_or_default();
            return Ok(Progress::Held(format!("Kubernetes does not answer: {reason}")));
        };
        match api.delete_node(live.cluster.kube_name(name)).await {
            Ok(was_there) => {
                if was_there {
                    did("its Kubernetes Node");
                }
                Ok(Progress::Out)
            }
            Err(error) if error.is_transient() => Ok(Progress::Held(error.to_string())),
            Err(error) => Err(error.into()),
        }
    }
}

enum Progress {
    Out,
    Made,
    /// Why the next part must be tried again.
    Held(String),
}
