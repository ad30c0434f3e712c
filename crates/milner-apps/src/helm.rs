//! Runs the real `helm`. Values and credentials reach it through files that exist only in memory.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use milner_model::spec::{Chart, ChartSource};
use milner_model::{Code, Error, Result, Spec};
use milner_talos_api::kubernetes::{Api, SERVER_NAME};
use milner_talos_config::Secrets;
use rustix::fs::{MemfdFlags, memfd_create};
use sha2::{Digest, Sha256};
use tokio::process::Command;

use crate::release::ReleaseId;

const INSTALL_HELM: &str = "run `scripts/setup helm`, or put helm 4 on PATH";
const FETCH_LIMIT: Duration = Duration::from_secs(120);
/// How the description of a revision that milner has made begins.
pub const BY_MILNER: &str = "milner v1 ";

/// What a chart is rendered for.
#[derive(Default)]
pub struct Capabilities {
    pub kubernetes_version: Option<String>,
    pub api_versions: Vec<String>,
}

/// A chart on this machine, with its values.
#[derive(Clone)]
pub struct Package {
    pub release: ReleaseId,
    path: PathBuf,
    values: Vec<String>,
}

/// The cluster that helm works on.
#[derive(Clone)]
pub struct Target {
    kubeconfig: String,
}

impl Target {
    pub fn new(spec: &Spec, api: &Api, secrets: &Secrets) -> Result<Self> {
        let server = api.url().parse().map_err(|cause| {
            Error::failed(
                Code::KubernetesFailed,
                cause,
                "check the control planes' addresses",
            )
        })?;
        let kubeconfig = milner_talos_config::kubeconfig(spec, &server, secrets)?;
        Ok(Self { kubeconfig })
    }
}

/// Stands for all that the config says of a release. A revision with this description needs no upgrade.
pub fn description(chart: &Chart, values: &[&str]) -> Result<String> {
    let mut parts = Vec::from_iter(values.iter().map(Sha256::digest));
    match &chart.source {
        ChartSource::Local { path } => {
            let files =
                milner_files::chart_files(path).map_err(|cause| Error::io("read", path, cause))?;
            for file in files {
                let name = file.strip_prefix(path).unwrap_or(&file);
                let bytes = fs::read(&file).map_err(|cause| Error::io("read", &file, cause))?;
                parts.push(Sha256::digest(name.as_os_str().as_encoded_bytes()));
                parts.push(Sha256::digest(bytes));
            }
        }
        remote => parts.push(Sha256::digest(remote.to_string())),
    }
    let digest = Sha256::digest(parts.concat());
    Ok(format!("{BY_MILNER}{}", hex::encode(&digest[..8])))
}

impl Package {
    pub async fn new(chart: &Chart, values: &[&str]) -> Result<Self> {
        check_version().await?;
        Ok(Self {
            release: ReleaseId::of(chart),
            path: fetch(chart).await?,
            values: values.iter().map(|text| text.to_string()).collect(),
        })
    }

    /// Its hooks and the definitions in `crds/` are in the text too.
    ///
    /// An install needs no cluster. An upgrade asks one, since what `lookup` finds may decide what is deleted.
    pub async fn render(
        &self,
        capabilities: &Capabilities,
        upgrade_in: Option<&Target>,
    ) -> Outcome {
        let mut helm = self.command("template")?;
        helm.command.args(["--include-crds", "--skip-tests"]);
        if let Some(target) = upgrade_in {
            helm.aim_at(target)?;
            helm.command.args(["--is-upgrade", "--dry-run=server"]);
        }
        if let Some(version) = &capabilities.kubernetes_version {
            helm.command.arg(format!("--kube-version={version}"));
        }
        for version in &capabilities.api_versions {
            helm.command.arg(format!("--api-versions={version}"));
        }
        helm.run().await
    }

    /// Installs or upgrades. It waits for the hooks, and for nothing else.
    pub async fn install(
        self,
        target: Target,
        limit: Duration,
        description: String,
        takes_over: bool,
    ) -> Outcome {
        let mut helm = self.command("upgrade")?;
        helm.aim_at(&target)?;
        helm.limit_hooks_to(limit);
        helm.command
            .args(["--install", "--server-side=true", "--force-conflicts"])
            // Given no values, helm would keep the old ones.
            .arg("--reset-values")
            .arg(format!("--take-ownership={takes_over}"))
            .arg(format!("--description={description}"));
        helm.run().await
    }

    fn command(&self, verb: &str) -> Outcome<Helm> {
        let mut helm = Helm::on(verb, &self.release);
        helm.command.arg(&self.path);
        for text in &self.values {
            helm.pass_file("--values", text)?;
        }
        Ok(helm)
    }
}

pub async fn uninstall(release: &ReleaseId, target: &Target, limit: Duration) -> Result<()> {
    check_version().await?;
    let outcome = async {
        let mut helm = Helm::on("uninstall", release);
        helm.aim_at(target)?;
        helm.limit_hooks_to(limit);
        helm.command.arg("--ignore-not-found");
        helm.run().await
    };
    outcome.await.map(drop).map_err(|said| {
        let ReleaseId { namespace, name } = release;
        Error::failed(
            Code::HelmFailed,
            format!("cannot remove the release {release}: {said}"),
            format!("mend that, or run `helm -n {namespace} uninstall {name} --no-hooks`"),
        )
    })
}

/// A version of a chart is downloaded once.
async fn fetch(chart: &Chart) -> Result<PathBuf> {
    let (name, repo, version) = match &chart.source {
        ChartSource::Local { path } => return Ok(path.clone()),
        ChartSource::Remote {
            chart,
            repo,
            version,
        } => (chart, repo, version),
    };
    let folder = milner_files::cache_dir()?.join("charts/v1");
    let digest = Sha256::digest(chart.source.to_string());
    let file = folder.join(format!("{}.tgz", hex::encode(digest)));
    if file.exists() {
        return Ok(file);
    }

    let cannot_write = |cause| Error::io("write to", &folder, cause);
    milner_files::private::make_folder(&folder).map_err(cannot_write)?;
    let draft = tempfile::tempdir_in(&folder).map_err(cannot_write)?;
    let mut helm = Helm::new("pull");
    helm.command.arg(format!("--version={version}"));
    helm.command
        .args(repo.iter().map(|repo| format!("--repo={repo}")));
    helm.command
        .arg("--destination")
        .arg(draft.path())
        .args(["--", name]);
    let outcome = tokio::time::timeout(FETCH_LIMIT, helm.run()).await;
    if let Err(said) = outcome.unwrap_or(Err(format!("no answer within {FETCH_LIMIT:?}"))) {
        return Err(Error::failed(
            Code::HelmFailed,
            format!("cannot fetch the chart {}: {said}", chart.source),
            format!(
                "check [charts.{}], and that this host reaches that address",
                chart.name
            ),
        ));
    }
    keep(draft.path(), &file).map_err(cannot_write)?;
    Ok(file)
}

/// helm chooses the name of what it downloads.
fn keep(downloads: &Path, file: &Path) -> io::Result<()> {
    let download = fs::read_dir(downloads)?
        .next()
        .ok_or(ErrorKind::NotFound)??;
    milner_files::private::replace(file, fs::read(download.path())?)
}

async fn check_version() -> Result<()> {
    let mut helm = Helm::new("version");
    helm.command.arg("--template={{.Version}}");
    let message = match helm.run().await {
        Ok(version) if !["v2.", "v3."].iter().any(|old| version.starts_with(old)) => return Ok(()),
        Ok(version) => format!("a chart needs helm 4, and this is helm {version}"),
        Err(said) => format!("a chart needs helm: {said}"),
    };
    Err(Error::failed(Code::NoHelm, message, INSTALL_HELM))
}

/// What helm printed, or else its complaint, which may quote a secret.
pub type Outcome<T = String> = std::result::Result<T, String>;

/// One run of helm.
struct Helm {
    command: Command,
    files: Vec<File>,
}

impl Helm {
    fn new(verb: &str) -> Self {
        let mut command = Command::new("helm");
        command.arg(verb).stdin(Stdio::null()).kill_on_drop(true);
        // These would send it to another cluster, or have it store its releases elsewhere.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"HELM_KUBE") || name == "HELM_DRIVER" {
                command.env_remove(name);
            }
        }
        command
            .env("KUBECONFIG", "/dev/null")
            .env_remove("HELM_DEBUG");
        Self {
            command,
            files: Vec::new(),
        }
    }

    fn on(verb: &str, release: &ReleaseId) -> Self {
        let mut helm = Self::new(verb);
        helm.command
            .args([&release.name, "--namespace", &release.namespace]);
        helm
    }

    fn limit_hooks_to(&mut self, limit: Duration) {
        self.command.arg(format!("--timeout={}s", limit.as_secs()));
    }

    fn aim_at(&mut self, target: &Target) -> Outcome<()> {
        self.command
            .arg(format!("--kube-tls-server-name={SERVER_NAME}"));
        // No proxy reaches the nodes, and a cached list of kinds would be that of an earlier cluster.
        self.command
            .env("NO_PROXY", "*")
            .env("KUBECACHEDIR", "/dev/null");
        self.pass_file("--kubeconfig", &target.kubeconfig)
    }

    fn pass_file(&mut self, flag: &str, text: &str) -> Outcome<()> {
        let mut file = File::from(memfd_create("helm", MemfdFlags::CLOEXEC).map_err(cannot_run)?);
        file.write_all(text.as_bytes()).map_err(cannot_run)?;
        let (process, descriptor) = (std::process::id(), file.as_raw_fd());
        self.command
            .arg(format!("{flag}=/proc/{process}/fd/{descriptor}"));
        self.files.push(file);
        Ok(())
    }

    async fn run(mut self) -> Outcome {
        let output = self.command.output().await.map_err(cannot_run)?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        // Warnings come before the error, and a word on --debug after it.
        let said = String::from_utf8_lossy(&output.stderr);
        let error = said
            .split_once("Error: ")
            .map_or(&*said, |(_, error)| error);
        let error = error.split("Use --debug").next().unwrap_or(error).trim();
        Err(if error.is_empty() {
            output.status.to_string()
        } else {
            error.into()
        })
    }
}

fn cannot_run(cause: impl Display) -> String {
    format!("cannot run helm: {cause}")
}
