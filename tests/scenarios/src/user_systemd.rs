//! The real systemd of the lab's user, which runs the units of `[publish]`.

use crate::{Lab, Running, eventually};

/// Dropping it ends systemd and its units, as a shutdown does.
#[must_use = "systemd ends when this is dropped"]
pub struct UserSystemd<'a> {
    lab: &'a Lab,
    manager: Running,
}

impl Lab {
    /// Starts it, and with it the units that are enabled. There is no logind, so lingering stays off.
    #[track_caller]
    pub fn user_systemd(&self) -> UserSystemd<'_> {
        let mut manager = self.spawn("lab-root $CHECKOUT/tests/host/user-systemd");
        eventually("the user's systemd has started", || {
            assert!(!manager.is_done(), "it ended: {}", manager.stderr());
            self.sh("systemctl --user is-active default.target")
                .succeeded()
        });
        UserSystemd { lab: self, manager }
    }
}

impl Drop for UserSystemd<'_> {
    fn drop(&mut self) {
        self.lab.sh("systemctl --user exit");
        eventually("the user's systemd has ended", || self.manager.is_done());
    }
}
