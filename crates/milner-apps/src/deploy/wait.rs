//! What a deploy waits for, and for how long that is of use.

use std::fmt::Display;
use std::time::{Duration, Instant};

use kube::api::DynamicObject;
use milner_model::{Code, Error};
use milner_talos_api::kubernetes::{Prospect, Trouble, Workload};

use crate::object::Id;

/// A pull that has failed or a pod that has crashed gets a few more tries in this time.
const STUCK_LIMIT: Duration = Duration::from_secs(60);
/// A new definition, webhook or ServiceAccount takes a moment to be of use.
const REFUSED_LIMIT: Duration = Duration::from_secs(10);
/// A changed schema takes less.
const INVALID_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Outlook {
    /// It is on its way.
    Coming,
    /// It has been applied, and may need what is about to be removed.
    CrowdedOut,
    /// It has been applied, and only something else that comes up can help it.
    Stuck,
    /// It cannot be applied, unless something else that comes up brings what it lacks.
    Refused,
    /// It cannot be applied, unless a change of this deploy makes it valid.
    Invalid,
    /// It has run, and failed.
    Failed,
}

pub struct Wait {
    pub subject: String,
    /// For the progress line.
    pub state: String,
    pub(super) outlook: Outlook,
    /// What is reported if the deploy gives up.
    error: Error,
}

impl Wait {
    pub(super) fn new(subject: impl Display, outlook: Outlook, error: Error) -> Self {
        Self {
            subject: subject.to_string(),
            state: match outlook {
                Outlook::Refused | Outlook::Invalid => "it is refused so far".into(),
                _ => "it is not ready yet".into(),
            },
            outlook,
            error,
        }
    }

    pub(super) fn for_workload(workload: &Workload, trouble: Trouble) -> Self {
        let message = format!("the {workload} is not ready: {}", trouble.cause);
        let hint = "`kubectl describe` and `kubectl logs` on its pod show more; \
                    `just up` carries on from here, and MILNER_TIMEOUT=30m allows a slow start more time";
        let error = Error::failed(Code::WorkloadNotReady, message, hint);
        let mut wait = Self::new(workload, outlook_of(&trouble), error);
        if trouble.prospect != Prospect::Passing {
            wait.state = trouble.cause;
        }
        wait
    }

    pub(super) fn for_cni(node: &str, trouble: &Trouble) -> Self {
        let message = format!("{node} is not Ready: {}", trouble.cause);
        let hint = "the config turns the default CNI off, so [charts] or `manifests` must have one that runs";
        Self::new(
            node,
            outlook_of(trouble),
            Error::failed(Code::NoCni, message, hint),
        )
    }

    pub(super) fn for_deletion(id: &Id, object: &DynamicObject) -> Self {
        let finalizers = object.metadata.finalizers.clone().unwrap_or_default();
        let mut message = format!("the {id} is being deleted, and has not gone");
        if !finalizers.is_empty() {
            message += &format!(": it is held by {}", finalizers.join(", "));
        }
        let hint = "`kubectl describe` shows what still uses it; `just up` carries on from here";
        let error = Error::failed(Code::Timeout, message, hint);
        Self {
            state: "it is being deleted".into(),
            ..Self::new(id, Outlook::Stuck, error)
        }
    }
}

fn outlook_of(trouble: &Trouble) -> Outlook {
    match trouble.prospect {
        Prospect::Passing => Outlook::Coming,
        Prospect::CrowdedOut => Outlook::CrowdedOut,
        Prospect::Lasting => Outlook::Stuck,
        Prospect::Final => Outlook::Failed,
    }
}

/// The errors to report, causes before their effects.
pub(super) fn worst(mut waits: Vec<Wait>) -> impl Iterator<Item = Error> {
    if waits.iter().any(|wait| wait.outlook >= Outlook::Invalid) {
        waits.retain(|wait| wait.outlook >= Outlook::Refused);
    }
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.outlook));
    waits.into_iter().map(|wait| wait.error)
}

pub(super) struct Patience {
    deadline: Instant,
    pub last_change: Instant,
    last_coming: Instant,
}

impl Patience {
    pub fn new(timeout: Duration) -> Self {
        let now = Instant::now();
        Self {
            deadline: now
                .checked_add(timeout)
                .unwrap_or(now + Duration::from_secs(1 << 30)),
            last_change: now,
            last_coming: now,
        }
    }

    /// A helm that is at work may yet succeed, or bring the schema that an invalid object lacks.
    pub fn is_over(&mut self, waits: &[Wait], helm_is_idle: bool) -> bool {
        let has = |outlook| waits.iter().any(|wait| wait.outlook == outlook);
        if has(Outlook::Coming) {
            self.last_coming = Instant::now();
        }
        let quiet_for = self.last_coming.max(self.last_change).elapsed();
        let is_hopeless = if has(Outlook::Stuck) || has(Outlook::CrowdedOut) {
            quiet_for > STUCK_LIMIT
        } else {
            helm_is_idle && quiet_for > REFUSED_LIMIT
        };
        let has_failed = has(Outlook::Invalid) || has(Outlook::Failed);
        is_hopeless
            || has_failed && helm_is_idle && self.last_change.elapsed() > INVALID_LIMIT
            || Instant::now() > self.deadline
    }
}
