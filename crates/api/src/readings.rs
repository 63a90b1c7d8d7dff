//! The latest lists of queues, their users and measures, nodes and windows.
//!
//! Each takes a driver a walk over all of them. Pages, scrapes and later parts of a list share a
//! reading for a while, so that however many there are, they take a bounded part of its time.

use std::sync::Arc;
use std::time::Duration;

use allot_model::api::{Error, Node, WindowStatus};
use allot_model::{QueueStatus, UserStatus};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::{Answer, QueueReading, View};

/// A reading is used for this many times as long as it took.
const REUSE: u32 = 20;
const LONGEST_REUSE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct Readings {
    queues: Reading<QueueStatus>,
    users: Reading<UserStatus>,
    measures: Reading<QueueReading>,
    nodes: Reading<Node>,
    windows: Reading<WindowStatus>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Age {
    /// It shows every change that has been answered.
    Fresh,
    Recent,
}

/// With the moment until which it is recent.
struct Reading<T>(Mutex<Option<(Arc<[T]>, Instant)>>);

impl Readings {
    pub(crate) async fn queues(
        &self,
        backend: &impl View,
        age: Age,
    ) -> Result<Arc<[QueueStatus]>, Error> {
        self.queues.get(age, backend.queues()).await
    }

    pub(crate) async fn users(
        &self,
        backend: &impl View,
        age: Age,
    ) -> Result<Arc<[UserStatus]>, Error> {
        self.users.get(age, backend.user_statuses()).await
    }

    pub(crate) async fn measures(
        &self,
        backend: &impl View,
        age: Age,
    ) -> Result<Arc<[QueueReading]>, Error> {
        self.measures.get(age, backend.queue_measures()).await
    }

    pub(crate) async fn windows(
        &self,
        backend: &impl View,
        age: Age,
    ) -> Result<Arc<[WindowStatus]>, Error> {
        self.windows.get(age, backend.windows()).await
    }

    pub(crate) async fn nodes(&self, backend: &impl View, age: Age) -> Result<Arc<[Node]>, Error> {
        self.nodes.get(age, backend.nodes()).await
    }
}

impl<T> Reading<T> {
    async fn get(&self, age: Age, read: impl Answer<Vec<T>>) -> Result<Arc<[T]>, Error> {
        let mut latest = self.0.lock().await;
        let began = Instant::now();
        match &*latest {
            Some((items, until)) if age == Age::Recent && began < *until => Ok(items.clone()),
            _ => {
                let items = Arc::from(read.await?);
                let until = Instant::now() + LONGEST_REUSE.min(began.elapsed() * REUSE);
                Ok(latest.insert((items, until)).0.clone())
            }
        }
    }
}

impl<T> Default for Reading<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

/// Parents count their children, so where only `most` can be kept, the deepest are missed least.
pub(crate) fn shallowest<'a>(
    queues: impl Iterator<Item = &'a QueueStatus>,
    most: usize,
) -> Vec<&'a QueueStatus> {
    let mut queues: Vec<_> = queues.collect();
    queues.sort_by_cached_key(|queue| (depth(&queue.name), !is_active(queue)));
    queues.truncate(most);
    queues
}

/// 1 at the top.
pub(crate) fn depth(queue: &str) -> usize {
    queue.split('.').count()
}

pub(crate) fn is_active(queue: &QueueStatus) -> bool {
    queue.running_tasks > 0 || queue.waiting_tasks > 0
}

/// An amount in CPUs, GPUs, bytes or pieces.
pub(crate) fn in_units(resource: &str, amount: u64) -> f64 {
    let in_thousandths = [allot_model::CPU, allot_model::GPU].contains(&resource);
    amount as f64 / if in_thousandths { allot_model::WHOLE as f64 } else { 1.0 }
}
