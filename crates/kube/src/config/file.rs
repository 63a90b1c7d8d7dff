//! Follows a file as it changes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use allot_import::Source;
use allot_model::FileError;
use tokio::task::JoinSet;

use super::publisher::{Document, Publisher};

const POLL: Duration = Duration::from_secs(1);

/// It has to be valid now. No file counts as an empty one.
pub(super) fn follow<T: Document>(
    path: Option<PathBuf>,
    publisher: Publisher<T>,
    tasks: &mut JoinSet<()>,
) -> Result<(), FileError> {
    let bytes = path.as_deref().map(read).transpose()?.unwrap_or_default();
    let name = path.as_deref().map(Path::to_string_lossy).unwrap_or_default();
    publisher.accept(T::parse(&name, &bytes)?);
    tasks.spawn(async move {
        match path {
            Some(path) => poll(&path, bytes, &publisher).await,
            // This must not end, since a term ends if its publisher goes.
            None => std::future::pending().await,
        }
    });
    Ok(())
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    let name = path.to_string_lossy();
    let file = std::fs::File::open(path).map_err(|error| FileError::new(&name, error))?;
    Ok(Source::read(&name, file)?.bytes)
}

/// Reads it anew each time, since a kubelet replaces a mounted ConfigMap by moving a link.
async fn poll<T: Document>(path: &Path, bytes: Vec<u8>, publisher: &Publisher<T>) {
    let (mut applied, mut last) = (Ok(bytes.clone()), Ok(bytes));
    loop {
        tokio::time::sleep(POLL).await;
        let seen = read(path).map_err(|error| error.to_string());
        // A file that is being written may be valid, and yet lack half its queues.
        if seen == last && seen != applied {
            match seen.as_ref().map(|bytes| T::parse(&path.to_string_lossy(), bytes)) {
                Ok(Ok(document)) => publisher.accept(document),
                Ok(Err(error)) => _ = publisher.refuse(error),
                Err(cause) => _ = publisher.refuse(cause),
            }
            applied = seen.clone();
        }
        last = seen;
    }
}
