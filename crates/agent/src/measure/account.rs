//! One running attempt, from look to look.

use std::sync::Arc;
use std::time::Duration;

use allot_model::protocol::AttemptMeasure;
use allot_model::{AttemptId, Span};

use super::look::Sighting;
use super::site::Site;
use super::tally::Tally;
use crate::deadline::Moment;

pub(super) struct Account {
    site: Arc<Site>,
    tally: Tally,
    /// As its keeper has it.
    kept: Tally,
    /// Since when every look has seen all its GPUs do nothing for it.
    idle_since: Option<Moment>,
}

impl Account {
    pub(super) fn open(site: Site, kept: Tally) -> Self {
        Self { site: Arc::new(site), tally: kept, kept, idle_since: None }
    }

    pub(super) fn site(&self) -> &Arc<Site> {
        &self.site
    }

    pub(super) fn tally(&self) -> &Tally {
        &self.tally
    }

    /// A look has not found it.
    pub(super) fn miss(&mut self) {
        self.idle_since = None;
    }

    pub(super) fn enter(
        &mut self,
        attempt: AttemptId,
        seen: &Sighting,
        at: Moment,
    ) -> AttemptMeasure {
        let Sighting { cpu_time, memory, gpus } = seen;
        self.tally.note(*cpu_time, *memory, gpus.memory);
        if let Some((busy, span)) = gpus.busy {
            self.tally.add_gpu_time(busy, span);
        }
        self.tally.note_working_gpus(gpus.working);
        self.idle_since =
            gpus.idle_for.map(|span| self.idle_since.unwrap_or(at.saturating_sub(span)));
        AttemptMeasure {
            attempt,
            ran_for: Span::from_duration(at.saturating_sub(self.site.began)),
            memory: *memory,
            usage: self.tally.usage(gpus.busy.is_some()),
            gpu_memory: gpus.memory,
            gpus_idle_for: self
                .idle_since
                .map(|since| Span::from_duration(at.saturating_sub(since))),
        }
    }

    /// The tally, if it has anything that the next agent would lack. Waking a keeper costs more than
    /// measuring its task, and the kernel's `cpu_time` can be read again.
    pub(super) fn take_for_keeper(&mut self, cpu_time: Duration) -> Option<Tally> {
        let is_news = self.kept.with_cpu_time(cpu_time) != self.tally;
        if is_news {
            self.kept = self.tally;
        }
        is_news.then_some(self.tally)
    }
}
