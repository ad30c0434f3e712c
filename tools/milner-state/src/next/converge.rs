//! `up`, `reboot`, `replace` and `rebuild`: plan, ask, carry the steps out, and plan again until nothing is left.

use std::collections::BTreeMap;
use std::thread;

use milner_backup::Reason;
use milner_cli::{Input, Output, progress};
use milner_libvirt::Hosts;
use milner_model::names::{self, shell_word};
use milner_model::{
    Action, Code, Document, Error, Exit, Impact, Request, Resource, Result, Role, Run, Step,
    StepKind,
};

use super::driver::{Driver, Pipe};
use super::timing::Timing;
use crate::approve::approve;
use crate::{doctor, look, show};

/// A stopped pool or node hides its state from a plan, so one plan is not always enough.
const MOST_PLANS: usize = 5;

pub fn up(driver: &mut Driver, input: &Input) -> Result<Output> {
    run(driver, input, Request::Up)?;
    let spec = input.read_config()?.spec;
    let command = milner_cli::command::name();
    let flags = String::from_iter(
        input
            .config_flags()
            .iter()
            .map(|flag| format!(" {}", shell_word(flag.display()))),
    );
    let mut next = String::new();
    if spec.has_talos() && spec.has_this_machine_as_host() {
        next += &format!("  eval \"$({command} env{flags})\"\n  kubectl get nodes\n");
    } else if spec.has_talos() {
        next += "  kubectl on this machine needs a way to the nodes: see docs/guides/hosts.md\n";
    }
    if let Some(vm) = spec.vms.first() {
        next += &format!(
            "  {command} ssh{flags} {}\n  {command} inventory{flags}\n",
            vm.hostname()
        );
    }
    Ok(Output::text(format!("\nThe cluster is up. Next:\n{next}")))
}

pub fn run(driver: &mut Driver, input: &Input, asked: Request) -> Result<Output> {
    let mut timing = Timing::start();
    let mut doc = input.read_config()?;
    // A login to another host takes as long as its lock.
    let spec = doc.spec.clone();
    let logins = thread::spawn(move || Hosts::log_in(&spec));
    driver.lock(&mut doc)?;
    let mut doc = doctor::checked_plan(doc, logins.join().unwrap_or_default(), &asked)?;
    check_nothing_is_unmet(&doc)?;
    if doc
        .spec
        .cluster
        .secrets_dir
        .join(names::RESTORE_JOURNAL)
        .exists()
    {
        driver.run(Pipe::GuardRestore, &doc)?;
    }
    let first_boots = boot_ids(&doc);
    let mut request = asked.clone();
    doc = approve(doc, &consent_for(&request, input))?;

    for _ in 0..MOST_PLANS {
        if doc.plan.steps.is_empty() {
            break;
        }
        timing.end("plan");
        carry_out(driver, &mut doc, &request, &mut timing)?;
        // What was asked for by name is done once. Opening the pools comes before it.
        if doc
            .plan
            .steps
            .iter()
            .any(|step| step.kind != StepKind::Prepare)
        {
            request = Request::Up;
        }
        doc = look::plan(doc, &request)?;
        check_nothing_is_unmet(&doc)?;
        if !doc.plan.steps.is_empty() && !doc.plan.changes.is_empty() {
            doc = approve(doc, &consent_for(&request, input))?;
        }
    }
    if !doc.plan.steps.is_empty() {
        return Err(no_progress(&doc));
    }
    if asked != Request::Up {
        check_all_have_booted(&doc, &first_boots)?;
    }
    timing.end("plan");
    progress::say(timing);
    Ok(Output::default())
}

/// After a restore, brings the VMs up as far as that is safe.
pub fn bring_vms_up(driver: &mut Driver, mut doc: Document) -> Result<()> {
    if doc.spec.vms.is_empty() {
        return Ok(());
    }
    doc.run = Run {
        select: doc.spec.vms.iter().map(|vm| vm.name.clone()).collect(),
        filtered: true,
        ..Run::default()
    };
    for _ in 0..MOST_PLANS {
        doc = look::plan(doc, &Request::Up)?;
        if doc.plan.changes.is_empty() {
            break;
        }
        if doc
            .plan
            .changes
            .iter()
            .any(|change| change.impact != Impact::Safe)
        {
            progress::say("The VMs are left to `just up`, which asks.");
            break;
        }
        carry_out(driver, &mut doc, &Request::Up, &mut Timing::start())?;
    }
    Ok(())
}

fn consent_for(request: &Request, input: &Input) -> Input {
    if *request == Request::Rebuild {
        input.destroying()
    } else {
        input.clone()
    }
}

/// Fails if no step is left and the cluster is still not as the config asks.
pub fn check_nothing_is_unmet(doc: &Document) -> Result<()> {
    if doc.plan.steps.is_empty() {
        Error::gather(doc.plan.unmet.iter().cloned().map(Error::from))
    } else {
        Ok(())
    }
}

/// Ends early, and well, where a step turns out to need a consent that the next plan can ask for.
fn carry_out(
    driver: &mut Driver,
    doc: &mut Document,
    request: &Request,
    timing: &mut Timing,
) -> Result<()> {
    if doc
        .plan
        .changes
        .iter()
        .any(|change| (change.action, change.resource) == (Action::Create, Resource::Iso))
    {
        let fetched = driver.run(Pipe::Fetch, doc)?;
        doc.see_images(fetched.status.images.clone());
        doc.see_cloud_images(fetched.status.cloud_images.clone());
        timing.end("fetch the image");
    }
    let mut left = doc.plan.steps.as_slice();
    while let [step, later @ ..] = left {
        match run_step(driver, step.kind, &look::for_step(doc, step)?) {
            Ok(outcome) => timing.end_step(step.kind, &outcome.run.done),
            Err(error) if error.exit != Exit::NoConsent => return Err(error),
            // The next plan would not know which of the nodes that were asked for have had their turn.
            Err(_) if *request != Request::Up && left.iter().any(stops_a_node) => {
                return Err(unfinished(request));
            }
            Err(_) => {
                progress::say("the plan could not foresee that, so it is made again");
                break;
            }
        }
        left = later;
    }
    Ok(())
}

fn stops_a_node(step: &Step) -> bool {
    matches!(
        step.kind,
        StepKind::Restart | StepKind::Replace | StepKind::Remove | StepKind::Wipe
    )
}

/// Runs the pipe of a kind of step on the selected nodes.
pub fn run_step(driver: &mut Driver, kind: StepKind, doc: &Document) -> Result<Document> {
    let only_workers =
        !doc.run.select.is_empty() && doc.selected().all(|node| node.role == Role::Worker);
    let pipe = match kind {
        StepKind::Apply if only_workers => Pipe::Workers,
        StepKind::Apply => Pipe::ControlPlanes,
        StepKind::ApplyVms => Pipe::Vms,
        StepKind::Backup => {
            return super::backup::before(driver, Reason::BeforeChange, doc);
        }
        StepKind::Prepare => Pipe::Prepare,
        StepKind::Restart => Pipe::Restart,
        StepKind::Replace => Pipe::Replace,
        StepKind::Remove => Pipe::Remove,
        StepKind::Wipe => Pipe::Wipe,
        StepKind::Wait => Pipe::Wait,
        StepKind::Upgrade => Pipe::Upgrade,
        StepKind::UpgradeKubernetes => Pipe::UpgradeKubernetes,
        StepKind::Deploy => Pipe::Deploy,
        StepKind::Publish => Pipe::Publish,
        StepKind::Tidy => Pipe::Tidy,
        StepKind::Safekeep => Pipe::Safekeep,
    };
    driver.run(pipe, doc)
}

/// Of the selected nodes that answer.
fn boot_ids(doc: &Document) -> BTreeMap<String, String> {
    let mut boot_ids = BTreeMap::new();
    if let Some(cluster) = doc.status.cluster.as_ref().present() {
        for node in doc.selected() {
            let boot_id = cluster
                .facts(&node.name)
                .and_then(|facts| facts.boot_id.clone());
            boot_ids.extend(boot_id.map(|boot_id| (node.name.clone(), boot_id)));
        }
    }
    boot_ids
}

/// A request is done when the status shows it, and not when its steps have been run.
fn check_all_have_booted(doc: &Document, first_boots: &BTreeMap<String, String>) -> Result<()> {
    let now = boot_ids(doc);
    let same_boot = first_boots
        .iter()
        .filter(|(node, boot_id)| now.get(*node) == Some(boot_id));
    Error::gather(same_boot.map(|(node, _)| {
        let message = format!("every step has run, but {node} has not booted again");
        Error::failed(Code::NoProgress, message, "run the same command again")
    }))
}

fn unfinished(request: &Request) -> Error {
    let recipe = match request {
        Request::Replace => "replace",
        Request::Rebuild => "rebuild",
        _ => "reboot",
    };
    let message = format!("the {recipe} is not finished");
    Error::new(
        Exit::NoConsent,
        Code::NeedsConsent,
        message,
        "run it again, and it shows a new plan",
    )
}

fn no_progress(doc: &Document) -> Error {
    Error::failed(
        Code::NoProgress,
        format!(
            "{MOST_PLANS} plans have been carried out, and this is still to do: {}",
            show::steps(doc)
        ),
        "something else keeps changing the cluster; stop it, and run the same command again",
    )
}
