//! Takes and recovers snapshots of etcd.
