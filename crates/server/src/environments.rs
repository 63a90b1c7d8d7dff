//! Reads submitters' environments for the connections to agents.
//!
//! A large job starts on all nodes at once. If each connection read for itself, most would wait too
//! long for the store, and be closed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use allot_model::api::Environment;
use allot_store::{Digest, Error};
use tokio::sync::{OnceCell, Semaphore};

/// Fewer than the store has connections, which leaves some for clients.
const READS_AT_ONCE: usize = 2;

/// Holds `None` if the environment is lost.
type Read = OnceCell<Option<Environment>>;

pub(crate) struct Environments {
    /// An entry is dead once nobody waits for it.
    reads: Mutex<HashMap<Digest, Weak<Read>>>,
    turns: Semaphore,
}

impl Environments {
    pub(crate) fn new() -> Self {
        Self { reads: Mutex::default(), turns: Semaphore::new(READS_AT_ONCE) }
    }

    /// Runs `query`, or shares the answer of one for the same digest that is under way.
    pub(crate) async fn read(
        &self,
        digest: &Digest,
        query: impl Future<Output = Result<Option<Environment>, Error>>,
    ) -> Result<Option<Environment>, Error> {
        let in_turn = async || {
            let _turn = self.turns.acquire().await;
            match query.await {
                Err(Error::Record(_)) => Ok(None),
                found => found,
            }
        };
        self.join(digest).get_or_try_init(in_turn).await.cloned()
    }

    fn join(&self, digest: &Digest) -> Arc<Read> {
        let mut reads = self.reads.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(read) = reads.get(digest).and_then(Weak::upgrade) {
            return read;
        }
        if reads.len() == reads.capacity() {
            reads.retain(|_, read| read.strong_count() > 0);
        }
        let read = Arc::default();
        reads.insert(digest.clone(), Arc::downgrade(&read));
        read
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn connections_that_ask_together_cost_one_query_for_each_environment() {
        let (environments, queries) = (Environments::new(), Cell::new(0));
        let named = |name: &str| Some(Environment::from([(name.to_owned(), String::new())]));
        let read = async |name: &str| {
            let query = async {
                queries.set(queries.get() + 1);
                tokio::task::yield_now().await;
                Ok(named(name))
            };
            assert_eq!(environments.read(&name.into(), query).await.unwrap(), named(name));
        };
        join_all(["a", "b", "c"].repeat(10).into_iter().map(&read)).await;
        assert_eq!(queries.get(), 3);
        read("a").await;
        assert_eq!(queries.get(), 4, "nothing is kept");
    }
}
