//! Keeps long computations off the threads that renew the lease and hear the agents.

use allot_model::api::{Error, ErrorCode};

/// For work that grows with the size of a request or of the cluster.
pub async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))
}
