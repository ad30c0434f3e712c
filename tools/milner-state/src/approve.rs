//! `milner-state approve`: the one place where a recipe asks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use milner_core::pipe::Input;
use milner_core::{Action, Document, Error, Exit, Impact, Result, progress};

use crate::show;

pub fn approve(mut doc: Document, input: &Input, destroying: bool) -> Result<Document> {
    progress::say(show::plan(&doc));
    let is_new = |change: &&milner_core::Change| !doc.approved.iter().any(|approved| approved.covers(change));
    let fresh: Vec<_> = doc.changes.iter().filter(is_new).cloned().collect();
    let mut input = if destroying { input.destroying() } else { input.clone() };
    input.yes = said_yes(input.yes);
    match fresh.iter().map(|change| change.impact).max() {
        None => {}
        Some(impact) if impact <= input.consent() => {}
        Some(impact) => {
            let (does, variables) = match impact {
                Impact::Destroy if destroying => ("destroys data", "MILNER_YES=1"),
                Impact::Destroy => ("destroys data", "MILNER_YES=1 MILNER_ALLOW=destroy"),
                _ if fresh.iter().all(|it| it.impact == Impact::Safe || it.action == Action::Stop) => {
                    ("stops nodes", "MILNER_YES=1")
                }
                _ => ("restarts nodes", "MILNER_YES=1"),
            };
            confirm(does, variables)?;
        }
    }
    doc.approved.extend(fresh);
    Ok(doc)
}

pub fn said_yes(yes_flag: bool) -> bool {
    yes_flag || std::env::var("MILNER_YES").is_ok_and(|value| value == "1")
}

/// Asks on the terminal. `does` completes "this plan ...", and `variables` give the consent without a terminal.
pub fn confirm(does: &str, variables: &str) -> Result<()> {
    let refuse = |message: String, hint: String| Err(Error::new(Exit::NoConsent, "needs-consent", message, hint));
    match ask(&format!("This plan {does}. Carry it out? [y/N] ")) {
        Some(true) => Ok(()),
        Some(false) => {
            refuse("the plan was declined, and none of it was done".into(), "answer y to carry it out".into())
        }
        None => {
            let message = format!("this plan {does}, and there is no terminal to ask on; none of it was done");
            refuse(message, format!("run it in a terminal, or with {variables}"))
        }
    }
}

/// stdin is the pipe, so the answer comes from the terminal. `None` where nobody has seen the plan on one.
fn ask(question: &str) -> Option<bool> {
    let mut terminal =
        File::options().read(true).write(true).open("/dev/tty").ok().filter(|_| io::stderr().is_terminal())?;
    terminal.write_all(question.as_bytes()).ok()?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer).ok()?;
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
