//! The config, from files as people write them to the document.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::Path;

use milner_config::patches;
use milner_model::document::json;
use milner_model::{Code, Document, Exit, Result, Role, Spec};
use tempfile::TempDir;

fn spec(text: &str) -> Result<Spec> {
    milner_config::from_text(text, Path::new("/home/me"))
}

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files
        .iter()
        .for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn load(folder: &TempDir, sets: &[&str]) -> Result<Spec> {
    milner_config::load(
        Some(&folder.path().join("milner.toml")),
        &sets.iter().map(ToString::to_string).collect::<Vec<_>>(),
    )
}

fn addresses(spec: &Spec) -> Vec<String> {
    spec.nodes
        .iter()
        .map(|node| format!("{} {} {}", node.name, node.ip, node.mac))
        .collect()
}

#[test]
fn an_empty_file_gives_the_defaults() {
    let spec = spec("").unwrap();
    assert_eq!(
        addresses(&spec),
        [
            "milner-cp-1 10.5.0.2 52:54:0a:05:00:02",
            "milner-worker-1 10.5.0.20 52:54:0a:05:00:14"
        ]
    );
    assert_eq!(
        [&spec.network.name, &spec.network.bridge, &spec.host.pool],
        ["control-plane-net", "cp-bridge", "talos-images"]
    );
    assert_eq!(
        Document::from(spec.clone()).scope().images_dir(),
        Path::new("/var/lib/libvirt/images/talos-kvm")
    );
    assert_eq!(
        Document::from(spec.clone()).scope().volumes_dir(),
        Path::new("/var/lib/libvirt/volumes/milner")
    );
    assert_eq!(
        (
            spec.nodes[1].memory.to_string(),
            spec.nodes[1].labels["node-role"].as_str()
        ),
        ("4GiB".into(), "worker")
    );
    assert_eq!(spec.network.vip, None);
    assert!(spec.cluster.talos_version_is_default);
    assert!(
        !self::spec("cluster.talos_version = '1.13.9'")
            .unwrap()
            .cluster
            .talos_version_is_default
    );
    assert_eq!(
        self::spec("control_plane.count = 3").unwrap().network.vip,
        Some([10, 5, 0, 10].into())
    );
}

#[test]
fn a_second_cluster_needs_only_a_name_and_a_subnet() {
    let (first, second) = (
        spec("").unwrap(),
        spec("cluster.name = 'a-rather-long-name'\nnetwork.cidr = '10.6.0.0/24'").unwrap(),
    );
    let names = |spec: &Spec| {
        [
            spec.network.name.clone(),
            spec.network.bridge.clone(),
            spec.host.pool.clone(),
            spec.host.volume_pool.clone(),
        ]
    };
    assert!(
        names(&first)
            .iter()
            .all(|name| !names(&second).contains(name))
    );
    assert!(
        !Document::from(second.clone())
            .scope()
            .images_dir()
            .starts_with(Document::from(first.clone()).scope().images_dir())
    );
    assert_ne!(first.cluster.secrets_dir, second.cluster.secrets_dir);
}

#[test]
fn a_nodes_taints_are_added_to_its_roles_and_replace_those_of_the_same_key_and_effect() {
    let spec = spec(
        "workers.taints = ['gpu=true:NoSchedule', 'example.com/slow:PreferNoSchedule']
        nodes.worker-1.taints = ['gpu=big:NoSchedule', 'gpu=:NoExecute']",
    )
    .unwrap();
    assert_eq!(spec.nodes[0].taints, []);
    assert_eq!(
        Vec::from_iter(spec.nodes[1].taints.iter().map(ToString::to_string)),
        [
            "example.com/slow:PreferNoSchedule",
            "gpu=big:NoSchedule",
            "gpu:NoExecute"
        ]
    );
}

#[test]
fn nodes_are_keyed_by_name() {
    let spec = spec(
        "workers = { count = 3, volumes = { data = '1GiB' } }
        [nodes]
        worker-1.absent = true
        milner-worker-3 = { mac = '52:54:00:10:00:04', labels = { a = 'b' }, volumes = { more = '2GiB' } }
        worker-9.memory = '1GiB'
        gpu.ip = '10.5.0.50'",
    )
    .unwrap();
    let expected = [
        "milner-worker-2 10.5.0.21 52:54:0a:05:00:15",
        "milner-worker-3 10.5.0.22 52:54:00:10:00:04",
        "milner-gpu 10.5.0.50 52:54:0a:05:00:32",
    ];
    assert_eq!(addresses(&spec)[1..], expected);
    assert_eq!(
        spec.nodes[2].labels.keys().collect::<Vec<_>>(),
        ["a", "node-role"]
    );
    assert_eq!(
        spec.nodes[2].volumes.keys().collect::<Vec<_>>(),
        ["data", "more"]
    );
}

#[test]
fn later_layers_win_and_paths_start_at_the_file() {
    let folder = folder(&[
        (
            "milner.toml",
            "\u{feff}[workers]\r\ncount = 2\r\nvcpus = 3\r\nmemory = '1GiB'\r\n[host]\r\ndata_root = 'x/../data/'",
        ),
        (
            "milner.local.toml",
            "workers = { vcpus = 4, memory = '2GiB' }",
        ),
    ]);
    let spec = load(&folder, &["workers.memory=3GiB"]).unwrap();
    assert_eq!(
        (
            spec.nodes.len(),
            spec.nodes[2].vcpus,
            spec.nodes[2].memory.to_string()
        ),
        (3, 4, "3GiB".into())
    );
    assert_eq!(
        spec.host.data_root,
        folder.path().canonicalize().unwrap().join("data")
    );
    assert_eq!(spec.files.len(), 2);
    assert_eq!(
        milner_config::merged(&spec).unwrap()["workers"].to_string(),
        r#"{ count = 2, memory = "3GiB", vcpus = 4 }"#
    );
}

#[test]
fn a_bad_value_is_named() {
    for (text, says) in [
        ("[workers]\nmemroy = '4GiB'", "unknown key `memroy`"),
        ("workers.memory = '4'", "has no unit"),
        ("workers.memory = 4096", "workers.memory"),
        ("workers.count = -1", "workers.count"),
        ("control_plane.count = 2", "control_plane.count is 2"),
        ("cluster.name = 'My Cluster'", "cluster.name"),
        ("cluster.talos_version = 'v1.13'", "full Talos version"),
        (
            "cluster.talos_version = '1.10.0'",
            "cluster.talos_version is v1.10.0",
        ),
        ("network.cidr = '10.5.0.1/24'", "inside a subnet"),
        (
            "network.cidr = '10.5.0.0/28'",
            "milner-worker-1 would have the address 10.5.0.20",
        ),
        (
            "network.vip = '10.5.0.20'",
            "milner-worker-1 and the VIP have the same ip",
        ),
        (
            "network.bridge = 'a-bridge-name-too-long'",
            "network.bridge",
        ),
        ("nodes.wroker-1.vcpus = 1", "[nodes.wroker-1] names no node"),
        ("nodes.cp-1.absent = true", "no control plane"),
        ("nodes.worker-1.ip = '10.5.0.1'", "not free"),
        (
            "nodes.worker-1.mac = '01:00:5e:00:00:01'",
            "mac of milner-worker-1",
        ),
        ("workers.labels = { a = 'two words' }", "Kubernetes refuses"),
        (
            "workers.volumes = { Data = '1GiB' }",
            "volume named \"Data\"",
        ),
        ("workers.patches = ['gone.yaml']", "/home/me/gone.yaml"),
        (
            "host.uri = 'qemu:///session'",
            "cannot create a NAT network",
        ),
    ] {
        let error = spec(text).unwrap_err();
        assert!(
            error.message.contains(says) && error.exit == Exit::BadInput && !error.hint.is_empty(),
            "{text}: {error:?}"
        );
    }
}

#[test]
fn an_error_names_the_file_and_the_line_but_quotes_no_patch() {
    for text in [
        "\n[cluster]\npatches = 'token: hunter2'",
        "\n[cluster]\npatches = ['token: hunter2' 'x']",
    ] {
        let error = load(
            &folder(&[("milner.toml", ""), ("milner.local.toml", text)]),
            &[],
        )
        .unwrap_err();
        assert!(
            error.message.contains("milner.local.toml:3") && !error.message.contains("hunter2"),
            "{error:?}"
        );
    }
}

#[test]
fn a_pasted_character_is_named() {
    assert!(
        spec("workers.count =\u{a0}2")
            .unwrap_err()
            .hint
            .contains("U+00A0")
    );
    assert!(
        spec("\ncluster.name = \u{201c}a\u{201d}\n")
            .unwrap_err()
            .hint
            .contains("U+201C")
    );
    assert!(
        spec("```toml\n[cluster]\n```")
            .unwrap_err()
            .hint
            .contains("Markdown")
    );
    assert!(
        spec("[cluster]\rname = 'a'\r")
            .unwrap_err()
            .hint
            .contains("line ends")
    );
}

#[test]
fn patches_travel_by_reference_and_in_order() {
    let text = "cluster.patches = ['token: hunter2']\nworkers.patches = ['@w.yaml']\nnodes.worker-1.patches = [{ a = 'hunter3' }]";
    let folder = folder(&[("milner.toml", text), ("w.yaml", "b: hunter4")]);
    let json = serde_json::to_string(&Document::from(load(&folder, &[]).unwrap())).unwrap();
    assert!(!json.contains("hunter"), "{json}");
    let texts: Result<Vec<String>> = json::parse(&json).unwrap().spec.nodes[1]
        .patches
        .iter()
        .map(patches::read)
        .collect();
    assert_eq!(
        texts.unwrap(),
        ["token: hunter2", "b: hunter4", r#"{"a":"hunter3"}"#]
    );
}

#[test]
fn a_filter_selects_and_removes_nothing() {
    let mut doc = Document::from(spec("workers.count = 2").unwrap());
    doc.narrow(
        Some(Role::Worker),
        &["cp-1".into(), "milner-worker-2".into()],
    )
    .unwrap();
    assert_eq!(
        (
            doc.spec.nodes.len(),
            doc.run.select.as_slice(),
            doc.run.filtered
        ),
        (3, ["milner-worker-2".to_owned()].as_slice(), true)
    );
    assert_eq!(
        doc.narrow(None, &["worker-3".into()]).unwrap_err().code,
        Code::UnknownNode
    );
}

#[test]
fn a_teardown_needs_only_the_name_and_never_guesses_it() {
    let teardown = |text: &str, name| {
        let folder = folder(&[("milner.toml", text)]);
        milner_config::load_teardown(name, Some(&folder.path().join("milner.toml")), &[])
            .map(|spec| spec.cluster.name)
    };
    assert_eq!(
        teardown("cluster.name = 'b'\nworkers.memory = 'lots'", None).unwrap(),
        "b"
    );
    assert_eq!(teardown("workers.memroy = 1", None).unwrap(), "milner");
    assert_eq!(teardown("not toml", Some("b")).unwrap(), "b");
    for text in [
        "not toml",
        "cluster.nmae = 'b'",
        "clutser.name = 'b'",
        "name = 'b'",
    ] {
        assert!(
            teardown(text, None)
                .unwrap_err()
                .hint
                .contains("just down NAME"),
            "{text}"
        );
    }
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(bytes)
        .collect()
}

#[test]
fn every_way_to_save_a_file_gives_the_same_text() {
    let folder = folder(&[]);
    let read = |bytes: &[u8]| {
        fs::write(folder.path().join("file"), bytes).unwrap();
        milner_files::read_text(&folder.path().join("file")).map_err(|cause| cause.to_string())
    };
    let (clean, windows) = (
        "a: |\n  caf\u{e9} \u{fffd}\n",
        "a: |\r\n  caf\u{e9} \u{fffd}\r\n",
    );
    let with_mark = format!("\u{feff}{windows}").into_bytes();
    for bytes in [
        windows.into(),
        with_mark,
        utf16(windows, u16::to_le_bytes),
        utf16(clean, u16::to_be_bytes),
    ] {
        assert_eq!(read(&bytes).unwrap(), clean);
    }
    assert!(
        read(b"a: b\n# caf\xe9\n")
            .unwrap_err()
            .starts_with("line 2 is not UTF-8")
    );
    assert!(
        read(b"a\0:\0")
            .unwrap_err()
            .starts_with("line 1 is not UTF-8")
    );
}

#[test]
fn every_way_to_type_a_value_gives_the_same_document() {
    let home = milner_files::home().unwrap().display().to_string();
    for (key, clean, typed) in [
        (
            "workers.memory",
            "2GiB",
            &["2G", "2 GB", "2gib", "2Gi", "2048MiB", " 2048 M "][..],
        ),
        ("cluster.talos_version", "v1.12.6", &["1.12.6", "V1.12.6"]),
        ("cluster.kubernetes_version", "v1.35.0", &["1.35.0"]),
        ("host.arch", "arm64", &["aarch64", "ARM64"]),
        ("host.arch", "amd64", &["x86_64", "AMD64", "x86-64"]),
        (
            "nodes.cp-1.mac",
            "52:54:00:ab:cd:ef",
            &["52:54:00:AB:CD:EF", "52-54-00-AB-cd-ef"],
        ),
        (
            "host.data_root",
            "/home/me/My Disk",
            &["My Disk", "./My Disk/", "/home/me//My Disk//"],
        ),
        (
            "backup.dir",
            &format!("{home}/a b"),
            &["~/a b/", "~//a b", "$HOME/a b", "${HOME}/a b"],
        ),
    ] {
        let json = |value: &str| {
            serde_json::to_string(&spec(&format!("{key} = '{value}'")).unwrap()).unwrap()
        };
        assert!(json(clean).contains(&format!("\"{clean}\"")), "{key}");
        typed
            .iter()
            .for_each(|value| assert_eq!(json(value), json(clean), "{key} = {value}"));
    }
}

#[test]
fn a_set_is_text_where_the_key_takes_text() {
    let sets = [
        "cluster.name=007",
        "workers.labels.v=1.30",
        "workers.labels.gpu=true",
        "workers.count=2",
    ];
    let spec = load(&folder(&[("milner.toml", "")]), &sets).unwrap();
    let labels: Vec<_> = spec.nodes[2].labels.values().collect();
    assert_eq!(
        format!("{} {labels:?}", spec.nodes[2].name),
        r#"007-worker-2 ["true", "1.30"]"#
    );
}

#[test]
fn an_error_points_at_the_line_that_caused_it() {
    for (text, says) in [
        (
            "[workers]\nmemroy = '4G' #!",
            "unknown key `memroy`; did you mean `memory`?",
        ),
        ("[workers]\nmemory_mb = 4096 #!", "did you mean `memory`?"),
        ("[nodes.cp-1]\ncpus = 2 #!", "did you mean `vcpus`?"),
        (
            "\n[control-plane] #!\ncount = 1",
            "did you mean `control_plane`?",
        ),
        (
            "\ncontrol_plane_count = 3 #!",
            "did you mean `count` under [control_plane]?",
        ),
        (
            "[network]\ncolour = 1 #!",
            "unknown key `colour`; the keys here are name, bridge, cidr, vip",
        ),
        ("[cluster]\ndata_root = '/x' #!", "it belongs under [host]"),
        ("[workers]\nmemory = 4096 #!", "expected a size with a unit"),
        ("[workers]\ndisk = '40' #!", "has no unit"),
        (
            "[workers]\ncount = '2' #!",
            "a whole number, without quotes",
        ),
        ("[workers]\ncount = 201 #!", "workers.count is 201"),
        (
            "[workers]\nmemory = '1M' #!\n[nodes.worker-1]\nvcpus = 1",
            "memory of milner-worker-1",
        ),
        (
            "[workers]\nmemory = '1G'\n[nodes.milner-worker-1]\nmemory = '1M' #!",
            "memory of milner-worker-1",
        ),
        (
            "[workers.labels]\na = 'b'\n'x.io/c' = 'd e' #!",
            "Kubernetes refuses",
        ),
        (
            "[workers]\ntaints = ['gpu=true'] #!",
            "must end in :NoSchedule",
        ),
        ("[workers]\ntaints = ['a:noschedule'] #!", "must end in"),
        (
            "[workers]\ntaints = ['a=b c:NoExecute'] #!",
            "Kubernetes refuses",
        ),
        (
            "[workers]\ntaints = [':NoExecute'] #!",
            "Kubernetes refuses",
        ),
        ("[workers]\ntaints = { a = 'b' } #!", "expected a list"),
        (
            "[workers]\ntaints = ['a=1:NoExecute', 'a=2:NoExecute'] #!",
            "a:NoExecute twice",
        ),
        (
            "[nodes.cp-1]\ntaints = ['node.kubernetes.io/not-ready:NoExecute'] #!",
            "Kubernetes sets and removes itself",
        ),
        ("[workers.volumes]\na = '1G'\nb = '1M' #!", "volumes.b of"),
        ("[nodes.gpu]\nip = '10.5.0.20' #!", "have the same ip"),
        ("[nodes.cp-1]\nip = '10.5.0.20' #!", "have the same ip"),
        (
            "control_plane.count = 3\nnodes.worker-1.ip = '10.5.0.10' #!",
            "and the VIP have the same ip",
        ),
        (
            "nodes.a.ip = '10.5.0.50'\nnodes.b.ip = '10.5.0.50' #!",
            "milner.toml:1)",
        ),
        (
            "network.cidr = '10.6.0.0/24'\nnodes.gpu.ip = '10.5.0.50' #!",
            "outside the subnet 10.6.0.0/24 (see also",
        ),
        ("[network]\ncidr = '10.5.0.0/28' #!", "outside the subnet"),
        ("[network]\nvip = '10.6.0.1' #!", "outside the subnet"),
        (
            "[nodes.cp-1]\nmac = '52-54-0A-05-00-14' #!",
            "have the same mac",
        ),
        ("[nodes.cp-1]\nhostname = 'My_Host' #!", "not a DNS name"),
        (
            "[nodes.cp-1]\nhostname = 'milner-worker-1.lan' #!",
            "have the same hostname",
        ),
        ("[nodes.cp-1]\nabsent = true #!", "no control plane"),
        ("\n[nodes.wroker-1] #!\nvcpus = 1", "names no node"),
        (
            "\n[nodes.GPU] #!\nip = '10.5.0.50'",
            "not a name for a node",
        ),
        ("[cluster]\nname = '<a>' #!", "cluster.name"),
        ("[cluster]\ndrain_timeout = 'soon' #!", "drain_timeout"),
        (
            "[cluster]\npatches = [\n'a: b',\n'gone.yaml', #!\n]",
            "gone.yaml",
        ),
        (
            "[cluster]\nmanifests = [\n'gone', #!\n]",
            "gone: No such file",
        ),
        ("[host]\narch = 'arm' #!", "expected `amd64` or `arm64`"),
        ("[host]\ndata_root = '~bob/x' #!", "starts with ~bob"),
        (
            "[image]\nextensions = [\n'a',\n' ', #!\n]",
            "image.extensions holds",
        ),
        ("[image]\nca = 'gone.pem' #!", "gone.pem"),
        ("[backup]\nkeep = 0 #!", "backup.keep is 0"),
        (
            "[backup]\nrecipients = ['AGE-SECRET-KEY-1hunter2'] #!",
            "not a public age key",
        ),
        (
            "[backup]\nrecipients = 'AGE-SECRET-KEY-1hunter2' #!",
            "expected a list",
        ),
    ] {
        let error = load(&folder(&[("milner.toml", text)]), &[]).unwrap_err();
        let line = text.lines().position(|line| line.ends_with("#!")).unwrap() + 1;
        let message = &error.message;
        assert!(
            message.contains(&format!("milner.toml:{line}: ")) && message.contains(says),
            "{text}\n{message}"
        );
        assert!(
            error.exit == Exit::BadInput && !message.contains("hunter2"),
            "{error:?}"
        );
    }
}

#[test]
fn an_error_points_at_the_layer_that_wins() {
    let folder = folder(&[
        ("milner.toml", "workers.vcpus = 2"),
        ("milner.local.toml", "\r\n\r\nworkers.vcpus = 0"),
    ]);
    assert!(
        load(&folder, &[])
            .unwrap_err()
            .message
            .contains("milner.local.toml:3: vcpus")
    );
    assert!(
        load(&folder, &["workers.vcpus=999"])
            .unwrap_err()
            .message
            .starts_with("--set: vcpus")
    );
}

#[test]
fn an_age_key_is_checked_to_the_letter() {
    let key =
        bech32::encode::<bech32::Bech32>(bech32::Hrp::parse("age").unwrap(), &[7; 32]).unwrap();
    let recipients = |key: &str| {
        spec(&format!("backup.recipients = [' {key}']")).map(|spec| spec.backup.recipients)
    };
    assert_eq!(recipients(&key).unwrap(), [key.as_str()]);
    for typo in [
        key.replacen('q', "p", 1),
        key.replacen('q', "1", 1),
        key[..61].to_owned(),
        "ssh-rsa AAAA".into(),
    ] {
        assert!(recipients(&typo).is_err(), "{typo}");
    }
}

#[test]
fn a_hostname_may_have_a_domain() {
    let spec = spec("nodes.cp-1.hostname = 'one.home.arpa'").unwrap();
    let names: Vec<_> = spec
        .nodes
        .iter()
        .map(|node| (node.hostname(), node.full_hostname()))
        .collect();
    assert_eq!(
        names,
        [
            ("one", "one.home.arpa"),
            ("milner-worker-1", "milner-worker-1")
        ]
    );
}

#[test]
fn a_folder_gives_its_yaml_in_name_order_and_for_manifests_that_of_its_subfolders() {
    let folder = folder(&[(
        "milner.toml",
        "cluster = { patches = ['my dir/'], manifests = ['my dir'] }",
    )]);
    let dir = folder.path().canonicalize().unwrap().join("my dir");
    fs::create_dir(&dir).unwrap();
    assert_eq!(load(&folder, &[]).unwrap().nodes[0].patches, []);
    fs::create_dir(dir.join("b")).unwrap();
    fs::write(dir.join("a.yaml.tftpl"), "").unwrap();
    assert!(
        load(&folder, &[])
            .unwrap_err()
            .message
            .contains("nothing in that folder")
    );

    for name in [
        "c.JSON",
        "a.yml",
        "b/inner.yaml",
        "10.yaml",
        "._a.yml",
        "a.yml~",
        "README.md",
    ] {
        fs::write(dir.join(name), name).unwrap();
    }
    std::os::unix::fs::symlink("me@host.1234", dir.join(".#a.yml")).unwrap();
    let spec = load(&folder, &[]).unwrap();
    let patches: Vec<_> = spec.nodes[1]
        .patches
        .iter()
        .map(|patch| patches::read(patch).unwrap())
        .collect();
    assert_eq!(patches, ["10.yaml", "a.yml", "c.JSON"]);
    let manifests = ["10.yaml", "a.yml", "b/inner.yaml", "c.JSON"].map(|name| dir.join(name));
    assert_eq!(
        milner_files::yaml_tree(&spec.cluster.manifests[0]).unwrap(),
        manifests
    );
    assert_eq!(spec.files[1..], manifests);

    std::os::unix::fs::symlink(&dir, dir.join("loop")).unwrap();
    assert!(
        load(&folder, &[])
            .unwrap_err()
            .message
            .contains("loop found")
    );
}

#[test]
fn a_line_of_an_inline_patch_is_a_line_of_the_config() {
    let text = "[cluster]\npatches = [\n{ a = 1 },\n\"\"\"\na: 1\nb: 2\n\"\"\",\n\"\"\"a: 1\nb: 2\"\"\",\n'@a: b.yaml']";
    let folder = folder(&[("milner.toml", text), ("a: b.yaml", "")]);
    let spec = load(&folder, &[]).unwrap();
    let places = spec.nodes[0].patches.iter().map(|patch| {
        patches::place(patch, Some(2))
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    });
    assert_eq!(
        places.collect::<Vec<_>>(),
        [
            "milner.toml:3",
            "milner.toml:6",
            "milner.toml:9",
            "a: b.yaml:2"
        ]
    );
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let nested = |open: &str, close: &str, n| {
        format!("cluster.patches = [{}1{}]", open.repeat(n), close.repeat(n))
    };
    let nodes = |count| {
        (0..count)
            .map(|n| format!("nodes.n{n}.ip = '10.5.{}.9'\n", n + 1))
            .collect::<String>()
    };
    spec(&nested("{a=", "}", 50)).unwrap();
    assert_eq!(
        spec(&format!("network.cidr = '10.5.0.0/16'\n{}", nodes(248)))
            .unwrap()
            .nodes
            .len(),
        250
    );
    for (text, says) in [
        (nested("{a=", "}", 100_000), "recursion"),
        (nested("[", "]", 100_000), "recursion"),
        (format!("{}a = 1", "a.".repeat(100_000)), "recursion"),
        (nodes(249), "251 nodes are more than the limit of 250"),
        ("cluster.patches = ['/dev/zero']".into(), "limit of 64MiB"),
    ] {
        let message = spec(&text).unwrap_err().message;
        assert!(message.contains(says), "{message}");
    }
}
