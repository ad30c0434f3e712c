//! The tools as a newcomer gets them: their help, the package and the smoke test.

use milner_scenarios::{Desk, Lab, Shell, checkout, lab};

pub const TOOLS: [&str; 5] = [
    "milner-state",
    "milner-image",
    "milner-net",
    "milner-vm",
    "milner-talos",
];

/// The indented lines under a heading of a help text.
pub fn section<'a>(help: &'a str, heading: &str) -> Vec<&'a str> {
    help.lines()
        .skip_while(|line| *line != heading)
        .skip(1)
        .take_while(|line| line.starts_with("  "))
        .map(str::trim)
        .collect()
}

fn check_help(shell: &Shell, words: &str) -> usize {
    let help = shell.sh(&format!("{words} --help")).ok().stdout;
    let examples = section(&help, "Examples:");
    assert!(
        !examples.is_empty() && examples.iter().all(|line| line.contains(words)),
        "{help}"
    );
    let stages = examples
        .iter()
        .flat_map(|line| line.split(['|', '(', ')', '>', '<']))
        .map(str::trim);
    for stage in stages.filter(|stage| stage.starts_with("milner-")) {
        // An unknown verb or flag is refused before --help is seen.
        shell.sh(&format!("{stage} --help")).ok();
    }
    let verbs = section(&help, "Commands:")
        .into_iter()
        .filter_map(|line| line.split(' ').next());
    1 + verbs
        .filter(|verb| *verb != "help")
        .map(|verb| check_help(shell, &format!("{words} {verb}")))
        .sum::<usize>()
}

#[test]
fn every_help_has_an_example_that_the_tools_accept() {
    let desk = Desk::http();
    assert!(
        TOOLS
            .map(|tool| check_help(&desk, tool))
            .iter()
            .all(|count| *count > 5)
    );
}

#[test]
fn the_schema_for_editors_is_current() {
    // To renew it: milner-state schema > milner.schema.json
    Desk::http()
        .sh("milner-state schema | diff - $CHECKOUT/milner.schema.json")
        .ok();
}

/// Builds a cluster from a folder that holds only a config, with the checkout out of reach.
fn up_from_the_prefix(lab: &Lab, prefix: &str) {
    let hidden = format!("mount -t tmpfs gone {}", checkout().display());
    lab.sh("mkdir site && echo 'workers.count = 0' > site/milner.toml")
        .ok();
    lab.root(&hidden).ok();
    let clean =
        format!("cd site && env -u MILNER_BIN -u MILNER_CONFIG PATH={prefix}/bin:${{PATH#*:}}");
    lab.sh(&format!("{clean} milner up"))
        .ok()
        .says("eval \"$(milner env)\"")
        .says("Took ")
        .says("start the VMs");
    lab.sh(&format!(
        "{clean} bash -c 'eval \"$(milner env)\"; kubectl get nodes; command -v milner-vm'"
    ))
    .ok()
    .says("milner-cp-1   Ready")
    .says(&format!("{prefix}/bin/milner-vm"));
    lab.sh(&format!("{clean} milner"))
        .ok()
        .says("backup")
        .never_says("sweep");
    lab.sh(&format!("{clean} milner --help"))
        .ok()
        .says("[daily]");
    lab.sh(&format!("{clean} milner up --help"))
        .ok()
        .says("Usage: milner up");
    lab.sh(&format!("{clean} milner setup --help"))
        .ok()
        .says("usage: milner setup host")
        .never_says("lint");
    for tool in ["milner", "milner-state"] {
        let away = "--set host.uri=qemu+unix:///system?socket=/none";
        lab.sh(&format!("{clean} {tool} plan {away}"))
            .exits(1)
            .never_says("`scripts/setup");
        lab.sh(&format!("{clean} {tool} verify-backup"))
            .says("`milner backup")
            .never_says("`just ");
    }
    lab.sh(&format!(
        "grep -rE 'scripts/setup|(^|`)just ' {prefix}/share/doc/milner/{{CHANGELOG.md,docs/guides,docs/reference}}"
    ))
    .exits(1);
    let version = lab.sh(&format!("{clean} milner --version")).ok().text();
    assert_eq!(version, concat!("milner ", env!("CARGO_PKG_VERSION")));
    assert_eq!(lab.sh("ls -A site").text(), "milner.toml");
}

#[test]
fn slow_the_tarball_builds_a_cluster_with_no_checkout() {
    lab(|lab| {
        let scratch = lab.path("").display().to_string();
        lab.just(&format!("PREFIX={scratch}prefix install")).ok();
        let tarball = lab.just(&format!("dist {scratch}dist")).ok().text();
        lab.sh(&format!(
            "(cd dist && sha256sum -c *.sha256) && mkdir unpacked && tar -C unpacked --strip-components 1 -xf {tarball}"
        ))
        .ok();
        lab.sh("diff -r prefix unpacked").ok();
        lab.sh("cat unpacked/share/man/man1/milner-vm-console.1")
            .ok()
            .says("Examples");
        let complete = "COMP_WORDS=(milner-vm con) COMP_CWORD=1; $(complete -p milner-vm | grep -o '_milner[a-z_-]*') milner-vm con milner-vm";
        let completed = lab.sh(&format!(
            ". unpacked/share/bash-completion/completions/milner-vm; {complete}; echo $COMPREPLY"
        ));
        assert_eq!(completed.ok().text(), "console");
        up_from_the_prefix(lab, &format!("{scratch}unpacked"));
    });
}

#[test]
fn long_the_smoke_test_reports_each_assumption_and_leaves_nothing() {
    lab(|lab| {
        // This tier's guests print nothing, which shows that a check can fail.
        let report = lab.just("smoke").exits(4).stdout;
        let rows = |result: &str| {
            report
                .lines()
                .filter(|row| row.starts_with(&format!("| {result} |")))
                .collect::<Vec<_>>()
        };
        assert!(
            matches!(rows("FAILED")[..], [row] if row.contains("serial console")),
            "{report}"
        );
        assert_eq!(rows("ok").len(), 10, "{report}");
        assert!(
            report.starts_with("### milner smoke") && report.contains("no-kvm"),
            "{report}"
        );
        lab.assert_host_is_empty();
        assert_eq!(lab.sh("ls $XDG_DATA_HOME").text(), "");
    });
}

#[test]
fn slow_ctrl_c_ends_the_smoke_test_and_leaves_nothing() {
    lab(|lab| {
        let mut smoke = lab.spawn_just("smoke");
        smoke.until_it_says("== A label is applied");
        smoke
            .interrupt()
            .exits(130)
            .never_says("== The power button");
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_run_that_is_killed_before_its_keys_are_made_goes_on() {
    lab(|lab| {
        lab.config("workers.count = 0");
        lab.sh("milner-state spec | milner-image fetch | milner-net apply | milner-vm apply")
            .ok();
        // The last release made the VMs first, and left this note until it had the keys.
        lab.sh(&format!(
            "mkdir -p {0} && touch {0}/secrets.v1.pending",
            lab.secrets_dir()
        ))
        .ok();
        lab.virsh("destroy milner-cp-1");
        lab.just("plan").ok().says("create secrets");
        // Once there are secrets, losing them is a refusal again.
        lab.sh(&format!(
            "milner-state | milner-talos secrets && rm {}/secrets.yaml",
            lab.secrets_dir()
        ))
        .ok();
        lab.sh("milner-state plan").error(1, "no-secrets");
    });
}
