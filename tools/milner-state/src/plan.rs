//! `milner-state plan` and `step`.

use milner_cli::{Input, Output};
use milner_model::{Code, Document, Error, Request, Result};

use crate::look::{for_step, plan};
use crate::{doctor, show};

#[derive(clap::Args)]
pub struct Options {
    /// Exit 4 if there is any change, or anything that no step can bring about
    #[arg(long)]
    check: bool,
    /// Check the host too: warn on stderr, and fail if the plan is certain to
    #[arg(long)]
    preflight: bool,
    /// Also give the selected nodes new VMs on the same disks
    #[arg(long, group = "request")]
    replace: bool,
    /// Also restart the selected nodes, one at a time
    #[arg(long, group = "request")]
    reboot: bool,
    /// Also wipe the selected nodes' system disks
    #[arg(long, group = "request")]
    rebuild: bool,
    /// Plan only the deletion of this persistent volume
    #[arg(long, group = "request", value_name = "NAME")]
    delete_volume: Option<String>,
    /// Plan only giving up the pools whose drive is missing
    #[arg(long, group = "request")]
    forget_drive: bool,
}

impl Options {
    fn request(&self, doc: &Document) -> Request {
        match self {
            Self {
                delete_volume: Some(name),
                ..
            } => Request::DeleteVolume(name.clone()),
            Self {
                forget_drive: true, ..
            } => Request::ForgetDrive,
            _ if doc.spec.teardown => Request::Down,
            Self { replace: true, .. } => Request::Replace,
            Self { reboot: true, .. } => Request::Reboot,
            Self { rebuild: true, .. } => Request::Rebuild,
            _ => Request::Up,
        }
    }
}

pub fn run(doc: Document, options: &Options, table: bool) -> Result<Output> {
    let request = options.request(&doc);
    let doc = if options.preflight {
        doctor::checked_plan(doc, Default::default(), &request)?
    } else {
        plan(doc, &request)?
    };
    let is_as_asked = doc.plan.changes.is_empty() && doc.plan.unmet.is_empty();
    Ok(crate::print(&doc, table, show::plan)?.check(options.check && !is_as_asked))
}

/// The document of a teardown, which needs only the cluster's name.
pub fn teardown(name: Option<&str>, input: &Input) -> Result<Document> {
    if input.role.is_some() || !input.node.is_empty() {
        let message = "a teardown removes the whole cluster, and takes no --node or --role";
        let hint = "to remove one node, set `absent = true` for it and run `just up`";
        return Err(Error::input(Code::Usage, message, hint));
    }
    Ok(milner_config::load_teardown(name, input.config.as_deref(), &input.set)?.into())
}

pub fn step_number(doc: &Document, index: usize) -> Result<Document> {
    let missing = || {
        Error::input(
            Code::Usage,
            format!("the plan has no step {index}"),
            "steps count from 0",
        )
    };
    for_step(doc, doc.plan.steps.get(index).ok_or_else(missing)?)
}
