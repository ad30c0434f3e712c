//! Taking over what Terraform or virt-install made.
