//! What is rendered is read back as it was meant, and an edit is seen.

use std::path::Path;

use milner_core::{Document, config};
use milner_plan::host::Hardware;
use milner_plan::{Host, domains, network as wanted};

use super::by_hand::ByHand;
use super::{domain, network};

fn spec(arch: &str, accel: &str) -> (Document, Hardware) {
    let text = format!(
        "host = {{ arch = '{arch}', accel = '{accel}', data_root = \"/a & b's\" }}\nworkers.volumes.data = '1GiB'"
    );
    let doc = config::from_text(&text, Path::new("/")).unwrap();
    let hardware = domains::hardware(&doc, &Host { iso: "talos.iso".into(), ..Host::default() }, &doc.nodes[1]);
    (doc, hardware)
}

#[test]
fn a_domain_is_read_back_as_it_was_rendered() {
    for (arch, accel) in [("amd64", "kvm"), ("amd64", "tcg"), ("arm64", "kvm"), ("arm64", "tcg")] {
        let (_, hardware) = spec(arch, accel);
        let xml = domain::render("milner", "milner-worker-1", None, &hardware, &ByHand::default());
        let parsed = domain::parse(&xml, "milner").unwrap();
        assert_eq!((parsed.hardware, parsed.owner.as_deref()), (hardware, Some("milner")));
        assert_eq!(xml.contains("host-passthrough"), accel == "kvm");
        assert_eq!(xml.matches("pcie-root-port").count(), 6, "one for each device, and none spare");
    }
}

#[test]
fn an_edit_that_would_stop_talos_is_seen() {
    let xml = domain::render("milner", "milner-worker-1", None, &spec("amd64", "kvm").1, &ByHand::default());
    for (from, to, part) in [
        ("enabled='no' name='enrolled-keys'", "enabled='yes' name='enrolled-keys'", "firmware"),
        ("host-passthrough", "host-model", "cpu"),
        ("<boot order='1'/>", "<boot order='3'/>", "boot order"),
        ("bus='virtio'", "bus='sata'", "disk bus"),
        ("virtio-scsi", "lsilogic", "cdrom"),
        ("<rom enabled='no'/>", "<link state='down'/>", "network card"),
        ("console=ttyS0", "quiet", "console"),
        ("org.qemu.guest_agent.0", "other", "guest agent"),
    ] {
        assert_eq!(domain::parse(&xml.replace(from, to), "milner").unwrap().hardware.edited, [part].into());
    }
}

#[test]
fn a_host_device_and_a_shared_folder_are_kept_and_an_own_disk_without_its_serial_is_not() {
    let (_, hardware) = spec("arm64", "kvm");
    let render = |by_hand: &ByHand| domain::render("milner", "milner-worker-1", None, &hardware, by_hand);
    let theirs = "<hostdev type='usb'><source/><boot order='1'/></hostdev><filesystem><source dir='/a'/></filesystem>";
    let edited = render(&ByHand::default())
        .replace("</devices>", &format!("{theirs}</devices><memoryBacking><access mode='shared'/></memoryBacking>"))
        .replace("<serial>vol-data</serial>", "");
    let again = render(&ByHand::of(&edited, |path| hardware.uses(path)).unwrap());
    let attached_by_hand = vec!["hostdev".into(), "filesystem".into()];
    assert_eq!(domain::parse(&again, "milner").unwrap().hardware, Hardware { attached_by_hand, ..hardware.clone() });
    assert!(again.contains("mode='shared'") && again.matches("<boot order='1'/>").count() == 1, "{again}");
}

#[test]
fn a_network_is_read_back_as_it_was_rendered() {
    let (doc, _) = spec("arm64", "kvm");
    let reservations: Vec<_> = doc.nodes.iter().map(wanted::reservation).collect();
    let parsed = network::parse(&network::render(&doc, None, &reservations), "milner").unwrap();
    assert_eq!(parsed, (Some("milner".into()), wanted::wiring(&doc, reservations)));
}

#[test]
fn a_strangers_network_has_no_owner_and_shows_its_subnet() {
    let xml = "<network><name>default</name><ip address='192.168.122.1' netmask='255.255.255.0'/><ip address='10.0.0.1'/></network>";
    let (owner, wiring) = network::parse(xml, "milner").unwrap();
    assert_eq!((owner, format!("{:?}", wiring.addresses)), (None, "[192.168.122.1/24, 10.0.0.1/8]".into()));
}
