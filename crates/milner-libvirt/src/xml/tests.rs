//! What is rendered is read back as it was meant, and an edit is seen.

use std::path::Path;

use milner_model::host::{Disk, Hardware};
use milner_model::{Document, HostStatus, Result, Size, names};
use milner_plan::{domains, network as wanted};

use super::by_hand::ByHand;
use super::{Element, adopted, domain, hardware, network};

fn parse(xml: &str, cluster: &str) -> Result<hardware::Parsed> {
    hardware::parse(&Element::parse(xml)?, cluster)
}

fn spec(arch: &str, accel: &str) -> (Document, Hardware) {
    let text = format!(
        "host = {{ arch = '{arch}', accel = '{accel}', data_root = \"/a & b's\" }}\nworkers.volumes.data = '1GiB'"
    );
    let doc = Document::from(milner_config::from_text(&text, Path::new("/")).unwrap());
    let hardware = domains::hardware(
        doc.scope(),
        &HostStatus {
            iso: "talos.iso".into(),
            ..HostStatus::default()
        },
        &doc.spec.nodes[1],
    );
    (doc, hardware)
}

#[test]
fn a_domain_is_read_back_as_it_was_rendered() {
    for (arch, accel) in [
        ("amd64", "kvm"),
        ("amd64", "tcg"),
        ("arm64", "kvm"),
        ("arm64", "tcg"),
    ] {
        let (_, hardware) = spec(arch, accel);
        let xml = domain::render(
            "milner",
            "milner-worker-1",
            None,
            &hardware,
            &ByHand::default(),
        );
        let parsed = parse(&xml, "milner").unwrap();
        assert_eq!(
            (parsed.hardware, parsed.owner.as_deref()),
            (hardware, Some("milner"))
        );
        assert_eq!(xml.contains("host-passthrough"), accel == "kvm");
        assert_eq!(
            xml.matches("pcie-root-port").count(),
            6,
            "one for each device, and none spare"
        );
    }
}

#[test]
fn an_edit_that_would_stop_talos_is_seen() {
    let xml = domain::render(
        "milner",
        "milner-worker-1",
        None,
        &spec("amd64", "kvm").1,
        &ByHand::default(),
    );
    for (from, to, part) in [
        (
            "enabled='no' name='enrolled-keys'",
            "enabled='yes' name='enrolled-keys'",
            "firmware",
        ),
        ("host-passthrough", "host-model", "cpu"),
        ("<boot order='1'/>", "<boot order='3'/>", "boot order"),
        ("bus='virtio'", "bus='sata'", "disk bus"),
        ("virtio-scsi", "lsilogic", "cdrom"),
        (
            "<rom enabled='no'/>",
            "<link state='down'/>",
            "network card",
        ),
        ("console=ttyS0", "quiet", "console"),
        ("org.qemu.guest_agent.0", "other", "guest agent"),
    ] {
        assert_eq!(
            parse(&xml.replace('"', "'").replace(from, to), "milner")
                .unwrap()
                .hardware
                .edited,
            [part].into()
        );
    }
}

#[test]
fn a_host_device_and_a_shared_folder_are_kept_and_an_own_disk_without_its_serial_is_not() {
    let (_, hardware) = spec("arm64", "kvm");
    let render =
        |by_hand: &ByHand| domain::render("milner", "milner-worker-1", None, &hardware, by_hand);
    let theirs = "<hostdev type='usb'><source/><boot order='1'/></hostdev><filesystem><source dir='/a'/></filesystem>";
    let edited = render(&ByHand::default())
        .replace(
            "</devices>",
            &format!("{theirs}</devices><memoryBacking><access mode='shared'/></memoryBacking>"),
        )
        .replace("<serial>vol-data</serial>", "");
    let again = render(&ByHand::of(&edited, |path| hardware.uses(path)).unwrap());
    let attached_by_hand = vec!["hostdev".into(), "filesystem".into()];
    assert_eq!(
        parse(&again, "milner").unwrap().hardware,
        Hardware {
            attached_by_hand,
            ..hardware.clone()
        }
    );
    assert!(
        again.contains(r#"mode="shared""#) && again.matches(r#"<boot order="1"/>"#).count() == 1,
        "{again}"
    );
}

#[test]
fn a_network_is_read_back_as_it_was_rendered() {
    let (doc, _) = spec("arm64", "kvm");
    let reservations: Vec<_> = doc.spec.nodes.iter().map(wanted::reservation).collect();
    let parsed = network::parse(
        &network::render(
            doc.scope(),
            None,
            &wanted::wiring(doc.scope(), reservations.clone()),
        ),
        "milner",
    )
    .unwrap();
    assert_eq!(
        parsed,
        (
            Some("milner".into()),
            wanted::wiring(doc.scope(), reservations)
        )
    );
}

#[test]
fn a_strangers_network_has_no_owner_and_shows_its_subnet() {
    let xml = "<network><name>default</name><ip address='192.168.122.1' netmask='255.255.255.0'/><ip address='10.0.0.1'/></network>";
    let (owner, wiring) = network::parse(xml, "milner").unwrap();
    assert_eq!(
        (owner, format!("{:?}", wiring.addresses)),
        (None, "[192.168.122.1/24, 10.0.0.1/8]".into())
    );
}

/// As virt-install leaves one, with other programs' metadata and QEMU's own namespace.
const THEIRS: &str = r#"<domain type="kvm" xmlns:qemu="urn:qemu">
  <name>cp</name>
  <metadata xmlns:app="urn:app">
    <app:note app:by="me &amp; you">keep <app:b>this</app:b> too</app:note>
    <old:node xmlns:old="urn:milner:libvirt" format="1" cluster="lab" name="cp" address="" adopted="yes"/>
  </metadata>
  <memory unit="KiB">2097152</memory>
  <currentMemory unit="KiB">2097152</currentMemory>
  <vcpu placement="static" cpuset="0-3" current="1">2</vcpu>
  <os><type arch="aarch64">hvm</type><nvram>/nvram</nvram></os>
  <cpu mode="host-passthrough"><topology cores="2"/></cpu>
  <devices>
    <disk type="volume" device="disk"><source pool="p" volume="cp.qcow2"/><target dev="vda"/><boot order="2"/></disk>
    <disk type="file" device="disk"><source file="/old"/><target dev="vdb"/><serial>vol-old</serial></disk>
    <disk type="file" device="cdrom"><source file="/talos.iso"/><target dev="sda"/><boot order="1"/></disk>
    <interface type="network"><mac address="52:54:00:00:00:01"/><source network="theirs"/><mtu size="9000"/></interface>
    <tpm model="tpm-tis"/>
  </devices>
  <qemu:commandline><qemu:arg value="-x"/></qemu:commandline>
</domain>"#;

#[test]
fn an_adopted_vm_changes_as_wanted_and_keeps_the_rest() {
    let from = parse(THEIRS, "lab").unwrap().hardware;
    assert!(from.adopted && from.boots_iso_first);
    let disk = |path: &str, serial: &str| Disk {
        path: path.into(),
        serial: serial.into(),
    };
    let to = Hardware {
        memory: Size::gib(4),
        vcpus: 3,
        address: "10.5.0.2/24".parse().ok(),
        mac: "52:54:00:00:00:02".parse().ok(),
        network: Some("ours".into()),
        disks: vec![
            disk("/a & b/cp.qcow2", names::SYSTEM_SERIAL),
            disk("/new", "vol-new"),
        ],
        boots_iso_first: false,
        pools: Default::default(),
        ..from.clone()
    };
    let edited = adopted::domain("lab", "cp", THEIRS, &from, &to).unwrap();
    assert_eq!(parse(&edited, "lab").unwrap().hardware, to);
    for kept in [
        r#"<domain type="kvm" xmlns:qemu="urn:qemu">"#,
        r#"<metadata xmlns:app="urn:app">"#,
        r#"<app:note app:by="me &amp; you">keep <app:b>this</app:b> too</app:note>"#,
        r#"<vcpu cpuset="0-3">3</vcpu>"#,
        "<nvram>/nvram</nvram>",
        r#"<mtu size="9000"/>"#,
        r#"<tpm model="tpm-tis"/>"#,
        r#"<qemu:commandline><qemu:arg value="-x"/></qemu:commandline>"#,
        &format!("<serial>{}</serial>", names::SYSTEM_SERIAL),
    ] {
        assert!(edited.contains(kept), "expected {kept} in\n{edited}");
    }
    for gone in [
        "old:node",
        "currentMemory",
        "topology",
        "order=",
        r#"type="volume""#,
    ] {
        assert!(!edited.contains(gone), "{gone} is in\n{edited}");
    }
}

#[test]
fn the_marks_are_those_of_format_1() {
    assert_eq!(
        adopted::mark("lab", "cp", "10.5.0.2/24".parse().ok()),
        r#"<node format="1" cluster="lab" name="cp" address="10.5.0.2/24" adopted="yes"/>"#
    );
    let marked = adopted::network("lab", "<network/>").unwrap();
    let mark = r#"<milner:network xmlns:milner="urn:milner:libvirt" format="1" cluster="lab"/>"#;
    assert_eq!(
        marked,
        format!("<network><metadata>{mark}</metadata></network>")
    );
}
