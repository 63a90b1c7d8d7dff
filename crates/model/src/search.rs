//! Finding a part of a name, whatever the case of its letters.

use std::sync::LazyLock;

/// Adlam's last letter is the last that has a case.
const LAST_CASED: char = '\u{1e943}';

/// Each letter beyond ASCII that [`fold`] changes, and what it becomes.
static FOLDS: LazyLock<Vec<(char, char)>> = LazyLock::new(|| {
    let pairs = ('\u{80}'..=LAST_CASED).map(|letter| (letter, fold(letter)));
    pairs.filter(|(letter, folded)| letter != folded).collect()
});

/// What somebody has typed to find a name.
#[derive(Debug, Clone)]
pub struct Search {
    folded: String,
}

impl Search {
    pub fn new(part: &str) -> Self {
        Self { folded: part.chars().map(fold).collect() }
    }

    pub fn finds(&self, name: &str) -> bool {
        Self::new(name).folded.contains(&self.folded)
    }

    /// The part, with each letter in the one case that stands for all of its cases.
    pub fn folded(&self) -> &str {
        &self.folded
    }

    /// For a database that knows only ASCII's cases: the letters that it must replace in a name,
    /// each with its replacement, before it looks for [`Self::folded`].
    pub fn replacements(&self) -> Vec<(char, char)> {
        if self.folded.is_ascii() {
            return Vec::new();
        }
        FOLDS.iter().copied().filter(|(_, folded)| self.folded.contains(*folded)).collect()
    }
}

/// The way through upper case joins `ς` with `σ`. No other letter becomes one of ASCII's, as the
/// kelvin sign would, so that a search in ASCII needs no replacements.
fn fold(letter: char) -> char {
    if letter.is_ascii() {
        return letter.to_ascii_lowercase();
    }
    let upper = only(letter.to_uppercase()).unwrap_or(letter);
    only(upper.to_lowercase()).filter(|lower| !lower.is_ascii()).unwrap_or(letter)
}

fn only(mut letters: impl ExactSizeIterator<Item = char>) -> Option<char> {
    if letters.len() == 1 { letters.next() } else { None }
}
