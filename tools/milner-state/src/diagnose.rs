//! What holds each node back, from its console and its Talos API.

use milner_client::Live;
use milner_core::{Document, Finding};
use milner_host::Libvirt;
use milner_plan::Host;

pub async fn nodes(_doc: &Document, _libvirt: &Libvirt, _host: &Host, _live: &Live) -> Vec<Finding> {
    Vec::new()
}
