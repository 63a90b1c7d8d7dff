//! What a task's terminal has shown lately, and how much of it its client has been sent.

use std::collections::VecDeque;
use std::sync::LazyLock;

use allot_model::api::channel::CHUNK_BYTES;
use regex_lite::Regex;

const KEPT_BYTES: usize = 512 << 10;
/// What a client that has seen nothing yet is shown first: some screens full.
const RECENT_BYTES: u64 = 64 << 10;

/// What a terminal answers by typing: requests for the cursor's place, its kind, version, modes,
/// size and keyboard, for a colour or the clipboard, and for a setting or capability.
static QUESTIONS: LazyLock<Regex> = LazyLock::new(|| {
    let by_csi = r"\[(?:[?>=]?[\d;]*[nc]|>0?q|\??\d+\$p|1[3-9]t|2[01]t|\?u)";
    let by_string = r"(?:\][\w;]*;\?|P[$+]q[ -~]*?)(?:\x07|\x1b\\)";
    Regex::new(&format!(r"\x1b(?:{by_csi}|{by_string})")).expect("it is a constant")
});

#[derive(Default)]
pub(super) struct Screen {
    /// The last of the `end` bytes that have been printed.
    kept: VecDeque<u8>,
    end: u64,
    /// How many clients have attached. Only the last may still be there.
    visits: u64,
    /// How far that one has been sent the output, while it is there.
    sent: Option<u64>,
    pub(super) is_over: bool,
}

impl Screen {
    pub(super) fn print(&mut self, data: &[u8]) {
        self.kept.extend(data);
        self.end += data.len() as u64;
        let unsent = self.sent.map_or(0, |sent| (self.end - sent) as usize);
        self.kept.drain(..self.kept.len().saturating_sub(KEPT_BYTES.max(unsent)));
    }

    /// A client that is slow holds the task up, as with any terminal. One that is away does not.
    pub(super) fn has_room(&self) -> bool {
        self.sent.is_none_or(|sent| self.end - sent < CHUNK_BYTES as u64)
    }

    /// Takes a client in place of any other. Gives its number, and where its output begins.
    pub(super) fn attach(&mut self, seen: Option<u64>) -> (u64, u64) {
        if seen.is_none() && self.visits > 0 {
            self.blank_questions();
        }
        let wanted = seen.unwrap_or(self.end.saturating_sub(RECENT_BYTES));
        let offset = wanted.clamp(self.end - self.kept.len() as u64, self.end);
        (self.visits, self.sent) = (self.visits + 1, Some(offset));
        (self.visits, offset)
    }

    /// A new client's terminal would answer them again, into whatever runs now. It passes over
    /// zero bytes, which keep each offset true.
    fn blank_questions(&mut self) {
        let kept = self.kept.make_contiguous();
        let ascii = |byte: &u8| if byte.is_ascii() { char::from(*byte) } else { '\0' };
        let first = kept.len().saturating_sub(RECENT_BYTES as usize);
        let recent = &mut kept[first..];
        for question in QUESTIONS.find_iter(&String::from_iter(recent.iter().map(ascii))) {
            recent[question.range()].fill(0);
        }
    }

    pub(super) fn detach(&mut self, visit: u64) {
        if !self.has_replaced(visit) {
            self.sent = None;
        }
    }

    pub(super) fn has_replaced(&self, visit: u64) -> bool {
        self.visits != visit
    }

    pub(super) fn is_attached(&self) -> bool {
        self.sent.is_some()
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.sent.is_some_and(|sent| sent < self.end)
    }

    pub(super) fn take_unsent(&mut self) -> Vec<u8> {
        let Some(sent) = &mut self.sent else { return Vec::new() };
        let first = self.kept.len() - (self.end - *sent) as usize;
        let chunk = Vec::from_iter(self.kept.range(first..).take(CHUNK_BYTES).copied());
        *sent += chunk.len() as u64;
        chunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_goes_on_where_it_left_off_as_far_as_that_is_kept() {
        let mut screen = Screen::default();
        screen.print(b"one two");
        assert_eq!(screen.attach(Some(4)), (1, 4));
        assert_eq!(screen.take_unsent(), b"two");
        screen.detach(1);
        screen.print(&vec![b'x'; KEPT_BYTES + 3]);
        assert!(screen.has_room());
        assert_eq!(screen.attach(Some(7)), (2, 10));
        assert!(!screen.has_room());
        assert_eq!(screen.attach(None), (3, screen.end - RECENT_BYTES));
        screen.detach(2);
        assert!(screen.is_attached());
    }

    #[test]
    fn a_later_client_is_not_asked_what_an_earlier_one_has_answered() {
        let mut screen = Screen::default();
        screen.attach(None);
        let printed =
            "ü\x1b[6n\x1b[1m\x1b[>c\x1b]11;?\x07\x1b]0;title\x07\x1b[?2026$p\x1bP$qm\x1b\\.";
        screen.print(printed.as_bytes());
        screen.attach(Some(0));
        assert_eq!(screen.take_unsent(), printed.as_bytes());
        screen.attach(None);
        let replayed = String::from_utf8(screen.take_unsent()).unwrap();
        assert_eq!(replayed.len(), printed.len());
        assert_eq!(replayed.replace('\0', ""), "ü\x1b[1m\x1b]0;title\x07.");
    }
}
