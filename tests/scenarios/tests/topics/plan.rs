//! What a plan shows, and what it takes to have it carried out.

use milner_scenarios::{Lab, Output, json, lab};

use super::changing::*;

const PASSWORD: &str = "correct-horse-battery";

#[test]
fn a_plan_lists_each_field_with_its_impact_hides_secrets_and_changes_nothing() {
    lab(|lab| {
        lab.just("plan --check")
            .exits(4)
            .says(CP1)
            .says(W1)
            .never_says("milner.local.toml");
        lab.assert_host_is_empty();
        lab.sh(&format!("test ! -e {}", lab.secrets_dir())).ok();
        start(lab, "");
        assert_eq!(json!(changes(lab)), json!([]));

        lab.config("[workers]\nmemory = '3GiB'\nvcpus = 1\npatches = ['registry.yaml']");
        lab.write(
            "milner.local.toml",
            "[control_plane]\npatches = [{ machine.sysctls.'vm.swappiness' = '7' }]",
        );
        let auth = json!({"registry.example": {"auth": {"username": "me", "password": PASSWORD}}});
        lab.write(
            "registry.yaml",
            json!({"machine": {"registries": {"config": auth}}}).to_string(),
        );
        let table = refused(lab, "plan", 0)
            .says("4GiB -> 3GiB")
            .says("vm.swappiness")
            .says("password");
        ["milner.toml", "milner.local.toml", "registry.yaml"]
            .iter()
            .fold(table, |it, file| it.says(file));
        lab.just("plan --check").exits(4);
        lab.sh("milner-state plan --check").exits(4);

        let plan = changes(lab);
        for (name, field, from, to, impact) in [
            (W1, "memory", "4GiB", "3GiB", "restart"),
            (W1, "vcpus", "2", "1", "restart"),
            (CP1, "machine.sysctls.vm.swappiness", "(none)", "7", "safe"),
            (
                W1,
                "machine.registries.config.registry.example.auth.password",
                "(none)",
                "(hidden)",
                "restart",
            ),
        ] {
            let wanted = [
                ("name", name),
                ("field", field),
                ("from", from),
                ("to", to),
                ("impact", impact),
            ];
            assert!(
                plan.iter()
                    .any(|it| wanted.iter().all(|(key, text)| it[key] == *text)),
                "{wanted:?}: {plan:#?}"
            );
        }
        assert_eq!(with_impact(lab, "restart"), [W1]);

        converge(lab, RESTART, &[CP1, W1]);
        lab.config("");
        lab.just("plan").ok().says("password");
        let keys = lab.read(&format!("{}/secrets.yaml", lab.secrets_dir()));
        let secrets = keys
            .lines()
            .filter_map(|line| line.split_once(": "))
            .map(|(_, value)| value.trim_matches('"'));
        let secrets = Vec::from_iter(secrets.chain([PASSWORD]));
        assert!(secrets.len() > 10);
        for (line, printed) in lab.transcript() {
            assert!(
                !secrets.iter().any(|secret| printed.contains(secret)),
                "`{line}` printed a secret"
            );
        }
    });
}

/// Runs `just up` on a terminal, where `typed` is waiting to be read.
fn up_on_a_terminal(lab: &Lab, typed: &str) -> Output {
    let run = lab.sh(&format!(
        r#"cd "$CHECKOUT" && printf '{typed}' | script -qec 'just up' /dev/null"#
    ));
    assert_eq!(
        run.stdout.matches("[y/N]").count(),
        1,
        "it must ask once\n{run}"
    );
    run
}

#[test]
fn slow_nothing_restarts_or_goes_without_consent_which_is_asked_once() {
    lab(|lab| {
        start(lab, "[workers]\ncount = 2\nmemory = '4GiB'");
        let (host, running) = (lab.snapshot(), boots(lab, &[CP1, W1, W2]));

        // The label is safe, and must wait with the rest.
        lab.edit(
            "memory = '4GiB'",
            "memory = '3GiB'\nlabels = { tier = 'gold' }",
        );
        refused(lab, "up", 3)
            .says("4GiB -> 3GiB")
            .says("MILNER_YES=1");
        lab.edit("count = 2", "count = 1");
        assert_eq!(with_impact(lab, "destroy"), [W2]);
        refused(lab, RESTART, 3).says("MILNER_ALLOW=destroy");
        refused(lab, "MILNER_ALLOW=destroy up", 3).says("MILNER_YES=1");
        for typed in [r"n\n", r"\n"] {
            up_on_a_terminal(lab, typed).exits(3);
        }

        for (node, stage) in [
            (W1, "milner-vm restart"),
            (W1, "milner-vm replace"),
            (W1, "milner-vm wipe"),
            (W1, "milner-vm destroy"),
            (W1, "milner-talos drain"),
            (W1, "milner-talos leave"),
        ] {
            lab.sh(&format!("milner-state spec --node {node} | {stage}"))
                .any_error(3);
        }
        // Consent to one change is not consent to another.
        let approved = "milner-state plan | milner-state approve --yes";
        lab.sh(&format!(
            r#"{approved} | jq '.select = ["{CP1}"]' | milner-vm restart"#
        ))
        .any_error(3);
        lab.sh(&format!(
            r#"{approved} | jq '.select = ["{W1}"]' | milner-vm wipe"#
        ))
        .any_error(3);
        lab.assert_unchanged(&host);
        assert_eq!(boots(lab, &[CP1, W1, W2]), running);
        lab.assert_ready(&[CP1, W1, W2]);
        assert_eq!(lab.labelled("tier"), [""; 0]);

        up_on_a_terminal(lab, r"y\n").ok();
        settled(lab, &[CP1, W1]);
        assert_eq!(lab.labelled("tier=gold"), [W1]);
        lab.virsh(&format!("dumpxml {W1}"))
            .says(">3145728</memory>");

        let before = boots(lab, &[W1]);
        lab.sh(&format!(
            "milner-state spec --node {W1} | milner-vm restart --yes | milner-talos wait"
        ))
        .ok();
        assert_ne!(boots(lab, &[W1]), before);
        settled(lab, &[CP1, W1]);
    });
}
