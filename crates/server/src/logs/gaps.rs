//! Works out what of an attempt's output is missing, and why.

use allot_model::Name;
use allot_model::protocol::{LogPage, Printed};

/// The first release's agents skip for a full disk too, and do not say which it was.
const SKIPPED: &str = "some output was dropped, for the log's cap or for a full disk";

/// Each cause is told once.
#[derive(Default)]
pub(super) struct Gaps {
    told: Vec<String>,
}

impl Gaps {
    pub(super) fn before(&mut self, page: &LogPage) -> Option<String> {
        page.skipped.then(|| self.news(page.gap.as_deref().unwrap_or(SKIPPED)))?
    }

    /// After the last page. `reached` is the sum of how far stdout and stderr have got, if
    /// that can be compared with what was printed.
    pub(super) fn after(
        &mut self,
        node: &Name,
        last: &LogPage,
        reached: Option<u64>,
        printed: Option<&Printed>,
    ) -> Vec<String> {
        let mut causes =
            Vec::from_iter(printed.and_then(|printed| self.news(printed.fault.as_ref()?)));
        let is_short = printed.map(|printed| reached.is_some_and(|it| it < printed.bytes));
        let removed = |what, rule| format!("{what} was removed under the {rule} on {node}");
        let cause = match (is_short, &last.removal) {
            (Some(true), Some(rule)) => Some(removed("its output", rule)),
            (None, Some(rule)) => Some(removed("any output that it had", rule)),
            (Some(true), None) if self.told.is_empty() => {
                let what = if reached == Some(0) { "its output" } else { "the rest of its output" };
                Some(format!("its node, {node}, no longer has {what}"))
            }
            _ => None,
        };
        causes.extend(cause);
        causes
    }

    fn news(&mut self, cause: &str) -> Option<String> {
        if self.told.iter().any(|told| told == cause) {
            return None;
        }
        self.told.push(cause.to_owned());
        self.told.last().cloned()
    }
}
