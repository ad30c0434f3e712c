//! libvirt's network hook, which joins hosts, on networks that are written by hand.

use milner_scenarios::{Lab, eventually, hosts_lab};

const HOOK: &str = "/usr/local/libexec/milner-link-v1";
const DEVICE: &str = "ml-1a2b3c4d";
const OWN_LINK: &str =
    "device='ml-1a2b3c4d' id='123456' address='100.64.0.1' over='tailscale0' peers='100.64.0.2'";
const IDAS_LINK: &str = "device='ml-1a2b3c4d' id='123456' address='100.64.0.2' over='wg0 tailscale0' peers='100.64.0.1 100.64.0.3'";

fn network(name: &str, gateway: &str, link: &str) -> String {
    format!(
        "<network><name>{name}</name><metadata>\
         <milner:network xmlns:milner='urn:milner:libvirt' format='1' cluster='{name}'><milner:link {link}/></milner:network>\
         </metadata><forward mode='nat'/><bridge name='br-{name}' stp='off'/><ip address='{gateway}' prefix='24'/></network>"
    )
}

/// Defines and starts a network through `virsh`, which is a line's beginning such as "virsh -c URI".
fn start_network(machine: &Lab, virsh: &str, name: &str, gateway: &str, link: &str) {
    machine.write("network.xml", network(name, gateway, link));
    let commands = format!("net-define network.xml; net-autostart {name}; net-start {name}");
    machine.sh(&format!("{virsh} '{commands}'")).ok();
}

/// Joins ida, at 10.9.0.254, and the libvirt that `virsh` reaches from `machine`, at 10.9.0.1.
pub fn link_ida_to(lab: &Lab, machine: &str, virsh: &str) {
    start_network(lab.on(machine), virsh, "one", "10.9.0.1", OWN_LINK);
    start_network(lab.on("ida"), "virsh", "one", "10.9.0.254", IDAS_LINK);
    assert!(reaches(lab.on("ida"), "10.9.0.1"));
}

pub fn link_to_ida(lab: &Lab) {
    link_ida_to(lab, "milner-lab", "virsh");
}

pub fn reaches(from: &Lab, address: &str) -> bool {
    from.root(&format!("ping -c 1 -W 1 {address}")).succeeded()
}

fn remove_rules(host: &Lab) {
    host.root(&format!("nft delete table inet {DEVICE}")).ok();
}

#[track_caller]
fn assert_has_no_link(host: &Lab) {
    host.root("ip link show; nft list tables")
        .ok()
        .never_says("ml-");
}

#[test]
fn frames_cross_and_the_link_is_back_after_a_reboot() {
    hosts_lab(&["ida"], |lab| {
        let ida = lab.on("ida");
        link_to_ida(lab);
        let index = || ida.sh(&format!("cat /sys/class/net/{DEVICE}/ifindex"));
        let before = index().ok().text();
        lab.sh("lab-host reboot ida").ok();
        eventually("the link is back", || reaches(lab, "10.9.0.254"));
        assert_ne!(index().ok().text(), before);

        // The tunnel may come up after libvirt.
        ida.root("ip address flush tailscale0 && ip link set tailscale0 down name later")
            .ok();
        lab.sh("lab-host reboot ida").ok();
        eventually("the link is made", || index().succeeded());
        ida.root(
            "ip link set later name tailscale0 up && ip address add 100.64.0.2/10 dev tailscale0",
        )
        .ok();
        eventually("the link works", || reaches(ida, "10.9.0.1"));
    });
}

#[test]
fn two_clusters_share_the_port_and_each_takes_only_its_own_link_away() {
    hosts_lab(&["ida"], |lab| {
        link_to_ida(lab);
        let on_lan = |own, peer| {
            format!(
                "device='ml-2' id='7' address='192.168.77.{own}' over='lan0' peers='192.168.77.{peer}'"
            )
        };
        start_network(lab, "virsh", "two", "10.8.0.1", &on_lan(1, 2));
        start_network(lab.on("ida"), "virsh", "two", "10.8.0.254", &on_lan(2, 1));
        assert!(reaches(lab, "10.8.0.254") && reaches(lab, "10.9.0.254"));

        let call = |operation| {
            lab.root(&format!(
                "virsh net-dumpxml one | {HOOK} one {operation} begin -"
            ))
            .ok()
        };
        call("started");
        assert!(reaches(lab, "10.9.0.254"));
        call("stopped");
        lab.virsh("net-destroy one");
        assert!(reaches(lab, "10.8.0.254"));
        lab.virsh("net-destroy two");
        assert_has_no_link(lab);
    });
}

/// Sends a frame from `mac` with the link's id, in a packet with the given addresses. Says whether ida's link took it.
fn gets_in(lab: &Lab, sender: &Lab, prefix: &str, [from, to]: [&str; 2], mac: &str) -> bool {
    sender
        .root(&format!(
            "{prefix} sh -ec 'ip link add stray up address {mac} type vxlan id 123456 local {from} remote {to} dstport 4789
             ip address add 10.7.0.99/24 dev stray; ping -c 1 -W 0.5 10.7.0.1 || true; ip link delete stray'"
        ))
        .ok();
    let learned = lab.on("ida").root(&format!("bridge fdb show dev {DEVICE}"));
    learned.ok().stdout.contains(mac)
}

#[test]
fn only_the_peers_can_send_into_the_link_and_only_through_the_tunnel() {
    hosts_lab(&["ida"], |lab| {
        link_to_ida(lab);
        let (ida, laptop) = (lab.on("ida"), lab.on("laptop"));
        ida.root("sysctl net.ipv4.conf.{all,lan0}.rp_filter=0").ok();
        laptop.root("ip address add 100.64.0.3/32 dev lo").ok();
        lab.root(
            "ip netns add guest && ip link add guest up master br-one type veth peer name eth0 netns guest \
             && ip -n guest link set eth0 up && ip -n guest address add 10.9.0.2/24 dev eth0 \
             && ip -n guest route add default via 10.9.0.1",
        )
        .ok();
        let as_guest = "ip netns exec guest";
        let strangers = [
            ("on the tunnel", laptop, "", ["100.64.0.100", "100.64.0.2"]),
            ("on the LAN", laptop, "", ["192.168.77.100", "192.168.77.2"]),
            (
                "on the LAN, as a peer",
                laptop,
                "",
                ["100.64.0.3", "192.168.77.2"],
            ),
            ("a peer's guest", lab, as_guest, ["10.9.0.2", "100.64.0.2"]),
        ];
        let who_gets_in = || {
            let mut names = Vec::new();
            for (number, (name, sender, prefix, addresses)) in strangers.into_iter().enumerate() {
                let mac = format!("02:aa:00:00:00:0{number}");
                if gets_in(lab, sender, prefix, addresses, &mac) {
                    names.push(name);
                }
            }
            names
        };
        assert_eq!(who_gets_in(), [""; 0]);

        remove_rules(ida);
        remove_rules(lab);
        assert_eq!(who_gets_in(), strangers.map(|(name, ..)| name));
    });
}

#[test]
fn with_the_tunnel_down_nothing_leaves_in_the_clear() {
    hosts_lab(&["ida"], |lab| {
        link_to_ida(lab);
        let ida = lab.on("ida");
        remove_rules(ida);
        ida.root("sysctl net.ipv4.conf.{all,lan0}.rp_filter=0").ok();
        lab.root("ip route add 100.64.0.2 via 192.168.77.2").ok();
        assert!(!reaches(lab, "10.9.0.254"));
        remove_rules(lab);
        eventually("the LAN carries it", || reaches(lab, "10.9.0.254"));
    });
}

#[test]
fn a_bad_value_or_a_failure_of_nft_stops_the_network_and_makes_no_device() {
    hosts_lab(&["ida"], |lab| {
        let create = |link: &str| {
            lab.write("network.xml", network("one", "10.9.0.1", link));
            lab.sh("virsh net-create network.xml")
        };
        for (name, good, bad) in [
            ("device", "ml-1a2b3c4d", "lan0"),
            ("id", "123456", "16777216"),
            ("id", "123456", "0x10"),
            ("address", "100.64.0.1", "100.64.0.256"),
            ("over", "tailscale0", "tail*"),
            ("over", "tailscale0", ""),
            ("peers", "100.64.0.2", "100.64.0.2 0.0.0.0/0"),
        ] {
            create(&OWN_LINK.replace(good, bad))
                .exits(1)
                .says(&format!("has no valid {name}"));
            assert_has_no_link(lab);
        }
        lab.sh("ip link show lan0").ok();

        lab.root("ip link add other type vxlan id 123456 dstport 4789")
            .ok();
        create(OWN_LINK).exits(1).says("VNI already exists");
        assert_has_no_link(lab);
        lab.root("ip link delete other").ok();

        lab.root("mount --bind /bin/false /usr/sbin/nft").ok();
        create(OWN_LINK).exits(1).says("could not set the firewall");
        lab.root("umount /usr/sbin/nft").ok();
        assert_has_no_link(lab);

        let plain = network("one", "10.9.0.1", "").replace("<milner:link />", "");
        lab.write("network.xml", plain);
        lab.virsh("net-create network.xml");
        assert_has_no_link(lab);
    });
}
