//! Numbers the lines of several files as one, so that a line's number also tells its file.

use allot_model::FileError;

use super::entry::Fault;

/// Each file's name, with the number of lines before it.
#[derive(Default)]
pub(super) struct Files(Vec<(String, usize)>);

impl Files {
    pub(super) fn one(name: &str) -> Self {
        Self(vec![(name.to_owned(), 0)])
    }

    pub(super) fn add(&mut self, name: &str, lines_before: usize) {
        self.0.push((name.to_owned(), lines_before));
    }

    /// The file, and the line within it. With no line, the first file.
    pub(super) fn locate(&self, line: usize) -> (&str, usize) {
        let later = self.0.partition_point(|(_, before)| *before < line);
        let file = self.0.get(later.saturating_sub(1));
        file.map_or(("", line), |(name, before)| (name, line - before))
    }

    pub(super) fn error(&self, Fault { line, cause }: Fault) -> FileError {
        match line.map(|line| self.locate(line)) {
            Some((name, line)) => FileError::new(&format!("{name}:{line}"), cause),
            None => FileError::new(self.locate(0).0, cause),
        }
    }
}
