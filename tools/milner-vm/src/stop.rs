//! `milner-vm stop`: shuts the workers down, and then the control planes.

use milner_cli::RecordChange;
use milner_model::{Change, Error, Request, Result, names};

use crate::session::Session;
use crate::shutdown::PowerCut;

impl Session {
    pub fn stop(&mut self, force: bool) -> Result<()> {
        let stops = milner_plan::plan(self.doc.scope(), &Request::Stop { force })?.changes;
        if let Err(mut refusal) = self.input.require(&self.doc, &stops) {
            refusal.hint = "run `just stop`, which asks, or give this tool --yes".into();
            return Err(refusal);
        }
        let cut = if force {
            PowerCut::Always
        } else {
            PowerCut::Never
        };
        let role = |stop: &Change| names::role_of(&self.host.cluster, &stop.name);
        for group in stops.chunk_by(|one, next| role(one) == role(next)) {
            let names: Vec<&str> = group.iter().map(|stop| stop.name.as_str()).collect();
            let mut errors = Vec::new();
            for (stop, outcome) in group.iter().zip(self.shut_down_all(&names, cut)) {
                match outcome {
                    Ok(()) => self.doc.did(Change {
                        note: None,
                        ..stop.clone()
                    }),
                    Err(error) => errors.push(error),
                }
            }
            Error::gather(errors)?;
        }
        Ok(())
    }
}
