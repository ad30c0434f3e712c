//! The manual's tables of recipes and verbs are made from their help.

use std::fs;

use milner_scenarios::{Desk, checkout};

use super::install::{TOOLS, section};

const HEAD: &str = "| Command | Does |\n|---|---|\n";

fn recipes(desk: &Desk) -> String {
    let list = desk.just("--list --unsorted").ok().stdout;
    let (for_users, _) = list.split_once("[working on milner]").unwrap();
    let rows = for_users.lines().filter_map(|line| line.split_once(" # "));
    rows.map(|(recipe, does)| (recipe.split_whitespace().next().unwrap(), does))
        .map(|(name, does)| format!("| `just {name}` | {does} |\n"))
        .collect()
}

fn verbs(desk: &Desk, tool: &str) -> String {
    let help = desk.sh(&format!("{tool} --help")).ok().stdout;
    let rows = section(&help, "Commands:")
        .into_iter()
        .filter_map(|line| line.split_once(' '));
    rows.filter(|(verb, _)| !["completions", "man", "help"].contains(verb))
        .map(|(verb, does)| format!("| `{verb}` | {} |\n", does.trim()))
        .collect()
}

#[test]
fn the_tables_in_the_manual_are_the_help() {
    let desk = Desk::http();
    let file = checkout().join("docs/reference/commands.md");
    let page = fs::read_to_string(&file).unwrap();
    let mut tables = vec![recipes(&desk)];
    tables.extend(TOOLS.map(|tool| verbs(&desk, tool)));

    let mut parts = page.split(HEAD);
    let mut wanted = parts.next().unwrap().to_owned();
    for table in tables {
        let (_old_rows, after) = parts.next().unwrap().split_once("\n\n").unwrap();
        wanted += &format!("{HEAD}{table}\n{after}");
    }
    if page != wanted {
        fs::write(&file, wanted).unwrap();
        panic!("{} was out of date, and has been rewritten", file.display());
    }
}
