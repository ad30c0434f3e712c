//! Moves a test into a lab of its own.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::shell::{binaries, print_tail};
use crate::{Factory, Output, Shell, checkout};

/// Names the test that this lab was started for. `scripts/lab` passes only MILNER_* variables.
const INSIDE: &str = "MILNER_SCENARIO";

/// Runs the calling test again in a new lab, and there runs `scenario`. Call it once in a test.
#[track_caller]
pub fn lab(scenario: impl FnOnce(&Lab)) {
    enter(&[], scenario);
}

/// As [`lab`], for three control planes. Only one runs at a time: starved of processor, etcd never settles on a leader.
#[track_caller]
pub fn big_lab(scenario: impl FnOnce(&Lab)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    enter(&[], scenario);
}

/// As [`lab`], with Kubernetes' real controllers, scheduler and admission. For one control plane.
#[track_caller]
pub fn controllers_lab(scenario: impl FnOnce(&Lab)) {
    enter(&["--controllers"], scenario);
}

/// As [`controllers_lab`], with a real kubelet that runs real containers.
#[track_caller]
pub fn containers_lab(scenario: impl FnOnce(&Lab)) {
    enter(&["--containers"], scenario);
}

/// As [`lab`], with real firmware and a real guest in each VM.
#[track_caller]
pub fn booted_lab(scenario: impl FnOnce(&Lab)) {
    enter(&["--boot"], scenario);
}

/// As [`lab`], with real Talos in each VM. Its images are in the folder that `MILNER_TALOS_DIR` names.
#[track_caller]
pub fn real_lab(scenario: impl FnOnce(&Lab)) {
    let folder =
        env::var("MILNER_TALOS_DIR").expect("this test needs real Talos; run: just test-real DIR");
    enter(&["--talos", &folder], scenario);
}

#[track_caller]
fn enter(options: &[&str], scenario: impl FnOnce(&Lab)) {
    let test = thread::current()
        .name()
        .expect("lab() runs on the test's own thread")
        .to_owned();
    if env::var(INSIDE).as_ref() == Ok(&test) && fs::exists("/run/lab").unwrap() {
        let lab = Lab {
            factory: Factory {
                url: env::var("MILNER_FACTORY_URL").unwrap(),
            },
            shell: Shell::new(),
        };
        return scenario(&lab);
    }
    let mut log = tempfile::NamedTempFile::new().unwrap();
    let status = Command::new(checkout().join("scripts/lab"))
        .args(options)
        .arg(env::current_exe().unwrap())
        .args([&test, "--exact", "--include-ignored", "--nocapture"])
        .env(INSIDE, &test)
        .env("MILNER_BIN", binaries())
        .stdin(Stdio::null())
        .stdout(log.as_file_mut().try_clone().unwrap())
        .stderr(log.as_file_mut().try_clone().unwrap())
        .status()
        .unwrap();
    let printed = String::from_utf8_lossy(&fs::read(log.path()).unwrap()).into_owned();
    println!("{printed}");
    assert!(
        status.success(),
        "the scenario failed in its lab, as shown above"
    );
    assert!(
        printed.contains("ok. 1 passed"),
        "the lab did not run {test}"
    );
}

/// A host with libvirt and the stand-ins. It is also a [`Shell`].
pub struct Lab {
    pub factory: Factory,
    shell: Shell,
}

impl Lab {
    /// Runs a bash line as root.
    #[track_caller]
    pub fn root(&self, line: &str) -> Output {
        self.sh(&format!(
            "lab-root bash -o pipefail -c '{}'",
            line.replace('\'', r"'\''")
        ))
    }
}

impl Deref for Lab {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

fn files_in(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

impl Drop for Lab {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let logs = PathBuf::from(env::var_os("LAB_DIR").unwrap_or_default()).join("log");
        let nodes = files_in(crate::nodes::FOLDER.into());
        let runtimes = files_in(logs.join("nodes"))
            .filter(|path| path.to_string_lossy().ends_with(".runtime.log"));
        for file in ["factory.log", "libvirtd.log", "nodes.log"]
            .map(|name| logs.join(name))
            .into_iter()
            .chain(nodes)
            .chain(runtimes)
        {
            print_tail(
                &file.to_string_lossy(),
                &fs::read_to_string(&file).unwrap_or_default(),
            );
        }
    }
}
