//! `milner-state schedule-backup`: a timer of the user's own systemd that runs `just backup`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;

use milner_cli::{Input, Output, progress};
use milner_files::private;
use milner_model::{Code, Error, Result, Spec};

/// In the secrets folder: restic's variables, which a timer does not have from a login.
const VARIABLES_FILE: &str = "backup.env";
/// Those that say where milner, its folders and its programs are.
const PASSED_ON: [&str; 5] = [
    "PATH",
    "MILNER_BIN",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
    "SOPS_AGE_KEY_FILE",
];

#[derive(Clone, Copy)]
pub enum When {
    Daily { hour: u8, minute: u8 },
    Off,
}

impl FromStr for When {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text
            .split_once(':')
            .map(|(hour, minute)| (hour.parse(), minute.len(), minute.parse()))
        {
            Some((Ok(hour @ ..24), 2, Ok(minute @ ..60))) => Ok(Self::Daily { hour, minute }),
            _ if text == "off" => Ok(Self::Off),
            _ => Err("write a time of day such as 03:00, or `off`"),
        }
    }
}

pub fn run(input: &Input, when: When) -> Result<Output> {
    let spec = input.read_config()?.spec;
    let name = format!("milner-backup-{}", spec.cluster.name);
    let (service, timer) = (format!("{name}.service"), format!("{name}.timer"));
    let folder = milner_files::config_home()?.join("systemd/user");
    let When::Daily { hour, minute } = when else {
        return remove(&folder, &service, &timer);
    };

    check_has_password(&spec)?;
    crate::timer_key::check(&spec, VARIABLES_FILE)?;
    // Nothing is written where no systemd would read it.
    systemctl(&["daemon-reload"])?;
    let timer_text = format!(
        "[Unit]\nDescription=Back up the cluster {} every day\n\n\
         [Timer]\nOnCalendar=*-*-* {hour:02}:{minute:02}:00\nPersistent=true\n\n\
         [Install]\nWantedBy=timers.target\n",
        spec.cluster.name
    );
    for (file, text) in [
        (&service, service_text(&spec, input)?),
        (&timer, timer_text),
    ] {
        let path = folder.join(file);
        private::replace(&path, text).map_err(|cause| Error::io("write", &path, cause))?;
    }
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", &timer])?;
    systemctl(&["restart", &timer])?;
    if !env::var("USER").is_ok_and(|user| Path::new("/var/lib/systemd/linger").join(user).exists())
    {
        progress::warn(
            "the timer runs only while you are logged in, until you run `loginctl enable-linger`",
        );
    }
    Ok(Output::for_people(format!(
        "A backup runs every day at {hour:02}:{minute:02}. `journalctl --user -u {service}` shows how each went.\n"
    )))
}

fn remove(folder: &Path, service: &str, timer: &str) -> Result<Output> {
    if folder.join(timer).exists() {
        systemctl(&["disable", "--now", timer])?;
    }
    for path in [folder.join(timer), folder.join(service)] {
        milner_files::remove_if_present(&path)?;
    }
    Ok(Output::for_people("No backup is scheduled.\n"))
}

fn check_has_password(spec: &Spec) -> Result<()> {
    let variables = spec.cluster.secrets_dir.join(VARIABLES_FILE);
    if spec.backup.repository.is_none() || spec.backup.password_file.is_some() || variables.exists()
    {
        return Ok(());
    }
    Err(Error::input(
        Code::WrongPassword,
        "the timer would have no password for backup.repository",
        format!(
            "set backup.password_file, or put restic's variables in {}",
            variables.display()
        ),
    ))
}

fn service_text(spec: &Spec, input: &Input) -> Result<String> {
    let (Ok(just), Ok(justfile), Some(config)) = (
        env::var("MILNER_JUST"),
        env::var("MILNER_JUSTFILE"),
        spec.files.first(),
    ) else {
        return Err(Error::input(
            Code::Usage,
            "the timer needs a Justfile and a config",
            "run `just schedule-backup` beside a milner.toml",
        ));
    };
    let mut words = vec![just, "--justfile".into(), justfile];
    words.extend(["backup", "--reason", "scheduled", "--config"].map(String::from));
    words.push(config.display().to_string());
    for set in &input.set {
        words.extend(["--set".into(), set.clone()]);
    }
    let command = Vec::from_iter(words.iter().map(|word| quoted(&word.replace('$', "$$"))));

    let mut text = format!(
        "[Unit]\nDescription=Back up the cluster {}\n\n[Service]\nType=oneshot\n",
        spec.cluster.name
    );
    // With MILNER_BIN, a checkout is not built anew at night.
    let tools = env::current_exe()
        .ok()
        .and_then(|tool| tool.parent().map(PathBuf::from));
    for name in PASSED_ON {
        let fallback = tools
            .as_ref()
            .filter(|_| name == "MILNER_BIN")
            .map(|it| it.display().to_string());
        if let Some(value) = env::var(name).ok().or(fallback) {
            text += &format!("Environment={}\n", quoted(&format!("{name}={value}")));
        }
    }
    let variables = spec.cluster.secrets_dir.join(VARIABLES_FILE);
    text += &format!(
        "EnvironmentFile=-{}\n",
        variables.display().to_string().replace('%', "%%")
    );
    Ok(text + &format!("ExecStart={}\n", command.join(" ")))
}

/// One word of a unit file.
fn quoted(text: &str) -> String {
    let escaped = text
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
        .replace('%', "%%");
    format!("\"{escaped}\"")
}

fn systemctl(arguments: &[&str]) -> Result<()> {
    let why = match Command::new("systemctl")
        .arg("--user")
        .args(arguments)
        .output()
    {
        Ok(run) if run.status.success() => return Ok(()),
        Ok(run) => String::from_utf8_lossy(&run.stderr).trim().to_owned(),
        Err(cause) => cause.to_string(),
    };
    Err(Error::failed(
        Code::TimerFailed,
        format!("`systemctl --user {}` failed: {why}", arguments.join(" ")),
        "run this in a login of your own, and not under sudo; without systemd, have cron run `just backup`",
    ))
}
