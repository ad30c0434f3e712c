//! How much of Kubernetes is real in this lab, as the options of `scripts/lab` say.

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Level {
    /// Only the API server.
    Api,
    /// Also its admission, the controller-manager and the scheduler.
    Controllers,
    /// Also the kubelet, containerd and kube-proxy.
    Containers,
}

impl Level {
    pub fn of_lab() -> Self {
        match std::env::var("LAB_KUBERNETES").as_deref() {
            Ok("controllers") => Self::Controllers,
            Ok("containers") => Self::Containers,
            _ => Self::Api,
        }
    }
}
