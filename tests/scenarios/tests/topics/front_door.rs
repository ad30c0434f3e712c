//! The recipes as a newcomer types them, and as a script or a terminal sees them.

use milner_scenarios::{Desk, Lab, Output, lab};

use super::changing::*;

/// Runs a recipe on a terminal of this width, which gets both stdout and stderr.
fn on_a_terminal(lab: &Lab, columns: usize, recipe: &str) -> Output {
    let line = format!("stty cols {columns} rows 50; TERM=xterm {recipe}");
    lab.sh(&format!(
        r#"cd "$CHECKOUT" && script -qefc '{line}' /dev/null"#
    ))
}

#[test]
fn every_recipe_takes_help_and_a_config_and_the_daily_ones_come_first() {
    lab(|lab| {
        let list = lab.just("").ok().stdout;
        assert_eq!(list.lines().nth(1).unwrap().trim(), "[daily]", "{list}");
        assert!(
            list.lines().nth(2).unwrap().trim().starts_with("up "),
            "{list}"
        );

        let installed = lab.sh("cat $CHECKOUT/Justfile").ok().stdout;
        for recipe in lab.just("--summary").ok().text().split(' ') {
            let help = lab.just(&format!("{recipe} --help")).ok();
            if installed.contains(&format!("\n{recipe} ")) {
                help.says("Usage:").says("--config");
            } else {
                help.says(&format!("\n{recipe} "));
            }
        }
        lab.assert_host_is_empty();
    });
}

#[test]
fn a_tool_reads_the_config_when_stdin_is_dev_null_and_refuses_an_empty_pipe() {
    let desk = Desk::http();
    desk.sh("milner-net render </dev/null")
        .ok()
        .says("control-plane-net");
    desk.sh("true | milner-net render")
        .error(2, "bad-document")
        .says("it is empty");
}

#[test]
fn sizes_come_with_their_bytes_which_follow_an_edit() {
    let desk = Desk::http();
    desk.config("workers = { memory = '1536MiB', volumes.data = '1GiB' }");
    let total = "jq '[.nodes[] | .memory_bytes, .volumes_bytes[]] | add / 1048576'";
    assert_eq!(
        desk.sh(&format!("milner-state spec | {total}")).ok().text(),
        "4608"
    );
    let edit = r#"jq '.nodes[1].memory = "1GiB"' | milner-state spec -"#;
    assert_eq!(
        desk.sh(&format!("milner-state spec | {edit} | {total}"))
            .ok()
            .text(),
        "4096"
    );
}

#[test]
fn milner_yes_takes_the_usual_spellings_and_refuses_the_rest() {
    lab(|lab| {
        lab.config("workers.count = 0");
        lab.up_without_talos();
        lab.just("MILNER_YES=sure down")
            .error(2, "usage")
            .says("MILNER_YES");
        for no in ["0", "false", "No"] {
            lab.just(&format!("MILNER_YES={no} down"))
                .error(3, "needs-consent");
        }
        assert_eq!(lab.domains(), [CP1]);
        lab.just("MILNER_YES=True down").ok();
        lab.assert_host_is_empty();
    });
}

#[test]
fn slow_a_healthy_up_shows_no_error_and_every_recipe_takes_a_node_by_name() {
    lab(|lab| {
        lab.write("other.toml", "workers.volumes.data = '1GiB'");
        lab.config("this is not the config that is meant");
        let config = format!("--config {}", lab.path("other.toml").display());
        let just = |words: &str| lab.just(&format!("MILNER_YES=1 {words} {config}"));
        let mut up = just("up").ok();
        for alarm in ["No route to host", "refused", "withheld", "failed", "error"] {
            up = up.never_says(alarm);
        }

        just("stop worker-1").ok();
        assert_eq!(lab.virsh("list --name").lines(), [CP1]);
        just("health cp-1").ok();
        just("health worker-1").exits(4).says("its VM is stopped");
        just("plan cp-1 --check").ok();
        just("status worker-1")
            .ok()
            .says("stopped")
            .never_says("control-plane  ");
        just("console cp-1 --log").ok();
        just("logs cp-1 kubelet --tail 1").ok();
        just("start worker-1").ok();
        just("up milner-worker-1").ok().says("No changes");
        just("env").ok().says("other.toml");
        just("stop worker-9").error(2, "unknown-node");
        just("rebuild").error(2, "usage").says("NODE");

        let sizes =
            "jq '[.pools[].free_bytes, (.volumes[] | .size_bytes, .used_bytes)] | all(. > 0)'";
        assert_eq!(
            lab.sh(&format!("milner-state {config} | {sizes}"))
                .ok()
                .text(),
            "true"
        );
    });
}

#[test]
fn slow_a_terminal_gets_live_lines_that_fit_and_one_error_and_a_script_gets_json() {
    lab(|lab| {
        lab.config("workers.count = 0");
        let plan = on_a_terminal(lab, 100, "just plan").ok();
        for line in plan.stdout.lines() {
            // A path is never broken.
            assert!(
                line.trim_end().len() <= 100 || !line.trim().contains(' '),
                "{plan}"
            );
        }
        let refused = on_a_terminal(lab, 100, "just up nobody")
            .exits(2)
            .never_says("apiVersion");
        assert_eq!(
            refused.stdout.matches("has no node").count(),
            1,
            "{refused}"
        );

        lab.faults(CP1, &["stall-pull"]);
        let mut up = lab.spawn_just("up");
        up.until_it_says("] installing");
        up.interrupt()
            .exits(130)
            .says_once("Run the same command again");
        let failed = lab.just("up --timeout 1s").error(1, "timeout");
        assert_eq!(failed.at("/tool"), "milner-talos");

        let waiting = on_a_terminal(lab, 100, "just up --timeout 3s")
            .exits(1)
            .never_says("waiting for");
        for clock in ["0:01", "0:02"] {
            let redrawn =
                format!("\x1b[2K{CP1}  [#######....] installing   {clock}  Talos is installing");
            assert!(waiting.stdout.contains(&redrawn), "{waiting}");
        }
    });
}

#[test]
fn slow_killing_the_driver_alone_ends_the_recipe_after_the_pipe_that_runs() {
    lab(|lab| {
        let tap = lab.tap();
        lab.config(&format!("workers.count = 0\nhost.uri = '{}'", tap.uri));
        lab.up_without_talos();
        tap.hold("undefine a domain", 1);
        let mut down = lab.spawn_just("MILNER_YES=1 down");
        assert!(tap.until_held(&mut down));
        lab.sh("pkill -KILL --oldest -f '^bash .*/recipes/[d]rive'")
            .ok();
        tap.release();
        lab.sh("flock $(milner-state lock | jq -r .path) true").ok();
        assert_eq!(lab.domains(), [""; 0]);
        lab.virsh("net-list --name").says("control-plane-net");
    });
}
