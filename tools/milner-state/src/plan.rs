//! `milner-state plan`: observes, and hands what it saw to the pure diff.

use milner_client::{Live, Observer, Renderer};
use milner_core::{Document, KubernetesVersion, Node, Resource, Result, Settings, Severity, Step, StepKind};
use milner_host::Libvirt;
use milner_machine::Secrets;
use milner_plan::cluster::Talos;
use milner_plan::nodes::ConfigState;
use milner_plan::plan::{self, Configs, Plan, Request};
use milner_plan::upgrades::{self, Goal};
use milner_plan::{Host, safekeeping, settings, teardown};

/// What to plan, other than converging on the config.
#[derive(Default, clap::Args)]
#[group(multiple = false)]
pub struct Aim {
    /// Also give the selected nodes new VMs on the same disks
    #[arg(long)]
    replace: bool,
    /// Also restart the selected nodes, one at a time
    #[arg(long)]
    reboot: bool,
    /// Also wipe the selected nodes' system disks
    #[arg(long)]
    rebuild: bool,
    /// Plan only the deletion of this persistent volume
    #[arg(long, value_name = "NAME")]
    delete_volume: Option<String>,
    /// Plan only giving up the pools whose drive is missing
    #[arg(long)]
    forget_drive: bool,
}

pub fn plan(mut doc: Document, aim: &Aim) -> Result<Document> {
    let host = Libvirt::connect(&doc)?.observe(&mut doc)?;
    plan_on(doc, &host, aim)
}

/// The same, for a host that was just observed with this document.
pub fn plan_on(mut doc: Document, host: &Host, aim: &Aim) -> Result<Document> {
    let plan = match &aim.delete_volume {
        Some(name) => Plan { planned: vec![teardown::volume(host, name)?], ..Plan::default() },
        None if aim.forget_drive => Plan { planned: teardown::missing_drives(host), ..Plan::default() },
        None if doc.teardown => down(&mut doc, host)?,
        None => converge(&mut doc, host, aim)?,
    };
    let changes = plan.planned.into_iter().map(|planned| planned.change).collect();
    Ok(Document { changes, steps: plan.steps, notes: plan.notes, unmet: plan.unmet, ..doc })
}

fn look(doc: &Document, observer: &Observer, workers: bool) -> Result<Live> {
    milner_client::block_on(async { Ok(observer.look(doc, |_| workers).await?.with_volumes().await) })
}

fn down(doc: &mut Document, host: &Host) -> Result<Plan> {
    if let Some(folder) = &host.record.secrets_dir {
        doc.cluster.secrets_dir.clone_from(folder);
    }
    // The secrets serve only to list the data that is lost, so a teardown does without them.
    let secrets = Secrets::load(&doc.cluster.secrets_dir).ok().flatten();
    let observer = Observer::new(secrets).or_else(|_| Observer::new(None))?;
    let live = look(doc, &observer, false).or_else(|_| look(doc, &Observer::new(None)?, false))?;
    plan::down(doc, host, &live.cluster)
}

fn converge(doc: &mut Document, host: &Host, aim: &Aim) -> Result<Plan> {
    let request = match aim {
        Aim { replace: true, .. } => Request::Replace,
        Aim { reboot: true, .. } => Request::Reboot,
        Aim { rebuild: true, .. } => Request::Rebuild,
        _ if doc.filtered || !doc.selects_all() => Request::Selected,
        _ => Request::Whole,
    };
    let observer = Observer::new(Secrets::load(&doc.cluster.secrets_dir)?)?;
    let mut live = look(doc, &observer, true)?;
    // A run was killed before it had made the secrets, so it cannot have given any node a config.
    if observer.secrets.is_none() && Secrets::are_promised(&doc.cluster.secrets_dir) {
        let silent = live.cluster.nodes.values_mut().filter(|talos| matches!(talos, Talos::Silent(_)));
        silent.for_each(|talos| *talos = Talos::Maintenance(None));
    }
    doc.cluster.live.clone_from(&live.cluster.settings);
    // The name of the wanted ISO hangs on the version.
    let follows = upgrades::follow_cluster(doc, &live.cluster, Some(host));
    let again = follows.then(|| Libvirt::connect(doc)?.observe(doc)).transpose()?;
    let host = again.as_ref().unwrap_or(host);

    // A bad patch is found before anything is made, with secrets that are then thrown away.
    let trial = observer.secrets.is_none().then(Secrets::throwaway).transpose()?;
    let secrets = observer.secrets.as_ref();
    let renderer = secrets.or(trial.as_ref()).map(|secrets| Renderer::new(doc, secrets)).transpose()?;
    let mut plan =
        plan::converge(doc, host, &live.cluster, request, &Rendered { doc, live: &live, secrets, renderer })?;

    // Other steps may cure what a node lacks, and they see to the copies on their way.
    if plan.steps.is_empty() {
        let caveats = doc.selected().flat_map(|node| milner_ladder::talos::caveats(&live.cluster, node));
        plan.unmet.extend(caveats.filter(|finding| finding.severity == Severity::Error));
        if secrets.is_some_and(|secrets| safekeeping::is_due(doc, host, &secrets.to_yaml())) {
            plan.steps.push(Step { kind: StepKind::Safekeep, select: Vec::new() });
        }
    }
    Ok(plan)
}

struct Rendered<'a> {
    doc: &'a Document,
    live: &'a Live,
    secrets: Option<&'a Secrets>,
    renderer: Option<Renderer<'a>>,
}

impl Configs for Rendered<'_> {
    fn default_kubernetes(&self) -> KubernetesVersion {
        milner_machine::default_kubernetes(&self.doc.cluster.talos_version)
    }

    fn compare(&self, node: &Node, settings: &Settings) -> Result<Option<ConfigState>> {
        let wanted = self.renderer.as_ref().map(|renderer| renderer.render(node, settings)).transpose()?;
        let wanted = wanted.map(|wanted| self.live.at_its_versions(self.doc, node, settings, &wanted));
        Ok(wanted.and_then(|wanted| self.live.compare(node, &wanted)))
    }

    fn goal(&self, doc: &Document, settings: &Settings) -> Result<Goal> {
        self.live.goal(doc, self.renderer.as_ref(), settings)
    }

    fn check_installable(&self, settings: &Settings) -> Result<()> {
        Renderer::check_installable(self.doc, settings)
    }

    fn stale_credentials(&self, wanted: &Settings) -> Vec<Resource> {
        let (doc, server) = (self.doc, settings::server(self.doc, wanted));
        [
            (Resource::Talosconfig, self.secrets.is_some_and(|it| milner_machine::talosconfig_is_current(doc, it))),
            (
                Resource::Kubeconfig,
                self.secrets.is_some_and(|it| milner_machine::kubeconfig_is_current(doc, &server, it)),
            ),
        ]
        .into_iter()
        .filter_map(|(resource, current)| (!current).then_some(resource))
        .collect()
    }
}
