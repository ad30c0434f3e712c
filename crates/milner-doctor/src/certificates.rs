//! Certificates near their end.

use milner_core::Finding;
use milner_machine::Secrets;
use milner_machine::credentials::{Expiry, expiries};
use time::{Duration, OffsetDateTime};

use crate::{Blind, Checked, Code, Subject};

const CLIENT_NOTICE: Duration = Duration::days(30);
/// Replacing a CA touches every node, so it is announced early.
const AUTHORITY_NOTICE: Duration = Duration::days(365);
pub(crate) const REISSUE: &str = "run `just up` or `just env`, which issue a new one";

pub(crate) fn check(subject: &Subject) -> Checked {
    let secrets = Secrets::load(&subject.doc.cluster.secrets_dir).map_err(|it| Blind::new(it.message, it.hint))?;
    let all = secrets.iter().flat_map(|secrets| expiries(subject.doc, secrets));
    Ok(all.filter_map(|expiry| judge(&expiry, OffsetDateTime::now_utc())).collect())
}

fn judge(expiry: &Expiry, now: OffsetDateTime) -> Option<Finding> {
    let (name, left) = (&expiry.name, expiry.not_after - now);
    let message = match left.is_positive() {
        true => format!("{name} expires in {} days", left.whole_days()),
        false => format!("{name} has expired"),
    };
    let finding = match (expiry.is_authority, left.is_positive()) {
        (false, _) if left < CLIENT_NOTICE => Code::CertificateExpiring.warning(message, REISSUE),
        (true, true) if left < AUTHORITY_NOTICE => Code::CertificateExpiring.warning(
            message,
            "`talosctl rotate-ca` replaces the Talos and Kubernetes CAs, and `milner-talos secrets import` takes them \
             in from a control plane's config; the other CAs are replaced only by building a new cluster",
        ),
        (true, false) => Code::CertificateExpiring.error(
            message,
            "check this host's clock; if it is right, run `just down`, move the secrets away, and build a new cluster",
        ),
        _ => return None,
    };
    Some(finding.seen([format!("valid until {}", expiry.not_after.date())]))
}

#[cfg(test)]
mod tests {
    use milner_core::Severity::{Error, Warning};

    use super::*;
    use crate::testing::assert_found;

    #[test]
    fn a_ca_is_announced_a_year_ahead_and_a_client_a_month() {
        let now = OffsetDateTime::UNIX_EPOCH;
        let after = |is_authority, days| {
            judge(&Expiry { name: "it".into(), is_authority, not_after: now + Duration::days(days) }, now)
        };
        assert_eq!((after(false, 31), after(true, 366)), (None, None));
        assert_found(after(false, 29), Warning, "certificate-expiring", &["in 29 days", "1970-01-30", "just up"]);
        assert_found(after(false, -1), Warning, "certificate-expiring", &["has expired", "just up"]);
        assert_found(after(true, 364), Warning, "certificate-expiring", &["rotate-ca"]);
        assert_found(after(true, -1), Error, "certificate-expiring", &["has expired", "clock"]);
    }
}
