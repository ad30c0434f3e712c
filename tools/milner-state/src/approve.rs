//! `milner-state approve`: the one place where a recipe asks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};

use milner_cli::{Input, progress};
use milner_model::{Action, Change, Code, Document, Error, Exit, Impact, Plan, Result};

use crate::show;

/// Shows the plan, and asks unless `input` allows all that is new in it.
pub fn approve(mut doc: Document, input: &Input) -> Result<Document> {
    progress::say(show::plan(&doc));
    let new: Vec<Change> = doc
        .plan
        .changes
        .iter()
        .filter(|change| !doc.run.has_approved(change))
        .cloned()
        .collect();
    let worst = new
        .iter()
        .map(|change| change.impact)
        .max()
        .unwrap_or(Impact::Safe);
    if worst > input.consent() {
        let asked = || new.iter().filter(|change| change.impact != Impact::Safe);
        let only_stops = asked().all(|change| change.action == Action::Stop);
        let only_apps = asked().all(|change| change.resource.is_in_kubernetes());
        match worst {
            Impact::Destroy if input.is_named_for_destroying => {
                confirm("destroys data", "MILNER_YES=1")?
            }
            Impact::Destroy => confirm("destroys data", "MILNER_YES=1 MILNER_ALLOW=destroy")?,
            _ if only_apps => confirm("removes or replaces objects in Kubernetes", "MILNER_YES=1")?,
            _ if only_stops => confirm("stops nodes", "MILNER_YES=1")?,
            _ => confirm("restarts nodes", "MILNER_YES=1")?,
        }
    }
    doc.run.approved.extend(new);
    Ok(doc)
}

/// A claim stops nothing, but it lets `just down` delete what it names, so it is asked about all the same.
pub fn approve_adoption(mut doc: Document, input: &Input) -> Result<Document> {
    if doc.plan.changes.is_empty() {
        let name = &doc.spec.cluster.name;
        let note = format!("nothing with the names of cluster {name} is left to adopt");
        doc.plan = Plan::of(Vec::new(), vec![note]).into();
    }
    progress::say(show::plan(&doc));
    if !doc.plan.changes.is_empty() && !input.yes {
        confirm("claims all of that for milner", "MILNER_YES=1")?;
    }
    doc.run.approved = std::mem::take(&mut doc.plan).changes.clone();
    Ok(doc)
}

/// Asks on the terminal. `does` completes "this plan ...", and `variables` give the consent without a terminal.
fn confirm(does: &str, variables: &str) -> Result<()> {
    let refuse = |message: String, hint: String| {
        Err(Error::new(
            Exit::NoConsent,
            Code::NeedsConsent,
            message,
            hint,
        ))
    };
    match ask(&format!("This plan {does}. Carry it out? [y/N] ")) {
        Some(true) => Ok(()),
        Some(false) => refuse(
            "the plan was declined, and none of it was done".into(),
            "answer y to carry it out".into(),
        ),
        None => {
            let message = format!(
                "this plan {does}, and there is no terminal to ask on; none of it was done"
            );
            refuse(
                message,
                format!("run it in a terminal, or with {variables}"),
            )
        }
    }
}

/// stdin is the pipe, so the answer comes from the terminal. `None` where nobody has seen the plan on one.
fn ask(question: &str) -> Option<bool> {
    let mut terminal = File::options()
        .read(true)
        .write(true)
        .open("/dev/tty")
        .ok()
        .filter(|_| io::stderr().is_terminal())?;
    terminal.write_all(question.as_bytes()).ok()?;
    let mut answer = String::new();
    BufReader::new(terminal).read_line(&mut answer).ok()?;
    Some(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
