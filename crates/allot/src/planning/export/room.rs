//! Keeps an export within what `allot sim` reads.

use allot_model::YamlFile;

/// Set aside for a file's comments and its top keys.
const RESERVE: usize = 1000;
/// What stands around an item in its list.
const FRAME: &str = "  - \n";

/// What a file may still take.
pub(super) struct Room {
    bytes: usize,
    values: usize,
}

impl Room {
    pub(super) fn of_scenario() -> Self {
        Self::new(YamlFile::MAX_BYTES - RESERVE, YamlFile::MAX_VALUES - RESERVE)
    }

    pub(super) fn new(bytes: usize, values: usize) -> Self {
        Self { bytes, values }
    }

    /// Takes room for all these lines or for none, and says whether it did.
    pub(super) fn take<'a>(&mut self, lines: impl IntoIterator<Item = &'a str>) -> bool {
        let (mut bytes, mut values) = (0, 0);
        for line in lines {
            bytes += line.len() + FRAME.len();
            // A line may open a list and a map. Each further key or value follows one of these.
            values += 3 + line.bytes().filter(|byte| b"{[,:".contains(byte)).count();
        }
        let fits = bytes <= self.bytes && values <= self.values;
        if fits {
            (self.bytes, self.values) = (self.bytes - bytes, self.values - values);
        }
        fits
    }
}
