//! What the tasks themselves wrote, which is the evidence that the test goes by.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::JobId;

pub(super) const FILE: &str = "diary";

/// Writes a line at each of `$1` beats, and one when it has finished. It also prints a line at each.
/// A clone has its original's name, so a machine goes by where its scratch folders are.
pub(super) const TASK: &str = r#"
note() { echo "$ALLOT_JOB $ALLOT_TASK $ALLOT_ATTEMPT $ALLOT_SCRATCH $(date +%s%N) $1" >> diary; }
for beat in $(seq "$1"); do note beat; printf "%01000d\n" "$beat"; sleep 0.1; done
note finished
"#;

pub(super) const BYTES_PER_BEAT: usize = 1001;

/// One attempt, from its first line to its last.
#[derive(Debug)]
pub(super) struct Run {
    pub(super) attempt: u32,
    node: String,
    allocation: String,
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) finished: bool,
    pub(super) beats: usize,
}

pub(super) struct Diary(BTreeMap<(JobId, u32, u32), Run>);

impl Diary {
    pub(super) fn read(text: &str) -> Self {
        let mut runs = BTreeMap::new();
        for line in text.lines() {
            let [job, task, attempt, scratch, time, word] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                panic!("a torn line: {line}");
            };
            // A task that is being killed may lose its `date` first.
            let Ok(time) = time.parse() else { continue };
            let (attempt, (node, allocation)) =
                (attempt.parse().unwrap(), scratch.rsplit_once('/').unwrap());
            let new = Run {
                attempt,
                node: node.to_owned(),
                allocation: allocation.to_owned(),
                first: time,
                last: time,
                finished: false,
                beats: 0,
            };
            let run =
                runs.entry((job.parse().unwrap(), task.parse().unwrap(), attempt)).or_insert(new);
            assert!(!run.finished && run.node == node, "an attempt ran twice: {line}");
            (run.last, run.finished) = (time, word == "finished");
            run.beats += usize::from(!run.finished);
        }
        Self(runs)
    }

    pub(super) fn attempts(&self) -> usize {
        self.0.len()
    }

    /// How many attempts had the scratch folder of an earlier one.
    pub(super) fn followers(&self) -> usize {
        self.0.len()
            - BTreeSet::from_iter(self.0.values().map(|run| (&run.node, &run.allocation))).len()
    }

    pub(super) fn cpu_hours(&self) -> f64 {
        self.0.values().map(|run| run.last - run.first).sum::<u64>() as f64 / 3.6e12
    }

    pub(super) fn runs(&self, job: JobId, task: u32) -> Vec<&Run> {
        self.0.range((job, task, 0)..=(job, task, u32::MAX)).map(|(_, run)| run).collect()
    }

    pub(super) fn most_at_once_on_a_node(&self) -> usize {
        let beside = |run: &Run| {
            let is_beside = |other: &&Run| (other.first..=other.last).contains(&run.first);
            self.0.values().filter(|other| other.node == run.node).filter(is_beside).count()
        };
        self.0.values().map(beside).max().unwrap_or(0)
    }
}
