//! What the first bytes of a program tell of why it does not run.

use std::ffi::CStr;

use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, read};

/// As much as Linux reads of a script's first line.
const HEAD_BYTES: usize = 256;

pub(super) struct Program {
    head: [u8; HEAD_BYTES],
    length: usize,
}

impl Program {
    pub(super) const UNREAD: Self = Self { head: [0; HEAD_BYTES], length: 0 };

    /// `None` if there is no such file. It does not allocate, so that the task's own process can
    /// call it: the keeper's rights would show a user what is in files that are closed to them.
    pub(super) fn at(path: &CStr) -> Option<Self> {
        let mut program = Self::UNREAD;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
        match open(path, flags, Mode::empty()) {
            Ok(file) => program.length = read(file, &mut program.head).unwrap_or(0),
            Err(Errno::NOENT | Errno::NOTDIR) => return None,
            // One may be allowed to run a program and not to read it.
            Err(_) => {}
        }
        Some(program)
    }

    /// Why the system finds no file when it runs this one, which exists.
    pub(super) fn missing_part(&self) -> String {
        let line = self.first_line();
        let interpreter = line.strip_prefix("#!").and_then(|rest| rest.split_whitespace().next());
        match (interpreter, self.line_end_fault()) {
            (Some(_), Some(fault)) => format!("it {fault}"),
            (Some(name), None) => {
                format!("its first line names the interpreter {name}, which does not exist")
            }
            (None, _) => "the loader that it was built for does not exist".to_owned(),
        }
    }

    pub(super) fn line_end_fault(&self) -> Option<&'static str> {
        let line = self.first_line();
        (line.ends_with('\r') && !line.contains('\0')).then_some(
            "has Windows line ends (CRLF), from its first line on; dos2unix converts them",
        )
    }

    fn first_line(&self) -> String {
        let mut lines = self.head[..self.length].split(|byte| *byte == b'\n');
        String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned()
    }
}
