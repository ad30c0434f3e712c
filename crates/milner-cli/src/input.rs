//! The flags that every tool has, where its document comes from, and what it may do without asking.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use milner_model::document::json::{bad_document, parse};
use milner_model::{Change, Code, Document, Error, Exit, Impact, Result, Role};
use milner_shell::tunnel;

use crate::relay::{self, Relay};

/// The flags of every tool.
#[derive(Clone, Debug, clap::Args)]
pub struct Input {
    /// Read this config file [default: $MILNER_CONFIG, or milner.toml]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Override a config key, such as workers.count=2
    #[arg(long, global = true, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Act only on nodes of this role
    #[arg(long, global = true)]
    pub role: Option<Role>,
    /// Act only on this node, with or without the cluster prefix, or as named in Kubernetes
    #[arg(long, global = true, value_name = "NAME")]
    pub node: Vec<String>,
    /// Approve restarts, and what a verb that is named for it destroys
    #[arg(long, global = true)]
    pub yes: bool,
    #[arg(skip)]
    pub is_named_for_destroying: bool,
    /// The longest that any one wait may take
    #[arg(long, global = true, env = "MILNER_TIMEOUT", default_value = "15m", value_parser = parse_timeout)]
    pub timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let year = Duration::from_secs(365 * 24 * 3600);
    humantime::parse_duration(text)
        .map(|time| time.min(year))
        .map_err(|_| "write a time such as 90s or 15m".into())
}

impl Input {
    /// The document on stdin, or the config where there is no pipe or `--config` is given.
    pub fn read(&self) -> Result<Document> {
        let doc = self.read_for_removal()?;
        if doc.spec.teardown {
            return Err(bad_document(
                "it is the plan of a teardown, which this verb has no part in",
            ));
        }
        Ok(doc)
    }

    /// The same, with what `milner-vm watch --relay` goes on sending after the document.
    pub fn read_with_relay(&self) -> Result<(Document, Option<Relay>)> {
        let is_relayed = self.config.is_none() && !stdin_has_no_sender() && relay::is_on_stdin();
        let doc = self.read()?;
        Ok((doc, is_relayed.then(Relay::follow_stdin)))
    }

    /// As [`Input::read`], for the verbs that also take the plan of a teardown.
    pub fn read_for_removal(&self) -> Result<Document> {
        if self.config.is_some() || stdin_has_no_sender() {
            self.read_config()
        } else {
            self.read_stdin()
        }
    }

    pub fn read_config(&self) -> Result<Document> {
        let mut doc = Document::from(milner_config::load(self.config.as_deref(), &self.set)?);
        doc.narrow(self.role, &self.node)?;
        tunnel::follow(doc.scope(), None);
        Ok(doc)
    }

    pub fn read_stdin(&self) -> Result<Document> {
        if !self.set.is_empty() {
            return Err(Error::input(
                Code::Usage,
                "--set changes the config, but this command reads a document from stdin",
                "give --set to `milner-state spec`, or add --config FILE",
            ));
        }
        let text = if relay::is_on_stdin() {
            relay::read_line()
        } else {
            milner_files::text_of(io::stdin())
        };
        let mut doc = parse(&text.map_err(bad_document)?)?;
        doc.narrow(self.role, &self.node)?;
        tunnel::follow(doc.scope(), None);
        Ok(doc)
    }

    /// The same flags, with the nodes that were named without `--node`.
    pub fn with_nodes(&self, names: &[String]) -> Self {
        Self {
            node: [&self.node, names].concat(),
            ..self.clone()
        }
    }

    /// `--config` and `--set`, to give to another command.
    pub fn config_flags(&self) -> Vec<OsString> {
        let mut flags = Vec::new();
        if let Some(file) = &self.config {
            flags.extend(["--config".into(), file.into()]);
        }
        for set in &self.set {
            flags.extend(["--set".into(), set.into()]);
        }
        flags
    }

    /// The same flags, with `MILNER_YES` counted as `--yes`. Only the verbs that ask go by it.
    pub fn with_yes_from_env(&self) -> Result<Self> {
        let value = std::env::var_os("MILNER_YES").unwrap_or_default();
        let yes = match value.to_string_lossy().trim().to_lowercase().as_str() {
            "1" | "y" | "yes" | "t" | "true" | "on" => true,
            "" | "0" | "n" | "no" | "f" | "false" | "off" => false,
            _ => {
                let hint = "set it to 1, true or yes to approve; or to 0, false or no";
                return Err(Error::input(
                    Code::Usage,
                    format!("MILNER_YES is {value:?}"),
                    hint,
                ));
            }
        };
        Ok(Self {
            yes: self.yes || yes,
            ..self.clone()
        })
    }

    /// The same flags, for a verb whose name says that it destroys something.
    pub fn destroying(&self) -> Self {
        Self {
            is_named_for_destroying: true,
            ..self.clone()
        }
    }

    /// The worst that may be done without asking.
    pub fn consent(&self) -> Impact {
        let allowed = std::env::var("MILNER_ALLOW").unwrap_or_default();
        let may_destroy =
            self.is_named_for_destroying || allowed.split(',').any(|word| word.trim() == "destroy");
        match (self.yes, may_destroy) {
            (false, _) => Impact::Safe,
            (true, false) => Impact::Restart,
            (true, true) => Impact::Destroy,
        }
    }

    /// Whether this change is safe, listed in `approved`, or approved by `--yes`.
    pub fn allows(&self, doc: &Document, change: &Change) -> bool {
        change.impact <= self.consent() || doc.run.has_approved(change)
    }

    /// Refuses unless every one of these changes is allowed.
    pub fn require<'a>(
        &self,
        doc: &Document,
        changes: impl IntoIterator<Item = &'a Change>,
    ) -> Result<()> {
        Error::gather(changes.into_iter().filter(|change| !self.allows(doc, change)).map(|change| {
            let needs_more = change.impact == Impact::Destroy && !self.is_named_for_destroying;
            let more = if needs_more { " and MILNER_ALLOW=destroy" } else { "" };
            Error::new(
                Exit::NoConsent,
                Code::NeedsConsent,
                format!("not approved: {change} [{}]", change.impact),
                format!("run `just up`, which shows the plan and asks, or give this tool --yes{more}"),
            )
        }))
    }
}

/// Nobody can have sent a document from a terminal or from /dev/null. An empty pipe is another matter.
fn stdin_has_no_sender() -> bool {
    let null = rustix::fs::stat("/dev/null").map(|file| file.st_rdev);
    io::stdin().is_terminal()
        || rustix::fs::fstat(io::stdin()).is_ok_and(|file| Ok(file.st_rdev) == null)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_node_goes_by_its_hostname_too_unless_that_is_short_for_another() {
        let config = "workers.count = 2\nnodes.cp-1.hostname = 'talos-x7k.lan'\n\
                      nodes.worker-1.hostname = 'worker-0'\nnodes.worker-2.hostname = 'worker-1'";
        let doc = Document::from(milner_config::from_text(config, Path::new("/")).unwrap());
        for (name, node) in [
            ("talos-x7k", "milner-cp-1"),
            ("talos-x7k.lan", "milner-cp-1"),
            ("cp-1", "milner-cp-1"),
            ("worker-0", "milner-worker-1"),
            ("milner-worker-1", "milner-worker-1"),
        ] {
            assert_eq!(doc.full_name(name).unwrap(), node);
        }
        let hint = doc.full_name("worker-1").unwrap_err().hint;
        assert_eq!(hint, "write milner-worker-1 or milner-worker-2");
    }
}
