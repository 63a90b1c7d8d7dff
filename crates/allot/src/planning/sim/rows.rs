//! Each queue's figures in every run, and which of them are the best.

use std::collections::BTreeMap;

use allot_sim::Figures;

use super::Run;
use super::columns::Column;

/// A queue, or the whole cluster.
pub(super) struct Row<'a> {
    /// Empty for the whole cluster.
    pub(super) name: &'a str,
    /// In some run, its figures include those of queues beneath it.
    pub(super) is_parent: bool,
    /// For each run. It has none in a run that gave it no job.
    pub(super) figures: Vec<Option<&'a Figures>>,
}

impl<'a> Row<'a> {
    pub(super) fn overall(runs: &'a [Run]) -> Self {
        let figures = runs.iter().map(|run| Some(&run.summary.overall)).collect();
        Self { name: "", is_parent: false, figures }
    }

    /// In the order of the tree: each parent comes just before its children.
    pub(super) fn of_queues(runs: &'a [Run]) -> Vec<Self> {
        let mut rows = BTreeMap::new();
        for (index, Run { summary, .. }) in runs.iter().enumerate() {
            // A leaf may become a parent during a run. Its figures as a parent include its own.
            for (queues, is_parent) in [(&summary.queues, false), (&summary.parents, true)] {
                for queue in queues {
                    let name = &*queue.name;
                    let new = || Self { name, is_parent, figures: vec![None; runs.len()] };
                    let row = rows.entry(Vec::from_iter(name.split('.'))).or_insert_with(new);
                    row.is_parent |= is_parent;
                    row.figures[index] = Some(&queue.figures);
                }
            }
        }
        rows.into_values().collect()
    }

    /// Whether, in this row, more jobs came to nothing or never started in this run than in another.
    pub(super) fn loses_jobs(&self, run: usize) -> bool {
        let Some(own) = self.figures[run] else { return false };
        self.figures.iter().flatten().any(|other| {
            own.unsuccessful() > other.unsuccessful() || own.unstarted() > other.unstarted()
        })
    }

    /// For each run, whether it has the lowest figure as that is written. Where all read the same,
    /// none has.
    ///
    /// A run that loses jobs is left out: a job that is killed or never starts has no long wait,
    /// and leaves its room to the others. That helps every queue, so a loss `overall` counts too.
    pub(super) fn best(&self, column: &Column<'_>, overall: &Self) -> Vec<bool> {
        let runs = 0..self.figures.len();
        let value = |run: usize| self.figures[run].and_then(&column.pick);
        let text = |run: usize| column.text(self.figures[run]);
        let competes = |run: usize| !self.loses_jobs(run) && !overall.loses_jobs(run);
        let rivals = runs.clone().filter(|run| competes(*run));
        let rivals = rivals.filter_map(|run| Some((value(run)?, run)));
        let best = rivals.min_by(|left, right| left.0.total_cmp(&right.0));
        let best = best.filter(|(lowest, best)| {
            let is_worse = |run| value(run) > Some(*lowest) && text(run) != text(*best);
            column.lower_is_better() && runs.clone().any(is_worse)
        });
        let is_best = |run| best.is_some_and(|(_, best)| competes(run) && text(run) == text(best));
        runs.map(is_best).collect()
    }

    /// Whether the column counts lost jobs, and this run has more of them than another.
    pub(super) fn is_worse_loss(&self, column: &Column<'_>, run: usize) -> bool {
        let Some(own) = self.figures[run].and_then(&column.pick) else { return false };
        let mut all = self.figures.iter().filter_map(|figures| figures.and_then(&column.pick));
        column.counts_lost_jobs() && all.any(|other| own > other)
    }
}
