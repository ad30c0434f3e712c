//! The XML of the record: a network that has no addresses and is never started.

use milner_model::record::Record;
use milner_model::{Code, Error, Result, names};

use super::element::{Element, element};
use super::metadata;

/// Its bridge is named only so that libvirt does not set a `virbr` name aside for it.
pub(crate) fn render(cluster: &str, uuid: Option<&str>, record: &Record) -> Result<String> {
    let mut mark = metadata::mark("record", cluster);
    mark.text = serde_json::to_string(record).map_err(|cause| damaged(cluster, &cause))?;
    let bridge = element("bridge").with("name", format!("record-{}", names::digest(cluster)));
    let network = metadata::object("network", &names::record_network(cluster), uuid, mark);
    Ok(network.add(bridge).to_xml())
}

/// The cluster and its record, if this network is one. Another cluster's may be unreadable, and
/// then lists nothing.
pub(crate) fn parse(xml: &str, cluster: &str) -> Result<Option<(String, Record)>> {
    let root = Element::parse(xml)?;
    let Some(mark) = metadata::find(&root, "record", cluster)? else {
        return Ok(None);
    };
    let owner = mark.get("cluster").unwrap_or_default();
    if root.text_at("name") != Some(&names::record_network(owner)) {
        return Ok(None);
    }
    match serde_json::from_str(&mark.text) {
        Err(cause) if owner == cluster => Err(damaged(cluster, &cause)),
        record => Ok(Some((owner.to_owned(), record.unwrap_or_default()))),
    }
}

fn damaged(cluster: &str, cause: &serde_json::Error) -> Error {
    Error::failed(
        Code::BadRecord,
        format!(
            "the metadata of the network {} is damaged: {cause}",
            names::record_network(cluster)
        ),
        "undefine that network with virsh; the next run writes it again from the pools' markers",
    )
}

#[cfg(test)]
mod tests {
    use milner_model::record::{Class, FileState, marker, parse_marker};

    use super::*;

    /// Hosts hold records like this one. Every later release must read it.
    const FORMAT_1: &str = r#"<network><name>milner-lab-record</name><metadata>
        <milner:record xmlns:milner="urn:milner:libvirt" format="1" cluster="lab">{"secrets_dir":"/s","pools":{
        "/d &amp; e/images":{"class":"disposable","name":"i","mount":"/d &amp; e","state":"marked","files":{
          "lab-cp-1-disk.qcow2":{"state":"ready","installed":{"arch":"arm64","ip":"10.5.0.2"}},
          "milner-talos-v1.13.9-arm64-41b805ea.iso":{"state":"pending","installed":null}}},
        "/v":{"class":"persistent","name":"v","mount":null,"state":"opening","files":{
          "lab-worker-1-data.qcow2":{"state":"moved","installed":null}}}}}</milner:record></metadata></network>"#;

    #[test]
    fn format_1_is_read_whole_and_survives_being_written() {
        let (cluster, record) = parse(FORMAT_1, "lab").unwrap().unwrap();
        let files: Vec<_> = record
            .files()
            .map(|(file, entry)| (file.class, entry.state, entry.installed.is_some()))
            .collect();
        let expected = [
            (Class::Disposable, FileState::Ready, true),
            (Class::Disposable, FileState::Pending, false),
            (Class::Persistent, FileState::Moved, false),
        ];
        assert_eq!(files, expected);
        assert!(
            record.bases.is_empty() && !render("lab", None, &record).unwrap().contains("bases")
        );
        assert_eq!(
            parse(&render("lab", None, &record).unwrap(), "lab").unwrap(),
            Some((cluster, record))
        );
        assert_eq!(
            marker("lab", Class::Persistent),
            "milner.v1.lab.persistent.marker"
        );
        assert_eq!(
            parse_marker("milner.v2.lab.persistent.marker"),
            Some((2, "lab"))
        );
    }

    #[test]
    fn a_newer_format_is_refused_only_by_its_own_cluster() {
        let newer = FORMAT_1
            .replace("format=\"1\"", "format=\"2\"")
            .replace("\"pools\"", "\"other\"");
        assert_eq!(parse(&newer, "lab").unwrap_err().code, Code::NewerFormat);
        assert_eq!(
            parse(&newer, "another").unwrap(),
            Some(("lab".into(), Record::default()))
        );
    }
}
