//! One stream of a task, on its way to `srun` or to a file, with labels and in whole lines.

use std::fs::File;
use std::io::Write;

use allot_model::api::OutputStream;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::link::Link;
use crate::node::messages::{Launch, Report};

/// A longer line is passed on in parts.
const CHUNK_BYTES: usize = 64 << 10;

pub(crate) struct Output {
    pipe: pipe::Receiver,
    stream: OutputStream,
    file: Option<File>,
    lines: Lines,
}

#[derive(Default)]
struct Lines {
    label: String,
    are_held: bool,
    unfinished: Vec<u8>,
    /// The last byte that was passed on was no line end.
    is_within_line: bool,
}

impl Output {
    pub(super) fn new(
        pipe: pipe::Receiver,
        stream: OutputStream,
        file: Option<File>,
        rank: u32,
        launch: &Launch,
    ) -> Self {
        let label = launch.label_width.map(|width| format!("{rank:width$}: ")).unwrap_or_default();
        let lines = Lines { label, are_held: launch.by_lines, ..Lines::default() };
        Self { pipe, stream, file, lines }
    }

    pub(super) fn raw(pipe: pipe::Receiver) -> Self {
        Self { pipe, stream: OutputStream::Stdout, file: None, lines: Lines::default() }
    }

    pub(crate) async fn pump(mut self, link: &Link) {
        let mut buffer = vec![0; CHUNK_BYTES];
        loop {
            // A terminal that nobody has open gives an error in place of an end.
            let length = self.pipe.read(&mut buffer).await.unwrap_or(0);
            let ready = self.lines.take(&buffer[..length]);
            match self.file.as_mut().map(|file| file.write_all(&ready)) {
                None if !ready.is_empty() => link.send(&Report::Output(self.stream, ready)).await,
                None | Some(Ok(())) => {}
                // Closing the pipe lets the task see the fault too.
                Some(Err(error)) => {
                    let complaint = format!("srun: error: cannot write a task's output: {error}\n");
                    return link.push(&Report::Output(OutputStream::Stderr, complaint.into()));
                }
            }
            if length == 0 {
                return;
            }
        }
    }
}

impl Lines {
    /// What can be passed on once `data` has come. No data is the end.
    fn take(&mut self, data: &[u8]) -> Vec<u8> {
        self.unfinished.extend_from_slice(data);
        let holds = self.are_held && !data.is_empty();
        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let is_long = self.unfinished.len() - whole >= CHUNK_BYTES;
        let length = if holds && !is_long { whole } else { self.unfinished.len() };
        let mut ready = Vec::with_capacity(length);
        for line in self.unfinished[..length].split_inclusive(|byte| *byte == b'\n') {
            if !self.is_within_line {
                ready.extend_from_slice(self.label.as_bytes());
            }
            ready.extend_from_slice(line);
            self.is_within_line = !line.ends_with(b"\n");
        }
        self.unfinished.drain(..length);
        if data.is_empty() && self.is_within_line && !self.label.is_empty() {
            ready.push(b'\n');
        }
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_line_gets_one_label_whether_or_not_it_is_held() {
        for (are_held, expected) in
            [(true, ["1: a\n", "1: bc\n", "1: d\n"]), (false, ["1: a\n1: b", "c\n1: d", "\n"])]
        {
            let mut lines = Lines { label: "1: ".into(), are_held, ..Lines::default() };
            let taken = ["a\nb", "c\nd", ""].map(|data| lines.take(data.as_bytes()));
            assert_eq!(taken, expected.map(str::as_bytes));
        }
    }
}
