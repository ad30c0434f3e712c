//! A taint of a Kubernetes Node, written as kubectl takes it.

use std::fmt;
use std::str::FromStr;

use crate::labels;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Taint {
    pub key: String,
    /// May be empty.
    pub value: String,
    pub effect: Effect,
}

super::text::as_text!(Taint, "a taint such as \"gpu=true:NoSchedule\"");

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    /// It also evicts the pods that run.
    NoExecute,
}

impl Taint {
    /// `key:Effect`. A Node has at most one taint with each.
    pub fn id(&self) -> String {
        format!("{}:{}", self.key, self.effect)
    }

    /// Kubernetes sets and removes these by a Node's conditions.
    pub fn mirrors_a_condition(&self) -> bool {
        self.key.starts_with("node.kubernetes.io/")
    }

    /// Whether it keeps ordinary pods off a Node that is well.
    pub fn repels_pods(&self) -> bool {
        self.effect != Effect::PreferNoSchedule && !self.mirrors_a_condition()
    }
}

impl FromStr for Taint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (pair, effect) = text.rsplit_once(':').unwrap_or((text, ""));
        let Ok(effect) = effect.parse() else {
            return Err(format!(
                "the taint {text:?} must end in :NoSchedule, :PreferNoSchedule or :NoExecute"
            ));
        };
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        if !labels::is_valid(key, value) {
            return Err(format!(
                "Kubernetes refuses the taint {text:?}: write key=value:Effect or key:Effect, with a key and a value as a label has them"
            ));
        }
        Ok(Self {
            key: key.into(),
            value: value.into(),
            effect,
        })
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value.as_str() {
            "" => f.write_str(&self.id()),
            value => write!(f, "{}={value}:{}", self.key, self.effect),
        }
    }
}
