//! What stands between a node and being ready.

use std::fmt;

use crate::Code;
use crate::cluster::{Cluster, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub layer: Layer,
    /// What the node or the network said. On the way up it is often an error that is about to pass.
    pub detail: String,
}

/// The part that is not there yet, from the bottom up.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Layer {
    #[strum(to_string = "Talos does not answer")]
    Answer,
    #[strum(to_string = "Talos does not answer to our secrets")]
    Secrets,
    #[strum(to_string = "Talos has no config")]
    Config,
    #[strum(to_string = "Talos is {0}")]
    Stage(Stage),
    #[strum(to_string = "etcd is not healthy")]
    Etcd,
    #[strum(to_string = "the API server is not ready")]
    ApiServer,
    #[strum(to_string = "Kubernetes does not answer")]
    Kubernetes,
    #[strum(to_string = "its kubelet has not registered the Node")]
    Registration,
    #[strum(to_string = "its kubelet has not reported since the boot")]
    KubeletReport,
    #[strum(to_string = "Talos has not uncordoned it yet")]
    Uncordon,
    #[strum(to_string = "the Node is not Ready")]
    Node,
    #[strum(to_string = "its kubelet has not set the label {0}")]
    Label(String),
    #[strum(to_string = "Talos has not finished booting")]
    EndOfBoot,
    #[strum(to_string = "the control plane's pods are not ready")]
    ControlPlanePods,
    /// One of Talos's own services or conditions, which Kubernetes can do without.
    #[strum(to_string = "Talos is not ready")]
    Conditions,
    /// Something that one verb waits for, in its own words.
    #[strum(to_string = "{0}")]
    Other(String),
}

impl Layer {
    pub fn because(self, detail: impl fmt::Display) -> Obstacle {
        Obstacle {
            layer: self,
            detail: detail.to_string(),
        }
    }

    /// With all that the node's Talos says it is waiting for.
    pub fn on(self, cluster: &Cluster, node: &str) -> Obstacle {
        self.because(
            cluster
                .facts(node)
                .map(|facts| facts.causes())
                .unwrap_or_default(),
        )
    }

    /// The code that `health` gives for it.
    pub fn code(&self) -> Code {
        match self {
            Self::Answer => Code::TalosUnreachable,
            Self::Secrets => Code::WrongSecrets,
            Self::Config | Self::Stage(_) | Self::EndOfBoot => Code::TalosNotRunning,
            Self::Etcd => Code::EtcdUnhealthy,
            Self::ApiServer | Self::Kubernetes => Code::ApiNotReady,
            Self::Registration
            | Self::KubeletReport
            | Self::Uncordon
            | Self::Node
            | Self::Label(_) => Code::NodeNotReady,
            Self::ControlPlanePods | Self::Conditions => Code::TalosNotReady,
            Self::Other(_) => Code::NotReady,
        }
    }
}

impl From<Layer> for Obstacle {
    fn from(layer: Layer) -> Self {
        layer.because("")
    }
}

impl Obstacle {
    pub fn other(what: impl fmt::Display) -> Self {
        Layer::Other(what.to_string()).into()
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.detail.as_str() {
            "" => write!(f, "{}", self.layer),
            detail => write!(f, "{}: {detail}", self.layer),
        }
    }
}
