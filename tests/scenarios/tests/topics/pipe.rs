//! The tools composed by hand: the document, errors and secrets in the pipe.

use milner_scenarios::{Lab, json, lab};

const CONTROL_PLANE: &str = "milner-state spec --role control-plane | milner-image fetch | milner-net apply \
    | milner-vm apply | milner-talos apply | milner-talos bootstrap | milner-talos wait";
const WORKERS: &str = "milner-state spec --role worker | milner-image fetch | milner-net apply \
    | milner-vm apply | milner-talos apply | milner-talos wait";
const READERS: [&str; 5] = [
    "milner-state -",
    "milner-image fetch",
    "milner-net apply",
    "milner-vm apply",
    "milner-talos apply",
];

/// Every token and key in secrets.yaml, and the admin's two keys.
fn secrets(lab: &Lab) -> Vec<String> {
    let keys = "secret|secretboxencryptionsecret|bootstraptoken|token|key|client-key-data";
    let line = format!(
        "cd {} && sed -nE 's/^ *({keys}): *//p' secrets.yaml talosconfig kubeconfig | tr -d \\'\\\" > ~/secrets",
        lab.secrets_dir()
    );
    lab.sh(&line).ok();
    let found: Vec<_> = lab
        .read(&format!("{}/secrets", std::env::var("HOME").unwrap()))
        .lines()
        .map(String::from)
        .collect();
    assert!(found.len() >= 11, "only {} secrets were found", found.len());
    found
}

#[test]
fn the_bare_pipes_build_a_cluster_carry_unknown_fields_and_leak_no_secret() {
    lab(|lab| {
        let auth = "{ username = 'me', password = 'a-patch-secret' }";
        lab.config(&format!("[cluster]\npatches = [{{ machine.registries.config.'registry.invalid'.auth = {auth} }}]"));
        lab.sh(&CONTROL_PLANE.replace('|', "| tee -a seen.json |"))
            .ok();
        let marks = "jq '.mine = 1 | .cluster.mine = 2 | .image.mine = 3 | .network.mine = 4 | .nodes[1].mine = 5'";
        let doc = lab
            .sh(&WORKERS.replacen('|', &format!("| {marks} |"), 1))
            .ok();
        let kept = [
            "/mine",
            "/cluster/mine",
            "/image/mine",
            "/network/mine",
            "/nodes/1/mine",
        ]
        .map(|path| doc.at(path));
        assert_eq!(kept, [1, 2, 3, 4, 5]);
        assert_eq!(
            (doc.at("/select"), doc.at("/nodes/0/name")),
            (json!(["milner-worker-1"]), json!("milner-cp-1"))
        );
        lab.assert_ready(&["milner-cp-1", "milner-worker-1"]);

        for pipe in [CONTROL_PLANE, WORKERS] {
            assert_eq!(lab.sh(pipe).ok().at("/changes"), json!([]));
        }
        lab.edit("a-patch-secret", "a-patch-secret-2");
        lab.sh("cat seen.json && milner-state && milner-state plan && milner-state --table")
            .ok();
        // New registry credentials take a restart, so this shows the plan and stops.
        lab.just("up").exits(3).says("auth.password");
        lab.root("for it in $(virsh list --name); do virsh dumpxml $it; done; grep -rh '' $LAB_DIR/log/libvirt/ /etc/libvirt/qemu").ok();
        let printed = lab.transcript();
        for secret in secrets(lab)
            .iter()
            .map(String::as_str)
            .chain(["a-patch-secret", "PRIVATE KEY"])
        {
            assert_eq!(
                printed
                    .iter()
                    .find(|(_, text)| text.contains(secret))
                    .map(|(line, _)| line),
                None,
                "it printed {secret}"
            );
        }
    });
}

#[test]
fn an_error_passes_down_the_pipe_once_with_its_exit_code() {
    lab(|lab| {
        let each_stage = format!(
            "{CONTROL_PLANE}; codes=(${{PIPESTATUS[@]}}); echo \"codes ${{codes[*]}}\" >&2; exit ${{codes[-1]}}"
        );
        lab.config("[workers]\ncuont = 2");
        let failed = lab
            .sh(&each_stage)
            .error(2, "bad-config")
            .says_once("error:")
            .says("codes 2 2 2 2 2 2 2");
        assert_eq!(failed.at("/tool"), "milner-state");

        lab.config("");
        lab.factory.faults(json!({"damage": "corrupt"}));
        let failed = lab
            .sh(&each_stage)
            .error(1, "iso-corrupt")
            .says_once("error:")
            .says("codes 0 1 1 1 1 1 1");
        assert_eq!(failed.at("/tool"), "milner-image");
        lab.assert_host_is_empty();
    });
}

#[test]
fn every_tool_refuses_empty_broken_and_tampered_stdin() {
    lab(|lab| {
        lab.write("spec.json", lab.sh("milner-state spec").ok().stdout);
        for source in [
            "true",
            "head -c 200 spec.json",
            "echo '{}'",
            r"printf '\xff\xfe'",
            r#"jq '.apiVersion = "milner/v2"' spec.json"#,
            r#"jq '.nodes[1].ip = .nodes[0].ip' spec.json"#,
            r#"jq '.nodes[0].name = "../<x>"' spec.json"#,
        ] {
            for tool in READERS {
                lab.sh(&format!("{source} | {tool}"))
                    .error(2, "bad-document");
            }
        }
        lab.assert_host_is_empty();
        assert_eq!(lab.factory.requests(), [""; 0]);
    });
}

#[test]
fn state_answers_with_nothing_created_and_with_no_libvirt() {
    lab(|lab| {
        let state = lab.sh("milner-state").ok();
        assert_eq!(
            ["name", "ip", "mac"].map(|key| state.text_at(&format!("/nodes/1/{key}"))),
            ["milner-worker-1", "10.5.0.20", "52:54:0a:05:00:14"]
        );
        assert_eq!(
            (
                state.at("/nodes/0/vm/state"),
                state.at("/nodes/0/talos/stage")
            ),
            (json!("absent"), json!(null))
        );
        lab.just("status").ok().says("absent");
        lab.assert_host_is_empty();
        lab.sh(&format!("test ! -e {}", lab.secrets_dir())).ok();

        lab.sh("lab-host stop-libvirtd").ok();
        let state = lab.sh("milner-state").ok();
        assert_eq!(state.at("/nodes/0/vm/state"), json!(null));
        assert!(
            state.text_at("/nodes/0/vm/reason").contains("libvirt"),
            "{state}"
        );
        lab.sh("milner-state spec | milner-net render")
            .ok()
            .says("cp-bridge");
        lab.sh("milner-state spec | milner-vm render --node cp-1")
            .ok()
            .says("<domain");
    });
}
