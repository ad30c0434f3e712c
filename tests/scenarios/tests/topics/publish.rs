//! `[publish]` and `just remote-config`, under the real systemd of the lab's user.

use milner_scenarios::{Desk, Lab, Laptop, Output, Running, json, lab};

use super::changing::*;

const UNITS: &str = "~/.config/systemd/user/milner-publish.milner";

/// The first command that a message tells the user to run.
#[track_caller]
pub fn advice(message: &str) -> String {
    message.split('`').nth(1).unwrap().to_owned()
}

/// Where the user's systemd listens, by the kernel's account.
#[track_caller]
fn open_ports(lab: &Lab) -> Vec<String> {
    lab.root(r#"ss -Hltnp | awk '/"systemd",/ { print $4 }'"#)
        .ok()
        .lines()
}

#[track_caller]
fn assert_nothing_is_published(lab: &Lab) {
    assert_eq!(open_ports(lab), [""; 0]);
    lab.sh("systemctl --user list-units --all && find ~/.config")
        .ok()
        .never_says("milner-publish");
}

#[track_caller]
fn write_remote_config(lab: &Lab, flags: &str) -> Output {
    let folder = lab.path("laptop").display().to_string();
    lab.just(format!("remote-config --out {folder} {flags}").trim())
        .ok()
}

#[track_caller]
fn assert_both_clients_work(laptop: &Laptop) {
    laptop
        .sh("kubectl --kubeconfig laptop/kubeconfig --request-timeout=30s get nodes")
        .ok()
        .says(W1);
    laptop
        .sh("export TALOSCONFIG=laptop/talosconfig; talosctl etcd members; talosctl -n 10.5.0.20 version")
        .ok()
        .says(CP1)
        .says("10.5.0.20");
}

/// Opens the tunnel that `remote-config` has asked for, and closes it again.
#[track_caller]
fn assert_the_tunnel_works(laptop: &Laptop, remote_config: &Output) {
    let tunnel = advice(&remote_config.stderr);
    laptop.sh(&format!("{tunnel} -M -S control")).ok();
    assert_both_clients_work(laptop);
    laptop.sh("ssh -S control -O exit HOST").ok();
}

#[test]
fn slow_a_laptop_reaches_both_apis_through_a_tunnel_and_on_a_tailnet() {
    lab(|lab| {
        let systemd = lab.user_systemd();
        let laptop = lab.laptop();
        lab.just("up").ok().never_says("publish");
        lab.just("remote-config kubeconfig")
            .error(2, "not-published");
        lab.just("remote-config").error(2, "usage").says("--out");
        let first_boots = boots(lab, &[CP1, W1]);

        // An address in Tailscale's range is not Tailscale's, unless its interface is.
        lab.config("publish.api = true");
        lab.just("remote-config kubeconfig")
            .error(1, "not-published");
        lab.just("plan")
            .ok()
            .says("127.0.0.1:6443 to the Kubernetes API");
        lab.up_with("").says("sudo loginctl enable-linger lab");
        assert_eq!(open_ports(lab), ["127.0.0.1:50000", "127.0.0.1:6443"]);
        assert_the_tunnel_works(&laptop, &write_remote_config(lab, ""));
        assert_eq!(lab.sh("stat -c %a laptop/*").lines(), ["600", "600"]);
        lab.just(&format!("remote-config --out {}", lab.secrets_dir()))
            .error(2, "usage");

        lab.root("ip link set cable down && ip link set cable name tailscale0 up")
            .ok();
        lab.config("publish.api = true\nnetwork.vip = true");
        lab.up_with("");
        assert_eq!(
            lab.sh("milner-state | milner-talos expose").at("/targets"),
            json!({"kubernetes": "10.5.0.10:6443", "talos": "10.5.0.2:50000"})
        );
        assert_eq!(open_ports(lab), ["100.64.0.7:50000", "100.64.0.7:6443"]);
        assert_the_tunnel_works(&laptop, &write_remote_config(lab, "--tunnel"));
        for name in ["kubeconfig", "talosconfig"] {
            let printed = lab.just(&format!("remote-config {name}")).ok();
            lab.write(
                &format!("laptop/{name}"),
                printed.never_says("ssh -").stdout,
            );
        }
        assert_both_clients_work(&laptop);

        // At boot, systemd starts before Tailscale has its address.
        drop(systemd);
        lab.root("ip address del 100.64.0.7/24 dev tailscale0").ok();
        let _systemd = lab.user_systemd();
        lab.just("plan --check")
            .ok()
            .says("waits for the address 100.64.0.7");
        lab.root("ip address add 100.64.0.7/24 dev tailscale0").ok();
        assert_both_clients_work(&laptop);
        assert_eq!(boots(lab, &[CP1, W1]), first_boots);

        lab.just("MILNER_YES=1 down").ok();
        assert_nothing_is_published(lab);
    });
}

/// The stand-in has no kube-proxy. So a web server listens on the node, where that would.
#[track_caller]
fn serve_the_node_port(lab: &Lab, service: &str) -> Running {
    let port = lab
        .kubectl(&format!("get service {service} -o json"))
        .ok()
        .at("/spec/ports/0/nodePort");
    let mut server = lab.spawn(&format!(
        "exec lab-root nsenter --net --target $(pgrep -f '^[^ ]*lab-node boot {CP1}') \
         lab-user lab-factory --listen 10.5.0.2:{port}"
    ));
    server.until_it_says("://10.5.0.2:");
    server
}

#[track_caller]
fn assert_the_server_answers(lab: &Lab, address: &str) {
    lab.sh(&format!("curl -fsS -m 30 http://{address}/versions"))
        .ok()
        .says("v1.13");
}

#[test]
fn slow_published_ports_follow_the_config_and_their_services() {
    lab(|lab| {
        let _systemd = lab.user_systemd();
        lab.config(
            "workers.count = 0\n[publish]\n\
             web = { listen = '127.0.0.1:8080', service = 'default/shop:http' }\n\
             raw = { listen = '127.0.0.1:8081', node = 'cp-1:6443' }\n",
        );
        // A Service that is missing fails the run, and holds up no other port.
        lab.just("up")
            .error(1, "no-service")
            .says("default/kubernetes");
        assert_eq!(open_ports(lab), ["127.0.0.1:8081"]);
        lab.kubectl("--server https://127.0.0.1:8081 --tls-server-name kubernetes get nodes")
            .ok()
            .says(CP1);

        lab.kubectl("create service clusterip shop --tcp=80:3000")
            .ok();
        lab.just("up").error(1, "no-service").says("80 (80-3000)");
        lab.edit("shop:http", "shop:80");
        let theirs = || lab.kubectl("get service shop -o json").ok().json();
        let before = theirs();
        lab.just("plan")
            .ok()
            .says("Service default/milner-publish-web");
        lab.up_with("");
        assert_eq!(theirs(), before);
        let ours = || lab.kubectl("get service milner-publish-web -o json").ok();
        assert_eq!(ours().at("/spec/selector/app"), "shop");
        assert_eq!(ours().at("/spec/ports/0/targetPort"), 3000);
        let _server = serve_the_node_port(lab, "milner-publish-web");
        assert_the_server_answers(lab, "127.0.0.1:8080");

        // A second run, and a new selector, leave the proxy and its connections alone.
        let proxy = "systemctl --user show -p MainPID milner-publish.milner.web.service";
        let first_proxy = lab.sh(proxy).ok().never_says("=0").text();
        lab.just("up").ok();
        lab.kubectl("set selector service shop app=store").ok();
        lab.up_with("");
        assert_eq!(ours().at("/spec/selector/app"), "store");
        assert_eq!(lab.sh(proxy).text(), first_proxy);

        for drift in [
            "systemctl --user stop milner-publish.milner.web.socket".to_owned(),
            "systemctl --user disable milner-publish.milner.web.socket".to_owned(),
            format!("rm {UNITS}.web.service"),
            format!("sed -i s/=127.0.0.1:/=0.0.0.0:/ {UNITS}.web.socket"),
        ] {
            lab.sh(&drift).ok();
            lab.just("plan --check").exits(4).says("port");
            lab.up_with("");
            assert_eq!(open_ports(lab), ["127.0.0.1:8080", "127.0.0.1:8081"]);
            assert_the_server_answers(lab, "127.0.0.1:8080");
        }

        // A new Service has another node port, and two ports may swap their addresses.
        lab.kubectl("delete service milner-publish-web").ok();
        lab.edit("8080', service", "8081', service");
        lab.edit("8081', node", "8080', node");
        lab.up_with("");
        let _server = serve_the_node_port(lab, "milner-publish-web");
        assert_the_server_answers(lab, "127.0.0.1:8081");

        lab.config("workers.count = 0");
        lab.up_with("");
        assert_nothing_is_published(lab);
        let services = lab.kubectl("get services -o name").ok().lines();
        assert_eq!(services, ["service/kubernetes", "service/shop"]);
    });
}

#[test]
fn a_port_that_cannot_be_opened_is_refused_before_anything_is_made() {
    lab(|lab| {
        let publish = |listen: &str| {
            lab.config(&format!(
                "publish.web = {{ listen = '{listen}', node = 'worker-1:80' }}"
            ));
            lab.just("up")
        };
        publish("127.0.0.1:8080")
            .error(1, "no-systemd")
            .says("sudo loginctl enable-linger lab");

        let _systemd = lab.user_systemd();
        publish("192.0.2.1:8080")
            .error(1, "cannot-listen")
            .says("this host has no such address");
        // The lab's Factory has this port.
        let taken = publish("0.0.0.0:8480").error(1, "cannot-listen");
        let as_root = |refusal: Output| {
            let line = advice(&refusal.text_at("/hint")).replace("sudo ", "lab-root ");
            lab.sh(&line).ok()
        };
        as_root(taken).says("lab-factory");
        as_root(publish("127.0.0.1:443").error(1, "cannot-listen"));
        lab.just("plan").ok().says("127.0.0.1:443");

        let plant = |text: &str| {
            lab.sh(&format!(
                "install -D /dev/stdin {UNITS}.web.socket <<<'{text}'"
            ))
            .ok();
        };
        plant("# Written by milner from [publish], format 2");
        lab.just("up").error(1, "newer-format");
        plant("# mine");
        lab.just("up").error(1, "not-ours");
        lab.just("MILNER_YES=1 down").ok();
        lab.sh(&format!("grep mine {UNITS}.web.socket")).ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_mistake_under_publish_is_named_with_its_line() {
    let desk = Desk::http();
    let port = |keys: &str| format!("web = {{ listen = '127.0.0.1:8080', {keys} }}");
    for (entry, cause) in [
        ("api = 'yes'".into(), "true, false or an address"),
        ("api = '0.0.0.0'".into(), "certificate cannot name"),
        ("web = '127.0.0.1:80'".into(), "a table"),
        ("web = { node = 'cp-1:80' }".into(), "needs `listen`"),
        ("web = { listen = 8080, node = 'cp-1:80' }".into(), "listen"),
        (
            "web = { listen = 'mini:80', node = 'cp-1:80' }".into(),
            "IPv4",
        ),
        (
            "web = { listen = '127.0.0.1:0', node = 'cp-1:80' }".into(),
            "cannot listen",
        ),
        (
            "talos = { listen = '127.0.0.1:1', node = 'cp-1:80' }".into(),
            "is kept for",
        ),
        (
            r#""a\nb%h" = { listen = '127.0.0.1:1', node = 'cp-1:80' }"#.into(),
            "not a name",
        ),
        (port("servce = 'a/b:80'"), "did you mean `service`"),
        (port("service = 'vault:8200'"), "NAMESPACE/NAME:PORT"),
        (port("node = 'cp-1:0'"), "NODE:PORT"),
        (port("node = 'worker-9:80'"), "milner-worker-1"),
        (
            port("node = 'cp-1:80', service = 'a/b:80'"),
            "exactly one of",
        ),
        (
            "web = { listen = '0.0.0.0:6443', node = 'cp-1:80' }\napi = '127.0.0.1'".into(),
            "both listen on",
        ),
    ] {
        desk.config(&format!("[publish]\n{entry}\n"));
        desk.sh("milner-state spec")
            .any_error(2)
            .says("milner.toml:2")
            .says(cause);
    }
}
