//! `milner-vm stop`.

use milner_core::pipe::{Input, Output};
use milner_core::{Action, Change, Error, Impact, Resource, Result, Role, names};

use crate::power::Cut;
use crate::session::Session;

#[derive(clap::Args)]
pub struct Options {
    /// Cut the power of a node that does not shut down in time
    #[arg(long)]
    force: bool,
    /// Only list what would stop, as a plan for `milner-state approve`
    #[arg(long)]
    plan: bool,
}

pub fn run(input: &Input, options: &Options) -> Result<Output> {
    Session::run(input.read()?, input, |session| session.stop(options))
}

impl Session<'_> {
    fn stop(&mut self, options: &Options) -> Result<()> {
        // A control plane goes last, so that the workers can still tell it of their pods.
        let groups = [Role::Worker, Role::ControlPlane].map(|role| self.stops(role, options.force));
        if options.plan {
            self.doc.changes = groups.concat();
            return Ok(());
        }
        self.input.require(&self.doc, groups.iter().flatten()).map_err(|refusal| Error {
            hint: "run `just stop`, which asks, or give this tool --yes".into(),
            ..refusal
        })?;
        let cut = if options.force { Cut::Always } else { Cut::Never };
        for group in groups {
            let names: Vec<&str> = group.iter().map(|change| change.name.as_str()).collect();
            let mut errors = Vec::new();
            for (change, outcome) in group.iter().zip(self.shut_down(&names, cut)) {
                errors.extend(outcome.map(|()| self.doc.did(Change { note: None, ..change.clone() })).err());
            }
            Error::gather(errors)?;
        }
        Ok(())
    }

    /// Without a filter, the nodes that the config no longer names stop too.
    fn stops(&self, role: Role, force: bool) -> Vec<Change> {
        let doc = &self.doc;
        let is_meant = |name: &str| doc.is_selected(name) || (!doc.filtered && doc.selects_all());
        let how = if force { "cleanly, or else by cutting its power" } else { "cleanly" };
        (self.host.own_domains())
            .filter(|it| it.live.is_some() && is_meant(&it.name) && names::role_of(&doc.cluster.name, &it.name) == role)
            .map(|it| Change::new(Action::Stop, Resource::Domain, &it.name).impact(Impact::Restart).note(how))
            .collect()
    }
}
