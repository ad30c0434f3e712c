//! Runs a command, and notes when it said what and when each stand-in node changed.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The part of a stand-in's report that tells what it waits for.
#[derive(Clone, Deserialize, PartialEq)]
pub struct Report {
    pub stage: String,
    #[serde(default)]
    pub bootstraps: u32,
}

/// All times are seconds since the start.
pub struct Run {
    pub took: f64,
    lines: Vec<(f64, String)>,
    reports: Vec<(f64, String, Report)>,
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

/// The median time of a command line, which is started without a shell.
pub fn time(line: &str, times: usize) -> Result<f64> {
    let words: Vec<&str> = line.split(' ').collect();
    (0..times)
        .map(|_| Run::of(&words, &[]).map(|run| run.took))
        .collect::<Result<_>>()
        .map(median)
}

pub fn sh(line: &str) -> Result<Run> {
    Run::of(&["bash", "-euo", "pipefail", "-c", line], &[])
}

impl Run {
    pub fn of(words: &[&str], nodes: &[&str]) -> Result<Self> {
        let (program, arguments) = words.split_first().context("no command")?;
        let began = Instant::now();
        let now = move || began.elapsed().as_secs_f64();
        let mut command = Command::new(program);
        let mut child = command
            .args(arguments)
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let stderr = BufReader::new(child.stderr.take().context("no stderr")?);
        let reader = thread::spawn(move || {
            stderr
                .lines()
                .map_while(Result::ok)
                .map(|line| (now(), line))
                .collect()
        });
        let mut reports: Vec<(f64, String, Report)> = Vec::new();
        while !nodes.is_empty() && child.try_wait()?.is_none() {
            for node in nodes {
                let json = fs::read(format!("/run/lab/nodes/{node}.json")).unwrap_or_default();
                let last = reports
                    .iter()
                    .rfind(|(_, name, _)| name == node)
                    .map(|(_, _, report)| report);
                let new = serde_json::from_slice(&json)
                    .ok()
                    .filter(|report| Some(report) != last);
                reports.extend(new.map(|report| (now(), (*node).to_owned(), report)));
            }
            thread::sleep(std::time::Duration::from_millis(10));
        }
        let (status, took) = (child.wait()?, now());
        let lines: Vec<(f64, String)> = reader.join().ok().context("cannot read stderr")?;
        let said: Vec<&str> = lines.iter().map(|(_, line)| line.as_str()).collect();
        ensure!(
            status.success(),
            "`{}` failed:\n{}",
            words.join(" "),
            said.join("\n")
        );
        Ok(Self {
            took,
            lines,
            reports,
        })
    }

    pub fn last_said(&self, text: &str) -> Result<f64> {
        let line = self
            .lines
            .iter()
            .rfind(|(_, line)| !line.contains("  ") && line.contains(text));
        line.map(|(at, _)| *at)
            .with_context(|| format!("it never said {text:?}"))
    }

    /// When the last of these nodes first came to hold a report like this.
    pub fn all(&self, nodes: &[&str], is: impl Fn(&Report) -> bool) -> Result<f64> {
        let first = |node: &&str| {
            self.reports
                .iter()
                .find(|(_, name, report)| name == node && is(report))
                .map(|it| it.0)
        };
        let times: Option<Vec<f64>> = nodes.iter().map(first).collect();
        Ok(times
            .context("a node passed a stage unseen")?
            .into_iter()
            .fold(0.0, f64::max))
    }

    pub fn timeline(&self) -> String {
        let lines = self
            .lines
            .iter()
            .filter(|(_, line)| !line.contains("  ") && !line.is_empty())
            .cloned();
        let reports = self
            .reports
            .iter()
            .map(|(at, node, report)| (*at, format!("[{node} is {}]", report.stage)));
        let mut all: Vec<(f64, String)> = lines.chain(reports).collect();
        all.sort_by(|one, other| one.0.total_cmp(&other.0));
        all.iter()
            .map(|(at, line)| format!("{at:6.2} {line:.110}\n"))
            .collect()
    }
}
