//! Files as people save and type them, and text that must stay text.

use milner_scenarios::{Desk, lab};

const RENDER: &str = "milner-state spec >spec.json && milner-net render <spec.json \
    && milner-vm render --node worker-1 <spec.json && milner-talos render --node worker-1 <spec.json";

fn powershell(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n"))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn files_from_windows_with_values_as_people_type_them_render_as_clean_ones_do() {
    let desk = Desk::http();
    let patch = "machine:\n  files:\n    - path: /var/a\n      op: create\n      content: |\n        one\n        two\n";
    desk.write("clean.yaml", patch);
    desk.config(&format!(
        "cluster = {{ talos_version = 'v1.12.6', patches = ['clean.yaml'] }}
        host = {{ arch = 'arm64', data_root = '{}' }}
        nodes.worker-1 = {{ memory = '2GiB', disk = '1TiB', mac = '52:54:00:ab:cd:ef' }}",
        desk.path("home/My Disk").display()
    ));
    let clean = desk.sh(RENDER).ok().says("/var/a").stdout;

    desk.sh("mkdir 'my patches' && : >'my patches/0 empty.yaml'")
        .ok();
    desk.write(
        "my patches/1.yml",
        powershell(&format!("---\n# nothing\n---\n{patch}---\n")),
    );
    desk.write(
        "milner.toml",
        powershell("[cluster]\ntalos_version = '1.12.6'\npatches = ['./my patches/']\n"),
    );
    desk.write(
        "milner.local.toml",
        "\u{feff}[host]\r\narch = 'aarch64'\r\ndata_root = '~/My Disk/'\r\n\
         [nodes.worker-1]\r\nmemory = '2 GB'\r\ndisk = '1t'\r\nmac = '52-54-00-AB-CD-EF'",
    );
    assert_eq!(desk.sh(RENDER).ok().stdout, clean);

    desk.write("spec.json", powershell(&desk.read("spec.json")));
    assert!(
        clean.starts_with(
            &desk
                .sh("milner-net render <spec.json")
                .ok()
                .says("<network>")
                .stdout
        )
    );
}

#[test]
fn names_and_labels_that_look_like_other_things_stay_text_in_yaml() {
    let desk = Desk::http();
    let words = [
        "true",
        "off",
        "null",
        "1.30",
        "0644",
        "1e3",
        "0x1f",
        "2026-01-01",
        "1_000",
    ];
    let labels = words.map(|word| format!("'{word}' = '{word}'")).join(", ");
    desk.config(&format!(
        "cluster.name = '1e3'\nnodes.cp-1 = {{ hostname = 'null', labels = {{ {labels} }} }}"
    ));
    // talosctl reads the config into Talos's own types, and writes out what it understood.
    let read = "milner-talos render --config milner.toml --node cp-1 >node.yaml \
        && talosctl machineconfig patch node.yaml --patch 'machine: {}'";
    let understood = desk
        .sh(read)
        .ok()
        .says("clusterName: \"1e3\"")
        .says("hostname: \"null\"");
    words.iter().fold(understood, |it, word| {
        it.says(&format!("\"{word}\": \"{word}\""))
    });
}

#[test]
fn an_endless_file_is_refused_wherever_it_is_given() {
    let desk = Desk::http();
    for (arguments, code) in [
        ("--config /dev/zero", "no-config"),
        (
            "--config milner.toml --set 'cluster.patches=[\"/dev/zero\"]'",
            "bad-patch",
        ),
        (
            "--config milner.toml --set 'cluster.manifests=[\"/dev/zero\"]'",
            "bad-config",
        ),
        (
            "--config milner.toml --set image.schematic=/dev/zero",
            "bad-schematic",
        ),
        ("</dev/zero", "bad-document"),
    ] {
        desk.sh(&format!("milner-image fetch {arguments}"))
            .error(2, code)
            .says("limit of 64MiB");
    }
}

#[test]
fn a_folder_with_the_marks_of_xml_and_the_shell_in_its_name_is_just_a_folder() {
    lab(|lab| {
        let odd = r#"Bob's "a&b", <c> $(touch ran) `touch ran`; é*"#;
        lab.export("ODD", odd);
        lab.sh(r#"mkdir -m 755 "$ODD" "/mnt/$ODD""#).ok();
        let config = format!("{odd}/milner.toml");
        let root = milner_scenarios::json!(format!("/mnt/{odd}"));
        lab.write(
            &config,
            format!("workers.count = 0\ncluster.secrets_dir = 'keys'\nhost.data_root = {root}"),
        );
        lab.export("MILNER_CONFIG", lab.path(&config).to_str().unwrap());
        let sh = |line: &str| {
            lab.sh(&format!(
                "just() {{ command just -f \"$CHECKOUT/Justfile\" \"$@\"; }}\n{line}"
            ))
            .ok()
        };

        // The line that `up` ends with is for pasting.
        let up = sh(r#"just up --set "backup.dir=$ODD""#);
        let paste = up
            .stdout
            .lines()
            .find(|line| line.contains("eval"))
            .unwrap();
        sh(&format!(
            "{paste}\nkubectl get nodes && test \"$KUBECONFIG\" -ef \"$ODD/keys/kubeconfig\""
        ))
        .says("milner-cp-1");
        sh(r#"test -f "/mnt/$ODD/images/talos-kvm/milner-cp-1-disk.qcow2""#);
        sh("just plan --check && MILNER_YES=1 just down");
        assert_eq!(sh("find /mnt -type f; find . -name ran").text(), "");
    });
}
