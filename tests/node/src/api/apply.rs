//! ApplyConfiguration, whose modes and errors differ between releases and in maintenance.

use milner_wire::machine::{ApplyConfiguration, ApplyConfigurationRequest, ApplyMode, RebootMode};
use tonic::Status;

use super::{Api, Role};
use crate::config::validate::{self, Refusal};
use crate::config::{Config, change};
use crate::node::install;
use crate::node::sequence::Sequence;
use crate::report::Stage;
use crate::sys;

const TRY_MILLIS: u64 = 60_000;

/// One apply at a time.
static APPLYING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

impl Api {
    async fn validated(&self, data: &[u8]) -> Result<Config, Status> {
        let node = self.node;
        let checked = validate::check(
            data,
            &node.release,
            !node.on_iso,
            &node.disk.path("applied.yaml"),
        )
        .await;
        let checked = checked.and_then(|config| match node.on_iso {
            true => install::check_selector(node, &config)
                .map(|()| config)
                .map_err(Refusal::Invalid),
            false => Ok(config),
        });
        checked.map_err(|refusal| match (refusal, self.is_small_server()) {
            (Refusal::Unparsable(error), true) => {
                Status::unknown(format!("failed to parse config: {error:#}"))
            }
            (Refusal::Invalid(error), true) => {
                Status::invalid_argument(format!("configuration validation failed: {error:#}"))
            }
            (Refusal::Unparsable(error) | Refusal::Invalid(error), false) => {
                Status::invalid_argument(format!("{error:#}"))
            }
        })
    }

    /// The mode in which the config is really applied.
    fn effective_mode(
        &self,
        asked: ApplyMode,
        old: Option<&Config>,
        new: &Config,
    ) -> Result<ApplyMode, Status> {
        let minor = self.node.release.minor;
        let needs_reboot = minor < 14 && old.is_some_and(|old| change::needs_reboot(old, new));
        match asked {
            ApplyMode::Staged => Ok(ApplyMode::Staged),
            _ if old.is_none() => Ok(ApplyMode::NoReboot),
            ApplyMode::Reboot if minor >= 14 => Err(Status::unimplemented(
                "the REBOOT mode is not supported, please use AUTO or NO_REBOOT modes instead",
            )),
            ApplyMode::Reboot => Ok(ApplyMode::Reboot),
            ApplyMode::Auto if needs_reboot => Ok(ApplyMode::Reboot),
            _ if needs_reboot => Err(Status::invalid_argument(format!(
                "this config change can't be applied in immediate mode\ndiff:\n{}",
                change::diff(old, new)
            ))),
            ApplyMode::Try => Ok(ApplyMode::Try),
            _ => Ok(ApplyMode::NoReboot),
        }
    }

    /// Makes `config` the active one without saving it, until its time is up or another is applied.
    fn try_out(&self, config: Config) {
        let node = self.node;
        let Some(old) = node.config() else { return };
        node.update(|state| {
            state.disk.history.applies += 1;
            state.activate(config);
        });
        let applies = node.state().disk.history.applies;
        tokio::spawn(async move {
            sys::pause(TRY_MILLIS).await;
            if node.state().disk.history.applies == applies
                && let Ok(old) = Config::parse(&old.text)
            {
                node.say("rolling back the configuration");
                node.update(|state| state.activate(old));
            }
        });
    }

    fn commit(&self, config: Config, mode: ApplyMode) {
        sys::log(format_args!("config applied in mode {mode:?}"));
        if mode == ApplyMode::Try {
            return self.try_out(config);
        }
        if let Some(flag) = config
            .denied_api_server_flag()
            .filter(|_| mode == ApplyMode::NoReboot)
        {
            let error = format!("error updating static pod: extra arg {flag:?} is not allowed");
            self.node.controller_says(
                "k8s.ControlPlaneStaticPodController",
                "controller failed",
                Some(&error),
            );
        }
        self.node.update(|state| {
            state.disk.history.applies += 1;
            // Documents without a v1alpha1 one are accepted in maintenance, but do not end it.
            if config.legacy.is_none() {
                return;
            }
            state.saved_config = Some(config.text.clone());
            if state.disk.installed.is_some() {
                state.disk.config = state.saved_config.clone();
            }
            match mode {
                ApplyMode::NoReboot => state.activate(config),
                ApplyMode::Reboot => state.take_over(Sequence::Reboot(RebootMode::Default)),
                _ => {}
            }
            if state.stage == Stage::Maintenance && state.config.is_some() {
                state.stage = if self.node.on_iso {
                    Stage::Installing
                } else {
                    Stage::Booting
                };
            }
        });
    }

    pub(super) async fn apply(
        &self,
        request: ApplyConfigurationRequest,
    ) -> Result<ApplyConfiguration, Status> {
        let (minor, asked) = (self.node.release.minor, request.mode());
        let _applying = match APPLYING.try_lock() {
            Ok(guard) => guard,
            Err(_) if minor < 13 => APPLYING.lock().await,
            Err(_) => {
                return Err(Status::failed_precondition(
                    "another apply configuration is already in progress",
                ));
            }
        };
        let old = self.node.config();
        if old.is_some() {
            self.allow(Role::Admin)?;
        }
        if self.is_small_server() && matches!(asked, ApplyMode::NoReboot | ApplyMode::Staged) {
            let mode = asked.as_str_name().to_lowercase().replace('_', "-");
            return Err(Status::unimplemented(format!(
                "apply configuration --mode='{mode}' is not supported in maintenance mode"
            )));
        }
        if minor == 13 && self.node.state().stage == Stage::Rebooting {
            return Err(Status::failed_precondition(
                "configuration was already applied and node is rebooting",
            ));
        }
        let config = self.validated(&request.data).await?;
        if old.is_some() && config.legacy.is_none() {
            return Err(Status::invalid_argument(
                "the applied machine configuration doesn't contain v1alpha1 config",
            ));
        }
        let mode = self.effective_mode(asked, old.as_deref(), &config)?;
        let summary = match mode {
            ApplyMode::Reboot => "Applied configuration with a reboot",
            ApplyMode::Staged => "Staged configuration to be applied after the next reboot",
            _ => "Applied configuration without a reboot",
        };
        let mode_details = match (request.dry_run, self.is_small_server()) {
            (true, true) => {
                "Dry run summary:\nNode is running in maintenance mode and does not have a config yet.".to_owned()
            }
            (true, false) => {
                format!(
                    "Dry run summary:\n{summary} (skipped in dry-run).\nConfig diff:\n\n{}",
                    change::diff(old.as_deref(), &config)
                )
            }
            (false, true) => String::new(),
            (false, false) => summary.to_owned(),
        };
        if !request.dry_run {
            self.commit(config, mode);
        }
        // The small server leaves the mode unset, which reads as REBOOT.
        let mode = if self.is_small_server() {
            0
        } else {
            mode.into()
        };
        Ok(ApplyConfiguration {
            mode,
            mode_details,
            ..Default::default()
        })
    }
}
