//! `milner-state schedule-backup`: a timer of the user's own systemd that runs `just backup`.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use milner_cli::{Input, Output, progress};
use milner_model::{Code, Error, Result, Spec};
use milner_systemd::{Systemd, linger, quoted};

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
    let systemd = Systemd::new(
        Code::TimerFailed,
        "run this in a login of your own, and not under sudo; without systemd, have cron run `just backup`",
    )?;
    let When::Daily { hour, minute } = when else {
        return remove(&systemd, &service, &timer);
    };

    check_has_password(&spec)?;
    crate::timer_key::check(&spec, VARIABLES_FILE)?;
    // Nothing is written where no systemd would read it.
    systemd.call(&["daemon-reload"])?;
    let timer_text = format!(
        "[Unit]\nDescription=Back up the cluster {} every day\n\n\
         [Timer]\nOnCalendar=*-*-* {hour:02}:{minute:02}:00\nPersistent=true\n\n\
         [Install]\nWantedBy=timers.target\n",
        spec.cluster.name
    );
    systemd.write(&service, &service_text(&spec, input)?)?;
    systemd.write(&timer, &timer_text)?;
    systemd.call(&["daemon-reload"])?;
    systemd.call(&["enable", &timer])?;
    systemd.call(&["restart", &timer])?;
    if !linger::is_on() {
        progress::warn(
            "the timer runs only while you are logged in, until you run `loginctl enable-linger`",
        );
    }
    Ok(Output::for_people(format!(
        "A backup runs every day at {hour:02}:{minute:02}. `journalctl --user -u {service}` shows how each went.\n"
    )))
}

fn remove(systemd: &Systemd, service: &str, timer: &str) -> Result<Output> {
    if systemd.has(timer) {
        systemd.call(&["disable", "--now", timer])?;
    }
    systemd.remove(timer)?;
    systemd.remove(service)?;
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
