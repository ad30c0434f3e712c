//! The tutorial, typed as it is printed. Each command must print what the page shows under it.

use milner_scenarios::{Lab, containers_lab};

const PAGE: &str = include_str!("../../../../docs/tutorial.md");
const WORKER: &str = "milner-worker-1";
const PATTERN: u8 = 7;

/// Each command of the page's console blocks, with the lines under it.
fn steps() -> Vec<(&'static str, Vec<&'static str>)> {
    let mut steps = Vec::new();
    for block in PAGE.split("```console\n").skip(1) {
        for line in block.lines().take_while(|line| *line != "```") {
            match line.strip_prefix("$ ") {
                Some(command) => steps.push((command, Vec::new())),
                None => steps.last_mut().unwrap().1.push(line),
            }
        }
    }
    steps
}

/// A line without what differs from run to run: the width of its columns, and each word with a digit in it but a node's name.
fn shape(line: &str) -> String {
    let varies = |word: &str| word.contains(char::is_numeric) && !word.starts_with("milner-");
    let words = line
        .split_whitespace()
        .map(|word| if varies(word) { "#" } else { word });
    Vec::from_iter(words).join(" ")
}

/// Runs a command on a terminal, in the folder and with the exports that the one before it has left.
fn type_in(lab: &Lab, command: &str) -> String {
    let enter = "unset MILNER_BIN MILNER_CONFIG; . ~/shell";
    let leave = r#"{ declare -px; echo "cd $PWD"; } >~/shell"#;
    lab.write("line", format!("{enter}\n{command}\n{leave}\n"));
    let terminal = "script -qefc 'stty cols 200; TERM=dumb bash -e -o pipefail line' /dev/null";
    // The lab has no KVM, of which doctor warns.
    let code = if command == "milner doctor" { 4 } else { 0 };
    let printed = lab.sh(&format!("echo y | {terminal}")).exits(code).stdout;
    printed.replace(&std::env::var("HOME").unwrap(), "/home/me")
}

#[test]
fn slow_the_tutorial_does_what_it_says() {
    containers_lab(|lab| {
        let _systemd = lab.user_systemd();
        lab.just("install").ok();
        lab.write(
            &format!("{}/shell", std::env::var("HOME").unwrap()),
            "PATH=~/.local/bin:${PATH#*:}",
        );
        let mut volume = String::new();
        for (command, shown) in steps() {
            if command == "milner backup" {
                volume = lab.write_bytes(WORKER, "data", PATTERN);
            }
            if command.starts_with("milner restore") {
                assert!(lab.domains().is_empty());
                lab.root(&format!("test ! -e {volume}")).ok();
            }
            let printed = type_in(lab, command);
            println!("{printed}");
            let lines = Vec::from_iter(printed.lines().map(shape));
            for line in shown.into_iter().filter(|line| !["", "..."].contains(line)) {
                assert!(
                    lines.contains(&shape(line)),
                    "`{command}` did not print: {line}"
                );
            }
        }
        lab.assert_bytes(&volume, PATTERN);
        lab.assert_ready(&["milner-cp-1", WORKER]);
    });
}
