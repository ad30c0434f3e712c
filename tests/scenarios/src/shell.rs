//! A scratch folder with a config in it, and shell lines run against that config.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{env, thread};

use crate::{Output, Running};

/// The root of the repository.
pub fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// Where cargo put the binaries: the folder above this test's `deps`.
pub(crate) fn binaries() -> PathBuf {
    let folder = env::current_exe()
        .unwrap()
        .ancestors()
        .nth(2)
        .unwrap()
        .to_owned();
    assert!(
        folder.join("lab-factory").exists(),
        "run `cargo build --workspace` first"
    );
    folder
}

pub struct Shell {
    folder: Arc<tempfile::TempDir>,
    /// The lab's machine that runs the lines, unless it is this one.
    machine: Option<String>,
    logs: tempfile::TempDir,
    env: Arc<Mutex<Vec<(String, String)>>>,
    history: Mutex<Vec<String>>,
    began: Instant,
}

impl Shell {
    pub(crate) fn new() -> Self {
        Self::under(&env::temp_dir())
    }

    /// With its scratch folder in `parent`.
    pub(crate) fn under(parent: &Path) -> Self {
        let shell = Self {
            folder: Arc::new(tempfile::tempdir_in(parent).unwrap()),
            machine: None,
            logs: tempfile::tempdir().unwrap(),
            env: Arc::default(),
            history: Mutex::default(),
            began: Instant::now(),
        };
        shell.export("MILNER_CONFIG", shell.path("milner.toml").to_str().unwrap());
        shell.export("CHECKOUT", checkout().to_str().unwrap());
        shell.config("");
        shell
    }

    /// A shell with the same scratch folder and variables, whose lines run on another machine of the lab.
    pub(crate) fn on_machine(&self, machine: &str) -> Self {
        Self {
            folder: Arc::clone(&self.folder),
            machine: Some(machine.into()),
            logs: tempfile::tempdir().unwrap(),
            env: Arc::clone(&self.env),
            history: Mutex::default(),
            began: self.began,
        }
    }

    /// A path in the scratch folder, where every line runs. An absolute path stays as it is.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces the config. It starts out empty, which means the defaults.
    pub fn config(&self, toml: &str) {
        self.write("milner.toml", toml);
    }

    /// Replaces the one `old` in the config with `new`.
    #[track_caller]
    pub fn edit(&self, old: &str, new: &str) {
        let config = self.read("milner.toml");
        assert_eq!(
            config.matches(old).count(),
            1,
            "{old:?} is not in the config once:\n{config}"
        );
        self.config(&config.replace(old, new));
    }

    /// Sets a variable for every later line. For one line, write `NAME=value command`.
    pub fn export(&self, name: &str, value: &str) {
        self.env.lock().unwrap().push((name.into(), value.into()));
    }

    /// Runs a bash line, with pipefail, no terminal and an empty stdin.
    #[track_caller]
    pub fn sh(&self, line: &str) -> Output {
        self.spawn(line).wait()
    }

    /// Runs a recipe. Leading `NAME=value` words go to the environment: `MILNER_YES=1 down`.
    #[track_caller]
    pub fn just(&self, words: &str) -> Output {
        self.spawn_just(words).wait()
    }

    pub fn spawn_just(&self, words: &str) -> Running {
        let words: Vec<_> = words.split(' ').collect();
        let (env, recipe) =
            words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        self.spawn(&format!(
            r#"cd "$CHECKOUT" && {} just {}"#,
            env.join(" "),
            recipe.join(" ")
        ))
    }

    /// Starts a bash line in a process group of its own.
    pub fn spawn(&self, line: &str) -> Running {
        let mut history = self.history.lock().unwrap();
        let log = self.logs.path().join(history.len().to_string());
        history.push(line.into());
        let (seconds, machine) = (self.began.elapsed().as_secs_f32(), self.machine.as_deref());
        println!("{seconds:6.1}s {}$ {line}", machine.unwrap_or_default());
        // A new session as well, so that nothing can ask on the terminal of whoever runs the tests.
        let mut command = Command::new("setsid");
        // `just env` in the caller's shell must not reach a scenario.
        for name in [
            "MILNER_YES",
            "MILNER_ALLOW",
            "MILNER_TIMEOUT",
            "MILNER_DEFAULT_CONFIG",
            "KUBECONFIG",
            "TALOSCONFIG",
        ] {
            command.env_remove(name);
        }
        if let Some(machine) = machine {
            command.args(["lab-on", machine]);
        }
        let child = command
            .args(["bash", "-o", "pipefail", "-c", line])
            .current_dir(self.folder.path())
            .envs(self.env.lock().unwrap().clone())
            .stdin(Stdio::null())
            .stdout(File::create(log.with_extension("out")).unwrap())
            .stderr(File::create(log.with_extension("err")).unwrap())
            .spawn()
            .unwrap();
        Running {
            line: line.into(),
            child,
            log,
            started: Instant::now(),
        }
    }

    /// Every line run so far, with all that it printed on both streams.
    pub fn transcript(&self) -> Vec<(String, String)> {
        let history = self.history.lock().unwrap();
        let printed = |number| self.printed(number, "out") + &self.printed(number, "err");
        history
            .iter()
            .enumerate()
            .map(|(number, line)| (line.clone(), printed(number)))
            .collect()
    }

    fn printed(&self, number: usize, extension: &str) -> String {
        let bytes = fs::read(self.logs.path().join(format!("{number}.{extension}")));
        String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
    }
}

impl Drop for Shell {
    /// After a failure, shows what the product told people along the way.
    fn drop(&mut self) {
        let (true, Ok(history)) = (thread::panicking(), self.history.lock()) else {
            return;
        };
        for (number, line) in history.iter().enumerate() {
            if line.contains(" just ") {
                print_tail(
                    line,
                    &(self.printed(number, "err") + &self.printed(number, "out")),
                );
            } else if line.contains("milner-") {
                print_tail(line, &self.printed(number, "err"));
            }
        }
    }
}

pub(crate) fn print_tail(title: &str, text: &str) {
    let lines: Vec<_> = text.lines().collect();
    if !lines.is_empty() {
        println!(
            "==== {title}\n{}",
            lines[lines.len().saturating_sub(60)..].join("\n")
        );
    }
}
