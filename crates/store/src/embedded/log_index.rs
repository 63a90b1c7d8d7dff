//! What SQLite believes its write-ahead log to hold: the head of the file `PATH-shm`.
//!
//! The layouts are those that SQLite documents in `wal.c`, and are part of its file format.

const INDEX_BYTES: usize = 136;
/// Where the salt lies in the log's header.
pub(super) const LOG_SALT_OFFSET: u64 = 16;
const LOG_HEADER_BYTES: u64 = 32;
const FRAME_SALT_OFFSET: u64 = 8;
const FRAME_HEADER_BYTES: u64 = 24;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct LogIndex {
    page_bytes: u64,
    frames: u32,
    salt: [u8; 8],
    /// A checkpoint notes how many frames it means to copy to the database, and then that it has.
    frames_to_copy: u32,
    frames_copied: u32,
}

impl LogIndex {
    /// `None` if it is being written, which shows in the two copies of its header differing.
    pub(super) fn parse(bytes: [u8; INDEX_BYTES]) -> Option<Self> {
        let number = |offset| u32::from_ne_bytes(field(&bytes, offset));
        let page_bytes = match u16::from_ne_bytes(field(&bytes, 14)) {
            1 => 1 << 16,
            size => size.into(),
        };
        (bytes[..48] == bytes[48..96]).then(|| Self {
            page_bytes,
            frames: number(16),
            salt: field(&bytes, 32),
            frames_to_copy: number(128),
            frames_copied: number(96),
        })
    }

    /// Marks the log's header and each of its frames. It changes when the log starts over.
    pub(super) fn salt(&self) -> [u8; 8] {
        self.salt
    }

    /// Where the last committed frame ends, if there is one.
    pub(super) fn log_length(&self) -> Option<u64> {
        (self.frames > 0).then(|| LOG_HEADER_BYTES + u64::from(self.frames) * self.frame_bytes())
    }

    /// Where the salt lies in the last committed frame, if there is one.
    pub(super) fn last_salt_offset(&self) -> Option<u64> {
        Some(self.log_length()? - self.frame_bytes() + FRAME_SALT_OFFSET)
    }

    /// Whether it is certain that no checkpoint has run since `earlier`. Nothing else in SQLite
    /// writes to the database's own file.
    pub(super) fn has_copied_nothing_since(&self, earlier: &Self) -> bool {
        self.salt == earlier.salt
            && self.frames_to_copy == earlier.frames_copied
            && self.frames_copied == earlier.frames_copied
    }

    fn frame_bytes(&self) -> u64 {
        FRAME_HEADER_BYTES + self.page_bytes
    }
}

fn field<const BYTES: usize>(bytes: &[u8; INDEX_BYTES], offset: usize) -> [u8; BYTES] {
    std::array::from_fn(|index| bytes[offset + index])
}
