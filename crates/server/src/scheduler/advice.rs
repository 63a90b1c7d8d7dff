//! Warnings about a job that is accepted, and may not be what its user meant.

use allot_model::{JobId, JobSpec, nearest, no_such, queue_path};

use super::Scheduler;

/// Comparing each of many wrong names with every node's would hold the scheduler up.
const MAX_NAMES_COMPARED: usize = 1000;

impl Scheduler {
    pub(super) fn advice(&self, id: JobId, spec: &JobSpec) -> Vec<String> {
        let Some(job) = self.jobs.get(&id) else { return Vec::new() };
        let mut advice = Vec::new();
        advice.extend(self.misplacement(spec, &job.record.summary.queue));
        advice.extend(self.unknown_node(spec));
        if !spec.notify.is_empty() && !self.has_notifier {
            advice.push("the server was started without --notify, so nobody will be told".into());
        }
        let is_warned = job.time_limit.zip(spec.warn_before).is_some_and(|(limit, it)| it < limit);
        if spec.warn_before.is_some() && !is_warned {
            advice.push(
                "warn_before does nothing without a time limit that is longer than it".into(),
            );
        }
        advice
    }

    /// A rule that misses hands the job on to the next, and so hides a mistyped queue.
    fn misplacement(&self, spec: &JobSpec, placed: &str) -> Option<String> {
        let asked = queue_path(spec.queue.as_deref()?);
        if placed == asked || placed.ends_with(&format!(".{asked}")) {
            return None;
        }
        let (parent, name) = asked.rsplit_once('.').unwrap_or(("", asked));
        let siblings = match self.config.lineage(parent).last() {
            Some(above) if !parent.is_empty() => &above.queues,
            _ => &self.config.queues,
        };
        let names = siblings.iter().map(|queue| &*queue.name).take(MAX_NAMES_COMPARED);
        let hint = match nearest(name, names).filter(|meant| *meant != name) {
            Some(meant) => {
                format!("; did you mean `{}{meant}`?", &asked[..asked.len() - name.len()])
            }
            None => String::new(),
        };
        Some(format!(
            "it asked for queue `{asked}`, and a placement rule put it in `{placed}`{hint}"
        ))
    }

    fn unknown_node(&self, spec: &JobSpec) -> Option<String> {
        let mut named = spec.only_nodes.iter().chain(&spec.avoid_nodes);
        let name = named.find(|name| !self.nodes.contains_key(name.as_str()))?;
        let known = self.nodes.keys().map(|name| &**name).take(MAX_NAMES_COMPARED);
        Some(no_such("node", name, known))
    }
}
