//! The overview's history, which the routes add to and the archive saves.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use allot_api::Samples;
use allot_model::Sample;
use tokio::sync::watch;

/// A day of 27 queues, which takes up to a tenth of the ConfigMap.
const MAX_STORED_ROWS: usize = 20_000;

#[derive(Default)]
pub(crate) struct History {
    samples: watch::Sender<Arc<Samples>>,
    has_news: AtomicBool,
}

impl History {
    pub(crate) fn samples(&self) -> Arc<Samples> {
        self.samples.borrow().clone()
    }

    pub(crate) fn note_news(&self) {
        self.has_news.store(true, Ordering::Relaxed);
    }

    pub(crate) fn take_news(&self) -> bool {
        self.has_news.swap(false, Ordering::Relaxed)
    }

    pub(crate) fn restore(&self, stored: Vec<Sample>) {
        self.samples.send_replace(Arc::new(Samples::from_iter(stored)));
    }

    pub(crate) fn to_store(&self) -> Vec<Sample> {
        self.samples().abridged(MAX_STORED_ROWS)
    }
}
