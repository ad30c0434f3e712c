//! The XML of the record: a network that has no addresses and is never started.

use milner_core::{Error, Result, names};
use milner_plan::record::Record;

use super::{at, metadata, ownership, read, uuid_line};

/// Its bridge is named only so that libvirt does not set a `virbr` name aside for it.
pub(crate) fn render(cluster: &str, uuid: Option<&str>, record: &Record) -> Result<String> {
    let json = serde_json::to_string(record).map_err(|cause| damaged(cluster, &cause))?;
    Ok(format!(
        "<network>
  <name>{name}</name>{uuid}
  <metadata>
    <milner:record {ownership}>{json}</milner:record>
  </metadata>
  <bridge name='record-{digest}'/>
</network>
",
        name = names::record_network(cluster),
        uuid = uuid_line(uuid),
        ownership = ownership(cluster),
        json = quick_xml::escape::partial_escape(json),
        digest = names::digest(cluster),
    ))
}

/// The cluster and its record, if this network is one. Another cluster's may be unreadable, and then lists nothing.
pub(crate) fn parse(xml: &str, cluster: &str) -> Result<Option<(String, Record)>> {
    let xml = read(xml)?;
    let root = xml.root_element();
    let Some(element) = metadata(root, "record", cluster)? else {
        return Ok(None);
    };
    let owner = element.attribute("cluster").unwrap_or_default();
    if at(root, "name").and_then(|name| name.text()) != Some(&names::record_network(owner)) {
        return Ok(None);
    }
    match serde_json::from_str(element.text().unwrap_or_default()) {
        Err(cause) if owner == cluster => Err(damaged(cluster, &cause)),
        record => Ok(Some((owner.to_owned(), record.unwrap_or_default()))),
    }
}

fn damaged(cluster: &str, cause: &serde_json::Error) -> Error {
    Error::failed(
        "bad-record",
        format!("the metadata of the network {} is damaged: {cause}", names::record_network(cluster)),
        "undefine that network with virsh; the next run writes it again from the pools' markers",
    )
}
