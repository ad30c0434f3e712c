//! Upgrades of Talos and Kubernetes, and rolling reboots.
