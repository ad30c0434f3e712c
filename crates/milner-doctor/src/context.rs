//! What a check can look at, and what it answers.

use milner_model::{Code, Error, Finding, HostStatus, Scope};

use crate::connection::Observation;
use crate::system::System;

pub(crate) type Checked = Result<Vec<Finding>, CannotCheck>;

/// Why a check cannot be made, and what would let it.
#[derive(Debug)]
pub(crate) struct CannotCheck {
    reason: String,
    fix: String,
}

impl CannotCheck {
    pub fn new(reason: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            fix: fix.into(),
        }
    }

    pub fn about(&self, code: Code) -> Finding {
        code.unchecked(&self.reason, &self.fix)
    }
}

impl From<Error> for CannotCheck {
    fn from(error: Error) -> Self {
        Self::new(error.message, error.hint)
    }
}

/// Who the findings are for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Doctor,
    /// A plan that is about to be carried out.
    Preflight,
}

pub(crate) struct Context<'a> {
    pub purpose: Purpose,
    pub scope: Scope<'a>,
    pub system: &'a System,
    pub observation: Option<Observation<'a>>,
}

impl Context<'_> {
    /// This machine, if it is the libvirt host.
    pub fn local_system(&self) -> Result<&System, CannotCheck> {
        if self.scope.host.remote().is_some() {
            let fix = format!(
                "{} sees to most of them; `just doctor` there checks all",
                self.scope.host.setup()
            );
            return Err(CannotCheck::new(
                "these need milner on the host itself",
                fix,
            ));
        }
        if self.system.is_container_without_libvirt && self.observation.is_some() {
            return Err(CannotCheck::new(
                "libvirt is outside this container",
                "run `just doctor` on the host",
            ));
        }
        Ok(self.system)
    }

    pub fn observation(&self) -> Result<Observation<'_>, CannotCheck> {
        let fix = "see to libvirt, then run `just doctor`";
        self.observation
            .ok_or(CannotCheck::new("libvirt does not answer", fix))
    }

    pub fn host(&self) -> Result<&HostStatus, CannotCheck> {
        Ok(self.observation()?.host)
    }

    /// The host, where the folders and interfaces that were seen are its own.
    pub fn local_host(&self) -> Result<&HostStatus, CannotCheck> {
        if self.scope.host.remote().is_none() {
            self.local_system()?;
        }
        self.host()
    }
}
