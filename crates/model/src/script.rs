//! Reads the file of a job's script.

use std::io::Read;
use std::path::Path;

use crate::{FileError, open_input};

/// A whole job may have 1 MiB as JSON.
const MAX_BYTES: usize = 1 << 20;

/// The file's name and its text. Line ends become Unix's, since a shell reads no other kind.
pub fn read_script(path: &Path) -> Result<(String, String), FileError> {
    let (name, reader) = open_input(path)?;
    let refuse = |cause: &str| FileError::new(&name, cause);
    let mut bytes = Vec::new();
    let read = reader.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes);
    if read.map_err(|error| refuse(&format!("cannot be read: {error}")))? > MAX_BYTES {
        return Err(refuse("is larger than 1 MiB; if it is a program, give it as the command"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| {
        refuse("is not UTF-8 text; save it as UTF-8, or if it is a program, give it as the command")
    })?;
    let text = text.trim_start_matches('\u{feff}');
    // A carriage return in a file with Unix line ends is meant.
    let text = match text.find(['\r', '\n']).map(|end| &text[end..]) {
        Some(rest) if rest.starts_with("\r\n") => text.replace("\r\n", "\n"),
        Some(rest) if rest.starts_with('\r') => text.replace('\r', "\n"),
        _ => text.to_owned(),
    };
    if text.trim().is_empty() {
        return Err(refuse("is empty"));
    }
    Ok((name, text))
}
