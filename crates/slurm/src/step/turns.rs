//! How the `srun`s of one script share their job: each has a file that says what it has taken.
//!
//! An `srun` keeps its file locked, so what it had is free again however it ends.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::layout::{Part, Wish};
use crate::allocation::Room;

const TAKEN_PREFIX: &str = "taken-";
const LOOKING_INTERVAL: Duration = Duration::from_millis(25);

/// Dropping it frees the parts.
pub(super) struct Turn {
    pub(super) parts: Vec<Part>,
    _file: Option<NamedTempFile>,
}

impl Turn {
    /// For a step that takes nothing from others.
    pub(super) fn overlapping(parts: Vec<Part>) -> Self {
        Self { parts, _file: None }
    }

    /// The wish must fit in the rooms when they are empty.
    pub(super) async fn wait(folder: &Path, wish: &Wish, rooms: &[Room]) -> io::Result<Self> {
        // Like steps wait in one line, so that only one of a thousand looks for room and no unlike
        // step is kept waiting.
        let mut hasher = DefaultHasher::new();
        format!("{wish:?}").hash(&mut hasher);
        let _first_in_line = lock(folder.join(format!("line-{:x}", hasher.finish()))).await?;
        loop {
            let looking = lock(folder.join("looking")).await?;
            if let Ok(parts) = wish.lay_out(rooms, &taken(folder)?) {
                let mut file = NamedTempFile::with_prefix_in(TAKEN_PREFIX, folder)?;
                file.as_file().lock()?;
                file.write_all(&serde_json::to_vec(&parts)?)?;
                return Ok(Self { parts, _file: Some(file) });
            }
            drop(looking);
            sleep(LOOKING_INTERVAL).await;
        }
    }
}

async fn lock(path: PathBuf) -> io::Result<File> {
    let file = File::create(path)?;
    if file.try_lock().is_ok() {
        return Ok(file);
    }
    tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
}

fn taken(folder: &Path) -> io::Result<Vec<Part>> {
    let mut all = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(TAKEN_PREFIX) {
            continue;
        }
        // It cannot be opened if its step has just ended.
        match File::open(entry.path()) {
            Ok(file) if file.try_lock().is_ok() => _ = fs::remove_file(entry.path()),
            Ok(file) => all.extend(serde_json::from_reader::<_, Vec<_>>(io::BufReader::new(file))?),
            Err(_) => {}
        }
    }
    Ok(all)
}
