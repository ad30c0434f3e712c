//! The Kubernetes version of each component in a config.
