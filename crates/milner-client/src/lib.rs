//! Talks to Talos nodes and to Kubernetes.
