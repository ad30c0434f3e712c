//! How every tool reads its input, prints its output and fails.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::document::{API_VERSION, KIND};
use crate::{Change, Document, Error, Exit, Impact, Result, Role, config, files, manual, progress};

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
    /// Act only on this node, named with or without the cluster prefix
    #[arg(long, global = true, value_name = "NAME")]
    pub node: Vec<String>,
    /// Approve restarts, and what a verb that is named for it destroys
    #[arg(long, global = true)]
    pub yes: bool,
    #[arg(skip)]
    is_named_for_destroying: bool,
    /// The longest that any one wait may take
    #[arg(long, global = true, env = "MILNER_TIMEOUT", default_value = "15m", value_parser = parse_timeout)]
    pub timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let year = Duration::from_secs(365 * 24 * 3600);
    humantime::parse_duration(text).map(|time| time.min(year)).map_err(|_| "write a time such as 90s or 15m".into())
}

impl Input {
    /// The document on stdin, or the config where stdin is a terminal or `--config` is given.
    pub fn read(&self) -> Result<Document> {
        let doc = self.read_for_removal()?;
        if doc.teardown {
            return Err(bad_document(&"it is the plan of a teardown, which this verb has no part in"));
        }
        Ok(doc)
    }

    /// The same, for the verbs that also take the plan of a teardown.
    pub fn read_for_removal(&self) -> Result<Document> {
        if self.config.is_some() || io::stdin().is_terminal() { self.read_config() } else { self.read_stdin() }
    }

    pub fn read_config(&self) -> Result<Document> {
        let mut doc = config::load(self.config.as_deref(), &self.set)?;
        doc.narrow(self.role, &self.node)?;
        Ok(doc)
    }

    pub fn read_stdin(&self) -> Result<Document> {
        if !self.set.is_empty() {
            return Err(Error::input(
                "usage",
                "--set changes the config, but this command reads a document from stdin",
                "give --set to `milner-state spec`, or add --config FILE",
            ));
        }
        let text = files::text_of(io::stdin()).map_err(|cause| bad_document(&cause))?;
        let mut doc = parse(&text)?;
        doc.narrow(self.role, &self.node)?;
        Ok(doc)
    }

    /// The same flags, for a verb whose name says that it destroys something.
    pub fn destroying(&self) -> Self {
        Self { is_named_for_destroying: true, ..self.clone() }
    }

    /// The worst that may be done without asking.
    pub fn consent(&self) -> Impact {
        let allowed = std::env::var("MILNER_ALLOW").unwrap_or_default();
        let may_destroy = self.is_named_for_destroying || allowed.split(',').any(|word| word.trim() == "destroy");
        match (self.yes, may_destroy) {
            (false, _) => Impact::Safe,
            (true, false) => Impact::Restart,
            (true, true) => Impact::Destroy,
        }
    }

    /// Whether this change is safe, listed in `approved`, or approved by `--yes`.
    pub fn allows(&self, doc: &Document, change: &Change) -> bool {
        change.impact <= self.consent() || doc.approved.iter().any(|approved| approved.covers(change))
    }

    /// Refuses unless every one of these changes is allowed.
    pub fn require<'a>(&self, doc: &Document, changes: impl IntoIterator<Item = &'a Change>) -> Result<()> {
        Error::gather(changes.into_iter().filter(|change| !self.allows(doc, change)).map(|change| {
            let needs_more = change.impact == Impact::Destroy && !self.is_named_for_destroying;
            let more = if needs_more { " and MILNER_ALLOW=destroy" } else { "" };
            Error::new(
                Exit::NoConsent,
                "needs-consent",
                format!("not approved: {change} [{}]", change.impact),
                format!("run `just up`, which shows the plan and asks, or give this tool --yes{more}"),
            )
        }))
    }
}

fn bad_document(cause: &dyn std::fmt::Display) -> Error {
    Error::input(
        "bad-document",
        format!("stdin is not a milner document: {cause}"),
        "start the pipe with `milner-state spec`, or give this tool --config FILE",
    )
}

/// Parses and validates a document. An earlier stage's error comes back as that error.
pub fn parse(text: &str) -> Result<Document> {
    #[derive(Deserialize)]
    struct Head {
        #[serde(rename = "apiVersion")]
        api_version: String,
        kind: String,
    }

    let text = text.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Err(bad_document(&"it is empty"));
    }
    let head: Head = serde_json::from_str(text).map_err(|cause| bad_document(&cause))?;
    match (head.api_version.as_str(), head.kind.as_str()) {
        (API_VERSION, KIND) => {}
        (API_VERSION, "Error") => return Err(serde_json::from_str(text).unwrap_or_else(|cause| bad_document(&cause))),
        (version, kind) => return Err(bad_document(&format!("it is a {version} {kind}, not a {API_VERSION} {KIND}"))),
    }
    let doc: Document = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(|cause| bad_document(&cause))?;
    doc.validate().map_err(|error| Error { code: "bad-document".into(), ..error })?;
    Ok(doc)
}

/// What a verb prints on stdout, and how the tool then exits.
#[derive(Debug)]
pub struct Output {
    text: String,
    exit: Option<Exit>,
}

impl Output {
    pub fn text(text: impl Into<String>) -> Self {
        Self { text: text.into(), exit: None }
    }

    pub fn json(value: &impl Serialize) -> Result<Self> {
        serde_json::to_string_pretty(value)
            .map(|json| Self::text(json + "\n"))
            .map_err(|cause| Error::input("bad-output", format!("cannot write JSON: {cause}"), "use UTF-8 paths"))
    }

    /// Exits 4 after printing, if `found`.
    pub fn check(self, found: bool) -> Self {
        Self { exit: found.then_some(Exit::CheckFound), ..self }
    }
}

/// The whole of a tool's `main`: parses the arguments, runs the verb and reports the outcome.
pub fn main<Cli: clap::Parser>(tool: &str, examples: &str, run: impl FnOnce(Cli) -> Result<Output>) -> ExitCode {
    let command = || manual::complete(Cli::command(), examples);
    let parsed = command().try_get_matches().and_then(|matches| match manual::Verb::of(&matches) {
        Some(verb) => Ok(verb.run(command())),
        None => Cli::from_arg_matches(&matches).map(run),
    });
    let outcome = match parsed {
        Ok(outcome) => outcome,
        Err(help) if !help.use_stderr() => Ok(Output::text(help.to_string())),
        Err(cause) => Err(usage(tool, &cause)),
    };
    let exit = match outcome.and_then(|output| print(&output.text).map(|()| output.exit)) {
        Ok(exit) => exit,
        Err(error) => Some(report(tool, error)),
    };
    ExitCode::from(exit.map_or(0, u8::from))
}

fn usage(tool: &str, cause: &clap::Error) -> Error {
    let text = cause.to_string();
    let message = match text.strip_prefix("error: ") {
        Some(text) => text.split("\n\nUsage:").next().and_then(|text| text.split("\n\nFor more").next()),
        None => None,
    };
    Error::input("usage", message.unwrap_or("a verb is missing").replace("\n\n", "\n"), format!("see `{tool} --help`"))
}

fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        // A reader that has seen enough, such as `head`, is not a failure.
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(Error::io("write to", "stdout".as_ref(), cause)),
        _ => Ok(()),
    }
}

fn report(tool: &str, mut error: Error) -> Exit {
    #[derive(Serialize)]
    struct Report<'a> {
        #[serde(rename = "apiVersion")]
        api_version: &'a str,
        kind: &'a str,
        #[serde(flatten)]
        error: &'a Error,
    }

    // One failure, one message: an earlier stage has already told the user of its own.
    if error.tool.is_none() {
        let indent = |text: &str| text.trim_end().replace('\n', "\n        ");
        progress::say(format_args!("error:  {}\nhint:   {}", indent(&error.message), indent(&error.hint)));
        error.tool = Some(tool.to_owned());
    }
    if let Ok(json) = serde_json::to_string(&Report { api_version: API_VERSION, kind: "Error", error: &error }) {
        let _ = print(&(json + "\n"));
    }
    error.exit
}
