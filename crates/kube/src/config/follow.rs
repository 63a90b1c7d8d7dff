//! Follows the configuration and the windows as they change. A bad version changes nothing.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use allot_model::{Config, FileError};
use kube::Client;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{ConfigSource, Windows, read_all, read_config_map};
use crate::object::{Change, ConfigMap, Table};
use crate::write::{Event, Target, post_event};

const POLL: Duration = Duration::from_secs(1);

/// Absent until there has been a valid one.
pub(crate) type Current<T = Config> = watch::Receiver<Option<Arc<T>>>;
type Publisher<T> = watch::Sender<Option<Arc<T>>>;

/// What is followed, and the words for it.
pub(super) trait Document: Sized + Send + Sync + 'static {
    const NAME: &str;
    /// What follows from a bad version, after a valid one and with none.
    const STAYS: &str;
    const LACKS: &str;

    fn parse(name: &str, bytes: &[u8]) -> Result<Self, FileError>;
}

impl Document for Config {
    const NAME: &str = "the configuration";
    const STAYS: &str = "the last valid configuration stays";
    const LACKS: &str = "nothing is scheduled until there is a valid configuration";

    fn parse(name: &str, bytes: &[u8]) -> Result<Self, FileError> {
        super::parse(name, bytes)
    }
}

/// A file has to be valid now. A ConfigMap is waited for.
pub(crate) fn follow(
    source: ConfigSource,
    client: &Client,
    scheduler: &str,
    tasks: &mut JoinSet<()>,
) -> Result<(Current, Current<Windows>), FileError> {
    match source {
        ConfigSource::Files { config, windows } => {
            Ok((open(config, tasks)?, open(windows, tasks)?))
        }
        ConfigSource::ConfigMap(name) => {
            let (config, windows) = (watch::channel(None), watch::channel(None));
            let (client, scheduler) = (client.clone(), scheduler.to_owned());
            tasks.spawn(follow_config_map(client, name, scheduler, config.0, windows.0));
            Ok((config.1, windows.1))
        }
    }
}

/// No file counts as an empty one.
fn open<T: Document>(
    path: Option<PathBuf>,
    tasks: &mut JoinSet<()>,
) -> Result<Current<T>, FileError> {
    let bytes = path.as_deref().map(read_file).transpose()?.unwrap_or_default();
    let name = path.as_deref().map(Path::to_string_lossy).unwrap_or_default();
    let (publisher, current) = watch::channel(Some(Arc::new(T::parse(&name, &bytes)?)));
    match path {
        Some(path) => tasks.spawn(follow_file(path, bytes, publisher)),
        None => tasks.spawn(async move { publisher.closed().await }),
    };
    Ok(current)
}

fn read_file(path: &Path) -> Result<Vec<u8>, FileError> {
    read_all(&path.to_string_lossy(), std::fs::File::open(path))
}

/// Reads it anew each time, since a kubelet replaces a mounted ConfigMap by moving a link.
async fn follow_file<T: Document>(path: PathBuf, bytes: Vec<u8>, publisher: Publisher<T>) {
    let (mut applied, mut last) = (Ok(bytes.clone()), Ok(bytes));
    loop {
        tokio::time::sleep(POLL).await;
        let seen = read_file(&path).map_err(describe);
        // A file that is being written may be valid, and yet lack half its queues.
        if seen == last && seen != applied {
            let name = path.to_string_lossy();
            let parsed = |bytes: Vec<u8>| T::parse(&name, &bytes).map_err(describe);
            publish(&publisher, seen.clone().and_then(parsed));
            applied = seen.clone();
        }
        last = seen;
    }
}

async fn follow_config_map(
    client: Client,
    name: String,
    scheduler: String,
    config: Publisher<Config>,
    windows: Publisher<Windows>,
) {
    let namespace = client.default_namespace().to_owned();
    let path = format!("/api/v1/namespaces/{namespace}/configmaps");
    let (mut maps, fields) = (Table::new(), format!("metadata.name={name}"));
    let reporter = client.clone();
    let on_change = |change: Change<ConfigMap>| {
        let is_news = !change.apply(&mut maps).is_empty();
        let Some(map) = maps.values().next() else {
            publish(&config, Err(format!("there is no ConfigMap {namespace}/{name}")));
            return;
        };
        if !is_news {
            return;
        }
        // Scheduling begins with the configuration, so the windows have to be there by then.
        let complaints = [
            ("InvalidWindows", publish(&windows, Windows::of(map).map_err(describe))),
            ("InvalidConfiguration", publish(&config, read_config_map(map).map_err(describe))),
        ];
        for (reason, message) in complaints {
            let Some(message) = message else { continue };
            let event = Event { is_warning: true, reason, message };
            let (client, by, about) =
                (reporter.clone(), scheduler.clone(), Target::of(&map.metadata));
            tokio::spawn(async move { post_event(&client, &by, "ConfigMap", &about, event).await });
        }
    };
    crate::watch::watch(client, path, Some(fields), on_change).await;
}

/// Returns the complaint that it has logged, if any.
fn publish<T: Document>(publisher: &Publisher<T>, document: Result<T, String>) -> Option<String> {
    let cause = match document {
        Ok(document) => {
            tracing::info!("has read {}", T::NAME);
            publisher.send_replace(Some(Arc::new(document)));
            return None;
        }
        Err(cause) => cause,
    };
    let outcome = if publisher.borrow().is_some() { T::STAYS } else { T::LACKS };
    let complaint = format!("{cause}; {outcome}");
    tracing::error!("{complaint}");
    Some(complaint)
}

fn describe(error: FileError) -> String {
    error.to_string()
}
