//! Finds the steps of a run by watching it, then kills it at one step after another.
//!
//! A step is a libvirt call that changes something, or a line of progress. `MILNER_SWEEP=all` takes every step,
//! any other value the steps whose names contain it, and no value a sample drawn with `MILNER_SWEEP_SEED`.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};
use std::{env, fmt, thread};

use crate::{Lab, Running, Tap};

const DEFAULT_SEED: u64 = 1;
/// Only a hang reaches this.
const PATIENCE: Duration = Duration::from_secs(300);

/// What is run after the kill.
#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Then {
    Up,
    Down,
}

/// With which of its kind it is, counted from 1.
#[derive(Hash)]
enum Step {
    Call(String, usize),
    Line(String, usize),
}

impl fmt::Display for Step {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call(call, nth) => write!(out, "call {call} #{nth}"),
            Self::Line(line, nth) => write!(out, "line {line} #{nth}"),
        }
    }
}

/// The lines of progress, without paths, details and reasons, which differ from run to run.
fn progress(stderr: &str) -> Vec<String> {
    let is_in_plan = |line: &str| line.contains("  ") || !line.starts_with(char::is_lowercase);
    let gist = |line: &str| {
        let start = line.split([':', '(']).next().unwrap_or_default();
        start
            .split_whitespace()
            .filter(|word| !word.contains('/'))
            .collect::<Vec<_>>()
            .join(" ")
    };
    stderr
        .lines()
        .filter(|line| !is_in_plan(line))
        .map(gist)
        .collect()
}

fn numbered(names: &[impl ToString + PartialEq], step: fn(String, usize) -> Step) -> Vec<Step> {
    let nth = |index: usize| {
        names[..=index]
            .iter()
            .filter(|name| **name == names[index])
            .count()
    };
    names
        .iter()
        .enumerate()
        .map(|(index, name)| step(name.to_string(), nth(index)))
        .collect()
}

/// False if `run` ends without printing it. Polls fast, because the run goes on meanwhile.
fn until_line(run: &mut Running, line: &str, nth: usize) -> bool {
    let start = Instant::now();
    while !run.is_done() {
        if progress(&run.stderr())
            .iter()
            .filter(|seen| *seen == line)
            .count()
            >= nth
        {
            return true;
        }
        assert!(
            start.elapsed() < PATIENCE,
            "the run hangs:\n{}",
            run.stderr()
        );
        thread::sleep(Duration::from_millis(4));
    }
    false
}

pub struct Sweep<'a> {
    pub lab: &'a Lab,
    /// The config must name its URI.
    pub tap: &'a Tap,
    /// The words for [`crate::Shell::just`].
    pub recipe: &'a str,
    /// The sample has this many kills for each of `then`.
    pub sample: usize,
    pub then: &'a [Then],
}

impl Sweep<'_> {
    /// `prepare` sets the scene for the recipe, whatever came before. `recover` runs after it, and judges.
    pub fn run(&self, mut prepare: impl FnMut(), mut recover: impl FnMut(Then)) {
        prepare();
        self.tap.take_calls();
        let watched = self.lab.just(self.recipe).ok();
        let calls = numbered(&self.tap.take_calls(), Step::Call);
        let lines = numbered(&progress(&watched.stderr), Step::Line);
        assert!(!lines.is_empty(), "found no steps in\n{watched}");
        println!(
            "sweep: `{}` has {} calls and {} lines",
            self.recipe,
            calls.len(),
            lines.len()
        );

        let mut steps: Vec<_> = calls.into_iter().chain(lines).collect();
        steps.iter().for_each(|step| println!("sweep:   {step}"));
        let choice = env::var("MILNER_SWEEP").ok();
        let seed = env::var("MILNER_SWEEP_SEED")
            .map_or(DEFAULT_SEED, |seed| seed.parse().expect("a whole number"));
        match choice.as_deref() {
            None => println!("sweep: a sample, with MILNER_SWEEP_SEED={seed}"),
            Some("all") => {}
            Some(text) => steps.retain(|step| step.to_string().contains(text)),
        }

        for &then in self.then {
            if choice.is_none() {
                // By hash, so that a line that comes only on a slow day does not change the rest of the sample.
                steps.sort_by_cached_key(|step| {
                    let mut hasher = DefaultHasher::new();
                    (seed, then, step).hash(&mut hasher);
                    hasher.finish()
                });
            }
            let mut kills = 0;
            for step in &steps {
                if choice.is_none() && kills == self.sample {
                    break;
                }
                prepare();
                println!("sweep: kill at MILNER_SWEEP='{step}', then {then:?}");
                kills += usize::from(self.kill_at(step));
                recover(then);
            }
            assert!(kills > 0, "no run was killed");
        }
    }

    /// False if the run ended first, as it may before a line about waiting, or right after its last line.
    fn kill_at(&self, step: &Step) -> bool {
        if let Step::Call(call, nth) = step {
            self.tap.hold(call, *nth);
        }
        let mut run = self.lab.spawn_just(self.recipe);
        let reached = match step {
            Step::Call(..) => self.tap.until_held(&mut run),
            Step::Line(line, nth) => until_line(&mut run, line, *nth),
        };
        let output = run.kill();
        self.tap.release();
        let killed = output.code.is_none();
        if !killed {
            println!("sweep: the run ended by itself");
            let output = output.ok();
            assert!(
                reached || matches!(step, Step::Line(..)),
                "it never came to {step}\n{output}"
            );
        }
        killed
    }
}
