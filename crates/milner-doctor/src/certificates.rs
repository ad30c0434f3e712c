//! Certificates near their end.

use milner_model::{Code, Finding, Spec};
use milner_talos_config::Secrets;
use milner_talos_config::credentials::{Expiry, expiries};
use time::{Duration, OffsetDateTime};

use crate::context::{Checked, Purpose};

const CLIENT_NOTICE: Duration = Duration::days(30);
/// Replacing a CA touches every node, so it is announced early.
const AUTHORITY_NOTICE: Duration = Duration::days(365);
const REISSUE: &str = "run `just up` or `just env`, which issue a new one";

pub(crate) fn check(spec: &Spec, purpose: Purpose) -> Checked {
    let mut findings = Vec::new();
    if let Some(secrets) = Secrets::load(&spec.cluster.secrets_dir)? {
        for expiry in expiries(spec, &secrets) {
            // `up` issues a client's certificate anew itself.
            if expiry.is_authority || purpose == Purpose::Doctor {
                findings.extend(judge(&expiry, OffsetDateTime::now_utc()));
            }
        }
    }
    Ok(findings)
}

fn judge(expiry: &Expiry, now: OffsetDateTime) -> Option<Finding> {
    let name = &expiry.name;
    let left = expiry.not_after - now;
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
    use milner_model::Severity::{Error, Warning};

    use super::*;
    use crate::testing::assert_found;

    #[test]
    fn a_ca_is_announced_a_year_ahead_and_a_client_a_month() {
        let now = OffsetDateTime::UNIX_EPOCH;
        let after = |is_authority, days| {
            judge(
                &Expiry {
                    name: "it".into(),
                    is_authority,
                    not_after: now + Duration::days(days),
                },
                now,
            )
        };
        assert_eq!((after(false, 31), after(true, 366)), (None, None));
        assert_found(
            after(false, 29),
            Warning,
            Code::CertificateExpiring,
            &["in 29 days", "1970-01-30", "just up"],
        );
        assert_found(
            after(false, -1),
            Warning,
            Code::CertificateExpiring,
            &["has expired", "just up"],
        );
        assert_found(
            after(true, 364),
            Warning,
            Code::CertificateExpiring,
            &["rotate-ca"],
        );
        assert_found(
            after(true, -1),
            Error,
            Code::CertificateExpiring,
            &["has expired", "clock"],
        );
    }
}
