//! A file's bytes, unpacked.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::Read;
use std::path::Path;

use allot_model::{FileError, open_input};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

const MAX_MEBIBYTES: usize = 256;
const HEAD_BYTES: usize = 1 << 16;
const GZIP: &[u8] = b"\x1f\x8b";

/// The contents of a plain or gzipped file. UTF-16 has become UTF-8, with no byte-order mark.
#[derive(Debug)]
pub struct Source {
    /// What errors call the file.
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Source {
    /// Reads the file at `path`, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let (name, reader) = open_input(path)?;
        Self::read(&name, reader)
    }

    pub fn read(name: &str, reader: impl Read) -> Result<Self, FileError> {
        let mut bytes = read_bounded(reader).map_err(|cause| FileError::new(name, cause))?;
        if bytes.starts_with(GZIP) {
            bytes = read_bounded(MultiGzDecoder::new(bytes.as_slice()))
                .map_err(|cause| FileError::new(name, format_args!("cannot unpack it: {cause}")))?;
        }
        Ok(Self { name: name.to_owned(), bytes })
    }

    /// The lines that are not blank, trimmed and numbered from 1, whatever their line ends.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (usize, &[u8])> {
        let lines = self.untrimmed_lines().map(<[u8]>::trim_ascii);
        (1..).zip(lines).filter(|(_, line)| !line.is_empty())
    }

    /// Every line, numbered from 1. Bytes that are not UTF-8, as in an old comment, are replaced.
    pub(crate) fn text_lines(&self) -> impl Iterator<Item = (usize, Cow<'_, str>)> {
        (1..).zip(self.untrimmed_lines().map(String::from_utf8_lossy))
    }

    pub(crate) fn untrimmed_lines(&self) -> impl Iterator<Item = &[u8]> {
        let end = if self.bytes.contains(&b'\n') { b'\n' } else { b'\r' };
        self.bytes.split(move |byte| *byte == end)
    }

    /// As much of its beginning as it takes to tell its format.
    pub(crate) fn head(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(HEAD_BYTES)])
    }

    pub(crate) fn error(&self, cause: impl Display) -> FileError {
        FileError::new(&self.name, cause)
    }

    pub(crate) fn error_at(&self, line: usize, cause: impl Display) -> FileError {
        FileError::new(&format!("{}:{line}", self.name), cause)
    }
}

fn read_bounded(reader: impl Read) -> Result<Vec<u8>, String> {
    let (mut bytes, most) = (Vec::new(), MAX_MEBIBYTES << 20);
    let reader = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    match reader.take(most as u64 + 1).read_to_end(&mut bytes) {
        Ok(length) if length <= most => Ok(bytes),
        Ok(_) => Err(format!("it holds more than {MAX_MEBIBYTES} MiB")),
        Err(error) => Err(error.to_string()),
    }
}
