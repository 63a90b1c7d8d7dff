//! Hands on each valid version, and says so while the latest is not.

use std::collections::BTreeMap;
use std::sync::Arc;

use allot_api::Metrics;
use allot_model::FileError;
use tokio::sync::watch;

use super::Parsed;

/// Absent until there has been a valid one.
pub(crate) type Current<T = Parsed> = watch::Receiver<Option<Arc<T>>>;

/// What is followed, and the words for it.
pub(super) trait Document: Sized + Send + Sync + 'static {
    const NAME: &str;
    /// What follows from a bad version, if there has been a valid one.
    const STAYS: &str;
    /// What follows if there has been none.
    const LACKS: &str;

    fn parse(name: &str, bytes: &[u8]) -> Result<Self, FileError>;
}

impl Document for Parsed {
    const NAME: &str = "configuration";
    const STAYS: &str = "the last valid configuration stays";
    const LACKS: &str = "nothing is scheduled until there is a valid configuration";

    fn parse(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        super::parse(name, bytes)
    }
}

/// What is wrong at present, at most one thing of each subject.
#[derive(Clone, Default)]
pub(crate) struct Faults(watch::Sender<BTreeMap<&'static str, String>>);

impl Faults {
    pub(crate) fn all(&self) -> Vec<String> {
        self.0.borrow().values().cloned().collect()
    }

    /// Returns whether that is news.
    pub(super) fn set(&self, subject: &'static str, fault: Option<String>) -> bool {
        self.0.send_if_modified(|faults| match fault {
            Some(fault) => faults.insert(subject, fault.clone()) != Some(fault),
            None => faults.remove(subject).is_some(),
        })
    }
}

pub(super) struct Publisher<T> {
    current: watch::Sender<Option<Arc<T>>>,
    faults: Faults,
    metrics: Arc<Metrics>,
}

impl<T: Document> Publisher<T> {
    pub(super) fn new(faults: &Faults, metrics: &Arc<Metrics>) -> Self {
        metrics.kube().set_invalid(T::NAME, false);
        Self { current: watch::Sender::new(None), faults: faults.clone(), metrics: metrics.clone() }
    }

    pub(super) fn subscribe(&self) -> Current<T> {
        self.current.subscribe()
    }

    pub(super) fn accept(&self, document: T) {
        tracing::info!("has read the {}", T::NAME);
        self.current.send_replace(Some(Arc::new(document)));
        self.faults.set(T::NAME, None);
        self.metrics.kube().set_invalid(T::NAME, false);
    }

    /// Returns the complaint that it has logged.
    pub(super) fn refuse(&self, cause: impl std::fmt::Display) -> String {
        let outcome = if self.current.borrow().is_some() { T::STAYS } else { T::LACKS };
        let complaint = format!("{cause}; {outcome}");
        self.faults.set(T::NAME, Some(complaint.clone()));
        self.metrics.kube().set_invalid(T::NAME, true);
        tracing::error!("{complaint}");
        complaint
    }
}
