//! Moves a test into a lab of its own.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::shell::{binaries, print_tail};
use crate::{Factory, Output, Shell, checkout};

/// Names the test that this lab was started for. `scripts/lab` passes only MILNER_* variables.
const INSIDE: &str = "MILNER_SCENARIO";

/// The name of the lab's own host.
const OWN_HOST: &str = "milner-lab";

/// Held by the one lab at a time that may run three control planes.
static BIG_LAB: Mutex<()> = Mutex::new(());

/// Runs the calling test again in a new lab, and there runs `scenario`. Call it once in a test.
#[track_caller]
pub fn lab(scenario: impl FnOnce(&Lab)) {
    enter(&[], scenario);
}

/// As [`lab`], for three control planes. Only one runs at a time: starved of processor, etcd never settles on a leader.
#[track_caller]
pub fn big_lab(scenario: impl FnOnce(&Lab)) {
    let _turn = BIG_LAB.lock();
    enter(&[], scenario);
}

/// As [`lab`], with further hosts and a laptop, which [`Lab::on`] leads to.
#[track_caller]
pub fn hosts_lab(hosts: &[&str], scenario: impl FnOnce(&Lab)) {
    enter(&["--hosts", &hosts.join(",")], scenario);
}

/// As [`hosts_lab`] and [`big_lab`].
#[track_caller]
pub fn big_hosts_lab(hosts: &[&str], scenario: impl FnOnce(&Lab)) {
    let _turn = BIG_LAB.lock();
    hosts_lab(hosts, scenario);
}

/// As [`hosts_lab`] and [`containers_lab`].
#[track_caller]
pub fn containers_hosts_lab(hosts: &[&str], scenario: impl FnOnce(&Lab)) {
    enter(&["--containers", "--hosts", &hosts.join(",")], scenario);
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
        return scenario(&Lab::own_host());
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
    logs: PathBuf,
    /// Where its stand-in nodes report.
    pub(crate) reports: PathBuf,
    others: BTreeMap<String, Lab>,
}

impl Lab {
    fn new(shell: Shell, logs: PathBuf, reports: PathBuf) -> Self {
        let url = env::var("MILNER_FACTORY_URL").unwrap();
        Self {
            factory: Factory { url },
            shell,
            logs,
            reports,
            others: BTreeMap::new(),
        }
    }

    fn own_host() -> Self {
        let folder = PathBuf::from(env::var_os("LAB_DIR").unwrap());
        // Every machine has a /tmp of its own, and sees that of the lab's own host in the lab's folder.
        let shell = match fs::exists(folder.join("machines")).unwrap() {
            true => Shell::under(&folder.join("tmp")),
            false => Shell::new(),
        };
        let mut lab = Self::new(shell, folder.join("log"), "/run/lab/nodes".into());
        for machine in files_in(folder.join("machines")) {
            let name = machine.file_name().unwrap().to_str().unwrap();
            let shell = lab.shell.on_machine(name);
            let other = Self::new(shell, machine.join("log"), machine.join("nodes"));
            lab.others.insert(name.into(), other);
        }
        lab
    }

    /// A machine of a [`hosts_lab`]: a host, "milner-lab" for the lab's own, or "laptop". Its lines run there, even
    /// while it is cut off. All machines share the scratch folder, and so the config, and the exported variables.
    #[track_caller]
    pub fn on(&self, machine: &str) -> &Self {
        match self.others.get(machine) {
            Some(other) => other,
            None if machine == OWN_HOST && !self.others.is_empty() => self,
            None => panic!("this lab has no machine {machine}"),
        }
    }

    /// Copies this machine's secrets and kubeconfigs to the home on another.
    #[track_caller]
    pub fn copy_secrets_to(&self, machine: &str) {
        let tar = "tar -C $XDG_DATA_HOME";
        self.sh(&format!("{tar} -c milner | lab-on {machine} {tar} -xp"))
            .ok();
    }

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
        let logs = &self.logs;
        let nodes = files_in(self.reports.clone());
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
