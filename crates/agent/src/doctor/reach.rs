//! Whether each server can be reached, takes the token, and agrees on the time.

use jiff::Timestamp;

use super::Finding;
use crate::Options;
use crate::connection::{Knock, knock};
use crate::folder::credential_in;

pub(super) const SET_THE_CLOCK: &str =
    "install chrony or systemd-timesyncd, and run `timedatectl set-ntp true`";
/// A server's date comes in whole seconds, and takes a while to arrive.
const TOLERATED_SKEW_SECONDS: u64 = 5;

pub(super) async fn examine(options: &Options, node: &str) -> Vec<Finding> {
    let credential = credential_in(&options.directory.join(node));
    let mut findings = Vec::new();
    let mut failures = Vec::new();
    for server in &options.servers {
        findings.extend(proxy(server));
        match knock(server, &options.token, credential.as_deref()).await {
            Ok(Knock::Admitted { date }) => {
                findings
                    .push(Finding::ok("server", format!("{server} lets this token join a node")));
                findings.push(clock(date.as_deref().unwrap_or_default(), Timestamp::now()));
            }
            Ok(Knock::Refused) => findings.push(Finding::problem(
                "server",
                format!("{server} does not let this token join a node"),
                "have an admin run `allot token create --agent`",
            )),
            Err(error) => failures.push(format!("cannot reach {server}: {error:#}")),
        }
    }
    // Of several servers, only the leader takes nodes.
    let is_stranded = failures.len() == options.servers.len();
    let finding = if is_stranded { Finding::problem } else { Finding::warning };
    let mend = "check the address, that the server runs and leads, that it has --listen \
        0.0.0.0:PORT, and that no firewall closes the port";
    findings.extend(failures.into_iter().map(|failure| finding("server", failure, mend)));
    findings
}

fn proxy(server: &str) -> Option<Finding> {
    match (allot_tls::proxy_for(server), allot_tls::unfollowed_proxy(server)) {
        (Ok(Some(proxy)), _) => Some(Finding::ok("proxy", format!("{proxy} is used for {server}"))),
        (Ok(None), Some(advice)) => Some(Finding::ok("proxy", advice)),
        (Ok(None), None) => Some(Finding::ok("proxy", format!("none is used for {server}"))),
        // The attempt to reach the server says so.
        (Err(_), _) => None,
    }
}

fn clock(servers_date: &str, now: Timestamp) -> Finding {
    let Ok(date) = jiff::fmt::rfc2822::parse(servers_date) else {
        let unknown = "it cannot be compared with the server's, whose answer has no date";
        return Finding::warning("clock", unknown, "have the proxy pass the Date header on");
    };
    let ahead = now.as_second() - date.timestamp().as_second();
    if ahead.unsigned_abs() <= TOLERATED_SKEW_SECONDS {
        return Finding::ok("clock", "it agrees with the server's");
    }
    let span = allot_model::Span::from_seconds(ahead.unsigned_abs());
    let way = if ahead > 0 { "ahead of" } else { "behind" };
    Finding::warning("clock", format!("it is {span} {way} the server's"), SET_THE_CLOCK)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn says_how_far_the_clock_is_from_the_servers() {
        for (now, expected) in [
            ("2027-01-01T12:00:05Z", "it agrees with the server's"),
            ("2027-01-01T12:01:30Z", "it is 1m30s ahead of the server's"),
            ("2027-01-01T10:00:00Z", "it is 2h behind the server's"),
        ] {
            let found = clock("Fri, 01 Jan 2027 12:00:00 GMT", now.parse().unwrap());
            assert_eq!(found.message, expected);
        }
        assert!(clock("", Timestamp::UNIX_EPOCH).message.ends_with("has no date"));
    }
}
