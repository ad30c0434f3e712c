//! Secrets from talosctl and Terraform.
