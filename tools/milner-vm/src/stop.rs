//! `milner-vm stop`: shuts the workers down, and then the control planes.

use milner_cli::RecordChange;
use milner_model::{Change, Error, Request, Result, Role};
use milner_plan::{placement, stop};

use crate::fleet::Fleet;
use crate::session::{Session, names};
use crate::shutdown::PowerCut;

impl Fleet {
    pub fn stop(&mut self, force: bool) -> Result<()> {
        let stops = milner_plan::plan(self.doc.scope(), &Request::Stop { force })?.changes;
        if let Err(mut refusal) = self.input.require(&self.doc, &stops) {
            refusal.hint = "run `just stop`, which asks, or give this tool --yes".into();
            return Err(refusal);
        }
        for role in [Role::Worker, Role::ControlPlane] {
            self.on_each(|host| host.stop(role, force))?;
        }
        placement::check_selection_is_in_reach(self.doc.scope())
    }
}

impl Session {
    fn stop(&mut self, role: Role, force: bool) -> Result<()> {
        let stops = stop::nodes(self.doc.scope(), &self.host, role, force);
        let cut = if force {
            PowerCut::Always
        } else {
            PowerCut::Never
        };
        let outcomes = self.shut_down_all(&names(&stops), cut);
        let mut errors = Vec::new();
        for (stop, outcome) in stops.into_iter().zip(outcomes) {
            match outcome {
                Ok(()) => self.doc.did(Change {
                    note: None,
                    ..stop.change
                }),
                Err(error) => errors.push(error),
            }
        }
        Error::gather(errors)
    }
}
