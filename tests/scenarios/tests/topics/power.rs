//! Stopping and starting the cluster.
