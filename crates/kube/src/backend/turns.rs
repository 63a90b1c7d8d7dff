//! Keeps readers to a quarter of the scheduler's thread, however many there are.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use allot_model::api::Error;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::{ask, not_leading};
use crate::scheduler::{Message, Scheduler};

const AT_ONCE: usize = 4;
/// A reader's place stays taken for this many times as long as its question took.
const REST: u32 = 4 * AT_ONCE as u32;
/// A timer cannot wait for less.
const SHORTEST_REST: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(super) struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }
}

impl Turns {
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        inbox: &Weak<Sender<Message>>,
        question: impl FnOnce(&mut Scheduler) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let place = self.0.clone().acquire_owned().await.map_err(|_| not_leading())?;
        let runtime = Handle::current();
        // The place goes with the question, so a reader who hangs up does not free it.
        let timed = move |scheduler: &mut Scheduler| {
            let began = Instant::now();
            let (answer, rest) = (question(scheduler), began.elapsed() * REST);
            if rest >= SHORTEST_REST {
                runtime.spawn(async move {
                    tokio::time::sleep(rest).await;
                    drop(place);
                });
            }
            answer
        };
        ask(inbox, timed).await
    }
}
