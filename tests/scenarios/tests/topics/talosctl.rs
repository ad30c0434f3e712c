//! The real talosctl as the judge of our secrets and machine configs.

use milner_scenarios::{Lab, lab};

const RENDER: &str = "milner-talos --config milner.toml render --node";

/// The tokens, IDs, certificates and keys in a YAML file, sorted.
fn credentials(lab: &Lab, file: &str) -> Vec<String> {
    let keys = "id|secret|secretboxEncryptionSecret|token|crt|key";
    let found = lab
        .sh(&format!(
            r#"sed -nE 's/^ *({keys}): *//p' {file} | tr -d \'\" | sort -u"#
        ))
        .ok()
        .lines();
    assert!(
        found.len() >= 14,
        "{file} has only {} credentials",
        found.len()
    );
    found
}

fn assert_both_generate_the_same_credentials(lab: &Lab) {
    lab.sh("talosctl gen config milner https://10.5.0.2:6443 --with-secrets keys/secrets.yaml --with-docs=false --with-examples=false -o theirs").ok();
    lab.sh(&format!("{RENDER} cp-1 > ours.yaml")).ok();
    lab.sh("talosctl validate --strict -m metal -c ours.yaml && talosctl validate --strict -m metal -c theirs/controlplane.yaml").ok();
    assert_eq!(
        credentials(lab, "ours.yaml"),
        credentials(lab, "theirs/controlplane.yaml")
    );
}

#[test]
fn talosctl_generates_configs_from_our_secrets_which_are_made_once() {
    lab(|lab| {
        lab.config("[cluster]\ntalos_version = 'v1.12.6'\nsecrets_dir = 'keys'");
        let runs = [(); 2].map(|()| lab.spawn("milner-state spec | milner-talos secrets"));
        let made = runs.map(|run| {
            run.wait()
                .ok()
                .at("/changes")
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["resource"] == "secrets")
        });
        assert_eq!(made.iter().filter(|made| **made).count(), 1);
        assert_eq!(
            lab.sh("stat -c %a keys keys/secrets.yaml").ok().lines(),
            ["600", "700"]
        );
        let secrets = lab.read("keys/secrets.yaml");
        assert_both_generate_the_same_credentials(lab);
        assert_eq!(lab.read("keys/secrets.yaml"), secrets);
    });
}

#[test]
fn talos_accepts_every_node_of_every_example() {
    lab(|lab| {
        lab.sh(r#"cp -r "$CHECKOUT"/examples "$CHECKOUT"/milner.toml ."#)
            .ok();
        let examples = lab.sh("find . -name '*.toml'").ok().lines();
        assert_eq!(examples.len(), 6, "{examples:?}");
        lab.ssh_key();
        lab.sh("milner-state spec | milner-talos secrets").ok();
        for example in examples {
            lab.sh(&format!("milner-state spec --config {example} >spec.json"))
                .ok();
            for node in lab.sh("jq -r '.nodes[].name' spec.json").ok().lines() {
                lab.sh(&format!(
                    "milner-talos render --node {node} <spec.json >node.yaml"
                ))
                .ok();
                for judge in ["talosctl", "lab-judge"] {
                    lab.sh(&format!(
                        "{judge} validate --strict --mode metal --config node.yaml"
                    ))
                    .ok();
                }
            }
        }
    });
}

#[test]
fn we_generate_configs_from_talosctls_secrets_and_it_accepts_them() {
    lab(|lab| {
        lab.config("[cluster]\ntalos_version = 'v1.12.6'\nsecrets_dir = 'keys'");
        lab.sh("mkdir -m 700 keys && talosctl gen secrets -o keys/secrets.yaml")
            .ok();
        let secrets = lab.read("keys/secrets.yaml");
        assert_both_generate_the_same_credentials(lab);

        let installer = "127.0.0.1:8480/metal-installer/4a0d65c669d46663f377e7161e50cfd570c401f26fd9e7bda34a0216b6f1922b";
        let tailscale = "apiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: tailscale\nenvironment: [TS_AUTHKEY=key]";
        lab.write("tailscale.yaml", tailscale);
        for (version, control_planes) in [
            ("v1.11.6", 3),
            ("v1.12.6", 1),
            ("v1.12.11", 3),
            ("v1.13.9", 3),
        ] {
            lab.config(&format!(
                "[cluster]\ntalos_version = '{version}'\nsecrets_dir = 'keys'\npatches = ['tailscale.yaml']\n\
                 [image]\nextensions = ['tailscale']\n\
                 [control_plane]\ncount = {control_planes}\n[workers]\nvolumes = {{ data = '1GiB' }}"
            ));
            for node in ["cp-1", "worker-1"] {
                lab.sh(&format!("{RENDER} {node} | tee {node}.yaml"))
                    .ok()
                    .says(&format!("{installer}:{version}"));
                lab.sh(&format!(
                    "talosctl validate --strict -m metal -c {node}.yaml"
                ))
                .ok();
            }
            let keys = secrets
                .lines()
                .filter_map(|line| line.trim().strip_prefix("key: "));
            assert_eq!(
                keys.map(|key| lab.read("worker-1.yaml").contains(key))
                    .collect::<Vec<_>>(),
                [false; 5]
            );
        }
        assert_eq!(
            (lab.read("keys/secrets.yaml"), lab.factory.requests()),
            (secrets, vec![])
        );
    });
}
