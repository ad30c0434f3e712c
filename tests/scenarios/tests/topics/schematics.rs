//! Schematic files, extension names, the lists, `prune`, and a Factory behind its own CA or a proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use milner_scenarios::{Desk, checkout, json};

const ID: &str = "/image/resolved/schematic_id";
const FULL: &str = "# From the Factory's page
customization:
  embeddedMachineConfiguration: |
    apiVersion: v1alpha1
    kind: HostnameConfig
  extraKernelArgs: [net.ifnames=0, '-console']
  meta:
    - {key: 0x0a, value: foo}
  systemExtensions:
    officialExtensions:
      - siderolabs/nfsd
      - siderolabs/iscsi-tools
  bootloader: sd-boot
";

#[test]
fn a_file_gets_the_id_that_the_factory_gives_it_however_it_is_saved() {
    let desk = Desk::http();
    desk.config("image.schematic = 'mine.yaml'");
    desk.write("mine.yaml", FULL);
    let id = desk
        .sh("curl -sS --data-binary @mine.yaml $MILNER_FACTORY_URL/schematics")
        .ok()
        .text_at("/id");
    let windows = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    for bytes in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        format!("---\n# nothing\n---\n{FULL}---\n").into_bytes(),
        FULL.replace("siderolabs/", "").into_bytes(),
    ] {
        desk.write("mine.yaml", bytes);
        desk.sh("rm -rf cache").ok();
        let offline = desk
            .sh("milner-talos render --config milner.toml --node worker-1")
            .ok();
        offline.says(&format!("/metal-installer/{id}:"));
        assert_eq!(desk.image("fetch").ok().at(ID), id);
    }
}

#[test]
fn an_unknown_key_is_never_answered_with_the_cached_plain_iso() {
    let desk = Desk::http();
    desk.image("fetch").ok();
    desk.config("image.schematic = 'mine.yaml'");
    for key in ["systemextensions", "extensions"] {
        desk.write(
            "mine.yaml",
            format!("customization:\n  {key}:\n    officialExtensions: [siderolabs/nfsd]"),
        );
        let advice = format!("mine.yaml:2: unknown key `{key}`; did you mean `systemExtensions`?");
        desk.image("fetch").error(2, "bad-schematic").says(&advice);
    }
}

#[test]
fn a_misspelt_extension_is_answered_with_its_line_and_the_nearest_name() {
    let desk = Desk::http();
    let local = format!(
        "iso = '{}'",
        desk.image("fetch").ok().text_at("/image/resolved/path")
    );
    desk.write(
        "mine.yaml",
        FULL.replace("siderolabs/iscsi-tools", "iscsi_tools"),
    );
    for (keys, place, real) in [
        (
            "extensions = ['nfsd',\n'siderolabs/qemu-agent']".into(),
            "milner.toml:3: ",
            "qemu-guest-agent",
        ),
        (
            "extensions = ['Intel-Microcode']".into(),
            "milner.toml:2: ",
            "intel-ucode",
        ),
        (
            "schematic = 'mine.yaml'".into(),
            "mine.yaml:12: ",
            "iscsi-tools",
        ),
        (
            format!("{local}\nextensions = ['util-linux']"),
            "milner.toml:3: ",
            "util-linux-tools",
        ),
    ] {
        desk.config(&format!("[image]\n{keys}"));
        for _ in 0..2 {
            let nearest = format!("did you mean siderolabs/{real}?");
            desk.image("fetch")
                .error(2, "unknown-extension")
                .says(place)
                .says(&nearest);
        }
    }
    // The Factory takes this former name, though it does not list it.
    for keys in [local.as_str(), ""] {
        desk.config(&format!("[image]\n{keys}\nextensions = ['i915-ucode']"));
        desk.image("fetch").ok().never_says("warning");
    }
}

#[test]
fn the_lists_mark_what_the_config_uses() {
    let desk = Desk::http();
    desk.config("cluster.talos_version = '1.12.6'\nimage.extensions = ['nfsd']");
    let query = "[.version, .extensions[0].name, (.extensions[] | select(.configured).ref)]";
    let chosen = desk
        .image(&format!("extensions | jq '{query}'"))
        .ok()
        .json();
    assert_eq!(
        chosen,
        json!([
            "v1.12.6",
            "siderolabs/i915",
            "ghcr.io/siderolabs/nfsd:v1.12.6"
        ])
    );
    let marked = |verb| {
        desk.image(&format!(
            "{verb} --table | awk '$2 == \"configured\" {{ print $1 }}'"
        ))
        .ok()
        .text()
    };
    assert_eq!(
        [marked("extensions"), marked("versions")],
        ["siderolabs/nfsd", "v1.12.6"]
    );
    desk.image("extensions --set cluster.talos_version=1.13.99")
        .error(2, "unknown-version");
}

#[test]
fn prune_keeps_the_configured_iso_and_what_is_not_the_caches() {
    let (desk, other) = (Desk::http(), Desk::http());
    desk.image("prune").ok().says("freed 0 B");
    desk.config("host.arch = 'arm64'\nimage.extensions = ['nfsd']");
    let path = desk.image("fetch").ok().text_at("/image/resolved/path");
    for key in [
        "host.arch=amd64",
        "image.extensions=[]",
        &format!("image.factory={}", other.factory.url),
    ] {
        desk.image(&format!("fetch --set '{key}'")).ok();
    }
    desk.sh(&format!(
        "cd $(dirname {path}) && touch mine.iso ../../download.part"
    ))
    .ok();
    let before = desk.cached_isos();
    assert_eq!(
        desk.image("prune --dry-run")
            .ok()
            .stderr
            .matches("would delete")
            .count(),
        3
    );
    assert_eq!(desk.cached_isos(), before);

    assert_eq!(
        desk.image("prune")
            .ok()
            .at("/changes")
            .as_array()
            .unwrap()
            .len(),
        3
    );
    assert_eq!(desk.cached_isos(), ["metal-arm64.iso", "mine.iso"]);
    desk.image(&format!("prune --all --set image.iso={path}"))
        .ok();
    desk.image("verify").ok();
    desk.image("prune --all").ok();
    assert_eq!(desk.cached_isos(), ["mine.iso"]);

    desk.factory.faults(json!({"damage": "stalled"}));
    let mut download = desk.spawn("milner-image --config milner.toml fetch");
    download.until_it_says("50%");
    desk.image("prune --timeout 100ms").error(1, "cache-busy");
    assert_eq!(desk.cached_isos(), ["download.part", "mine.iso"]);
    download.kill();
}

#[test]
fn a_factory_with_its_own_ca_is_trusted_by_that_ca_alone() {
    let (desk, stranger) = (Desk::own_ca(), Desk::own_ca());
    desk.image("fetch")
        .error(1, "factory-unreachable")
        .says("set image.ca");
    desk.config("image.ca = 'my ca.pem'");
    let (own, wrong) = (desk.read("factory.pem"), stranger.read("factory.pem"));
    for (pem, exit, code, text) in [
        (
            wrong.as_str(),
            1,
            "factory-unreachable",
            "my ca.pem did not sign",
        ),
        ("hello", 2, "bad-config", "holds no certificate"),
        (
            "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
            2,
            "bad-config",
            "is damaged",
        ),
    ] {
        desk.write("my ca.pem", pem);
        desk.image("fetch").error(exit, code).says(text);
    }
    assert_eq!(desk.factory.requests(), [""; 0]);
    desk.write(
        "my ca.pem",
        format!("\u{feff}{wrong}{own}").replace('\n', "\r\n"),
    );
    assert_eq!(
        desk.image("fetch").ok().at("/image/resolved/checks/0"),
        "https"
    );
    // What the system trusts still counts, as a Factory may redirect to a public store.
    desk.write("my ca.pem", wrong);
    desk.sh("SSL_CERT_FILE=factory.pem milner-image --config milner.toml versions")
        .ok();
}

#[test]
fn the_documented_patches_for_a_ca_and_a_proxy_are_valid() {
    let desk = Desk::own_ca();
    let docs = std::fs::read_to_string(checkout().join("docs/reference/images.md")).unwrap();
    let patch = |word| {
        docs.split("```")
            .find_map(|block| block.strip_prefix("yaml").filter(|it| it.contains(word)))
    };
    let pem = desk.read("factory.pem");
    let body: Vec<_> = pem.lines().filter(|line| !line.starts_with('-')).collect();
    desk.write(
        "ca.yaml",
        patch("TrustedRootsConfig")
            .unwrap()
            .replace("...", &body.join("\n  ")),
    );
    desk.write("proxy.yaml", patch("https_proxy").unwrap());
    desk.config("cluster.patches = ['ca.yaml', 'proxy.yaml']");
    desk.sh("milner-talos render --config milner.toml --node cp-1 | tee node.yaml")
        .ok()
        .says(body[0])
        .says("no_proxy");
    desk.sh("talosctl validate --mode metal --config node.yaml")
        .ok();
}

/// A proxy on loopback that wants the password `me:hunter2`, and tunnels to `target` and nowhere else.
struct Proxy {
    address: String,
    tunnels: Arc<Mutex<usize>>,
}

impl Proxy {
    fn to(target: &str, admit: fn(&mut TcpStream, &str) -> io::Result<bool>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self {
            address: listener.local_addr().unwrap().to_string(),
            tunnels: Arc::default(),
        };
        let (target, tunnels) = (target.to_owned(), proxy.tunnels.clone());
        thread::spawn(move || {
            for mut client in listener.incoming().map_while(Result::ok) {
                let (target, tunnels) = (target.clone(), tunnels.clone());
                thread::spawn(move || {
                    if admit(&mut client, &target)? {
                        *tunnels.lock().unwrap() += 1;
                        Self::tunnel(client, &target)?;
                    }
                    io::Result::Ok(())
                });
            }
        });
        proxy
    }

    fn http(client: &mut TcpStream, target: &str) -> io::Result<bool> {
        let head: Vec<_> = BufReader::new(&*client)
            .lines()
            .map_while(Result::ok)
            .take_while(|line| !line.is_empty())
            .collect();
        let admitted = head
            .iter()
            .any(|line| line.ends_with("Basic bWU6aHVudGVyMg=="));
        if !admitted || !head[0].starts_with(&format!("CONNECT {target} ")) {
            client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")?;
            return Ok(false);
        }
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        Ok(true)
    }

    /// RFC 1928, with the password as in RFC 1929.
    fn socks5(client: &mut TcpStream, target: &str) -> io::Result<bool> {
        let mut exchange = |reply: &[u8], length: usize| {
            client.write_all(reply)?;
            let mut bytes = vec![0; length];
            client.read_exact(&mut bytes).map(|()| bytes)
        };
        let methods = exchange(&[], 2)?[1];
        exchange(&[], methods.into())?;
        let login = b"\x01\x02me\x07hunter2";
        if exchange(&[5, 2], login.len())? != login {
            return exchange(&[1, 1], 0).map(|_| false);
        }
        let port: u16 = target.rsplit(':').next().unwrap().parse().unwrap();
        let connect = [&[5, 1, 0, 1, 127, 0, 0, 1][..], &port.to_be_bytes()].concat();
        let is_target = exchange(&[1, 0], connect.len())? == connect;
        let outcome = if is_target { 0 } else { 2 };
        exchange(&[5, outcome, 0, 1, 0, 0, 0, 0, 0, 0], 0)?;
        Ok(is_target)
    }

    fn tunnel(mut client: TcpStream, target: &str) -> io::Result<()> {
        let mut server = TcpStream::connect(target)?;
        let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || {
            (
                io::copy(&mut from_client, &mut to_server),
                to_server.shutdown(Shutdown::Write),
            )
        });
        io::copy(&mut server, &mut client)?;
        client.shutdown(Shutdown::Write)
    }

    fn tunnels(&self) -> usize {
        *self.tunnels.lock().unwrap()
    }
}

#[test]
fn a_proxy_is_used_unless_no_proxy_names_the_factory_and_its_password_is_never_shown() {
    let desk = Desk::own_ca();
    desk.config("image.ca = 'factory.pem'");
    let proxy = Proxy::to(desk.factory.url.trim_start_matches("https://"), Proxy::http);
    let fetch = |password: &str, no_proxy: &str| {
        let variables = format!(
            "HTTPS_PROXY=http://me:{password}@{} NO_PROXY={no_proxy}",
            proxy.address
        );
        desk.sh(&format!(
            "rm -rf cache && {variables} milner-image --config milner.toml fetch"
        ))
        .never_says("hunter")
    };
    let through = format!("through the proxy {}", proxy.address);
    fetch("hunter3", ".example.com")
        .error(1, "factory-unreachable")
        .says(&through)
        .says("authorization")
        .says("NO_PROXY");
    assert_eq!(desk.factory.requests(), [""; 0]);
    fetch("hunter2", ".example.com,127.0.0.0/8").ok();
    assert_eq!(proxy.tunnels(), 0);
    fetch("hunter2", ".example.com").ok();
    assert!(proxy.tunnels() > 0 && desk.factory.downloads() == 2);
}

#[test]
fn a_socks_proxy_carries_the_download_and_its_password_is_never_shown() {
    let desk = Desk::https();
    let proxy = Proxy::to(
        desk.factory.url.trim_start_matches("https://"),
        Proxy::socks5,
    );
    let fetch = |password: &str| {
        let address = &proxy.address;
        desk.sh(&format!(
            "HTTPS_PROXY=socks5://me:{password}@{address} NO_PROXY=.example.com milner-image --config milner.toml fetch"
        ))
        .never_says("hunter")
    };
    fetch("hunter3")
        .error(1, "factory-unreachable")
        .says(&format!("through the proxy {}", proxy.address))
        .never_says("again");
    assert_eq!(desk.factory.requests(), [""; 0]);
    fetch("hunter2").ok();
    assert!(proxy.tunnels() > 0 && desk.factory.downloads() == 1);
}
