//! A Job of the batch API, and whether it would outlive the eviction of its pods.

use allot_model::TaskSet;
use serde::Deserialize;

use super::{Kind, Meta};

/// On a pod of a Job with `backoffLimitPerIndex`: how often its index has failed before.
pub(super) const INDEX_FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
const DEFAULT_BACKOFF_LIMIT: i64 = 6;
/// Those of a container that SIGKILL or SIGTERM has ended.
const EXIT_CODES: [i64; 2] = [137, 143];

/// A Job. Its count of successes is not kept, so that most successes are no news.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(from = "RawJob")]
pub(crate) struct BatchJob {
    metadata: Meta,
    spec: Spec,
    failed: i64,
    width: Width,
}

/// How many pods a Job runs at once.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Width {
    pub(crate) at_first: usize,
    /// Fewer, when little of its work is left.
    pub(crate) now: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawJob {
    metadata: Meta,
    spec: Spec,
    status: Status,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    parallelism: Option<usize>,
    completions: Option<usize>,
    backoff_limit: Option<i64>,
    backoff_limit_per_index: Option<i64>,
    pod_failure_policy: FailurePolicy,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    failed: i64,
    succeeded: usize,
    /// Those that get no more tries, such as `1,3-5`.
    failed_indexes: String,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct FailurePolicy {
    rules: Vec<Rule>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    action: String,
    on_exit_codes: Option<ExitCodes>,
    on_pod_conditions: Option<Vec<Pattern>>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct ExitCodes {
    operator: String,
    values: Vec<i64>,
}

#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Pattern {
    #[serde(rename = "type")]
    kind: String,
    status: Option<String>,
}

impl From<RawJob> for BatchJob {
    fn from(RawJob { metadata, spec, status }: RawJob) -> Self {
        let parallelism = spec.parallelism.unwrap_or(1);
        let at_first = parallelism.min(spec.completions.unwrap_or(parallelism));
        let given_up = status.failed_indexes.parse().map_or(0, |set: TaskSet| set.len() as usize);
        // With no `completions`, it makes no pod once one has succeeded.
        let work = spec.completions.unwrap_or(parallelism);
        let now = at_first.min(work.saturating_sub(status.succeeded + given_up));
        Self { metadata, spec, failed: status.failed, width: Width { at_first, now } }
    }
}

impl Kind for BatchJob {
    const IF_FORBIDDEN: Option<&str> =
        Some("so the pods of Jobs get no trials, and no window evicts them");

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl BatchJob {
    pub(crate) fn owns(&self, pod: &Meta) -> bool {
        pod.controller.as_ref().is_some_and(|owner| owner.uid == self.metadata.uid)
    }

    pub(crate) fn width(&self) -> Width {
        self.width
    }

    /// Whether it would make this pod of its own again, even if all that it runs at once were evicted.
    pub(crate) fn would_replace(&self, pod: &Meta) -> bool {
        let mut rules = self.spec.pod_failure_policy.rules.iter();
        self.owns(pod)
            && match rules.find(|rule| rule.decides_eviction()).map(|rule| &*rule.action) {
                Some("Ignore") => true,
                Some("Count") | None => self.has_retries_for(pod),
                Some(_) => false,
            }
    }

    fn has_retries_for(&self, pod: &Meta) -> bool {
        let Spec { backoff_limit, backoff_limit_per_index, .. } = self.spec;
        let at_once = self.width.at_first as i64;
        let of_index = pod.annotation(INDEX_FAILURES).and_then(|count| count.parse().ok());
        self.failed.saturating_add(at_once) <= backoff_limit.unwrap_or(DEFAULT_BACKOFF_LIMIT)
            && backoff_limit_per_index.is_none_or(|limit| of_index.unwrap_or(0) < limit)
    }
}

impl Rule {
    /// An evicted pod's exit code is not known in advance. So a rule on exit codes counts only if
    /// it would keep the pod from being replaced.
    fn decides_eviction(&self) -> bool {
        let is_met = |pattern: &Pattern| {
            pattern.kind == "DisruptionTarget"
                && pattern.status.as_ref().is_none_or(|it| it == "True")
        };
        let may_match = |ExitCodes { operator, values }: &ExitCodes| {
            EXIT_CODES.iter().any(|code| values.contains(code) == (operator == "In"))
        };
        self.on_pod_conditions.iter().flatten().any(is_met)
            || self.action != "Ignore" && self.on_exit_codes.as_ref().is_some_and(may_match)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_job_replaces_its_pods_while_its_policy_or_its_retries_let_it() {
        let on_eviction =
            |action| json!({"action": action, "onPodConditions": [{"type": "DisruptionTarget"}]});
        let on_exit = |operator| json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [42]}});
        let policy = |limit: u32, rules| json!({"backoffLimit": limit, "podFailurePolicy": {"rules": rules}});
        let pod = json!({
            "ownerReferences": [{"kind": "Job", "uid": "1", "controller": true}],
            "annotations": {INDEX_FAILURES: "1"},
        });
        let pod: Meta = from_value(pod).unwrap();
        for (spec, failed, expected) in [
            (json!({}), 5, true),
            (json!({}), 6, false),
            (json!({"backoffLimit": 0}), 0, false),
            (json!({"parallelism": 7}), 0, false),
            (json!({"parallelism": 7, "completions": 2}), 0, true),
            (json!({"backoffLimitPerIndex": 1}), 0, false),
            (json!({"backoffLimitPerIndex": 2}), 0, true),
            (policy(0, json!([on_exit("In"), on_eviction("Ignore")])), 0, true),
            (policy(6, json!([on_exit("NotIn"), on_eviction("Ignore")])), 0, false),
            (policy(6, json!([on_eviction("FailJob")])), 0, false),
            (policy(0, json!([on_eviction("Count")])), 0, false),
        ] {
            let job = json!({"metadata": {"uid": "1"}, "spec": spec, "status": {"failed": failed}});
            let job: BatchJob = from_value(job).unwrap();
            assert_eq!(job.would_replace(&pod), expected, "{spec} after {failed} failures");
        }
    }
}
