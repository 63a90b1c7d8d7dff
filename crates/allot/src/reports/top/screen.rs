//! The whole terminal, borrowed until this is dropped.

use std::io::{self, Write};

use console::truncate_str;
use crossterm::event::{self, Event, KeyCode, KeyModifiers};
use crossterm::style::Print;
use crossterm::terminal::{
    self, Clear, ClearType, DisableLineWrap, EnableLineWrap, EnterAlternateScreen,
    LeaveAlternateScreen,
};
use crossterm::{cursor, execute, queue};
use tokio::sync::mpsc;

pub(super) struct Screen(mpsc::Receiver<Input>);

#[derive(PartialEq, Eq)]
pub(super) enum Input {
    Leave,
    Resize,
}

impl Screen {
    pub(super) fn enter() -> io::Result<Self> {
        let (sender, inputs) = mpsc::channel(1);
        let screen = Self(inputs);
        terminal::enable_raw_mode()?;
        execute!(io::stdout(), EnterAlternateScreen, DisableLineWrap, cursor::Hide)?;
        std::thread::spawn(move || {
            let events = std::iter::from_fn(|| event::read().ok());
            events.filter_map(Input::of).try_for_each(|input| sender.blocking_send(input))
        });
        Ok(screen)
    }

    /// `lines` is told how many fit under the status.
    pub(super) fn draw(
        &self,
        status: &str,
        lines: impl FnOnce(usize) -> Vec<String>,
    ) -> io::Result<()> {
        let (width, height) = terminal::size()?;
        let lines = lines(height.saturating_sub(2).into());
        let mut lines = [status, ""].into_iter().chain(lines.iter().map(String::as_str));
        // Written at once, and line over line, so that nothing flickers.
        let mut frame = Vec::new();
        for row in 0..height {
            let line = Print(truncate_str(lines.next().unwrap_or_default(), width.into(), "…"));
            queue!(frame, cursor::MoveTo(0, row), Clear(ClearType::CurrentLine), line)?;
        }
        io::stdout().write_all(&frame)?;
        io::stdout().flush()
    }

    /// A terminal that cannot be read any more has been closed.
    pub(super) async fn input(&mut self) -> Input {
        self.0.recv().await.unwrap_or(Input::Leave)
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // These fail only if the terminal is gone.
        let _ = execute!(io::stdout(), cursor::Show, EnableLineWrap, LeaveAlternateScreen);
        let _ = terminal::disable_raw_mode();
    }
}

impl Input {
    fn of(event: Event) -> Option<Self> {
        match event {
            Event::Resize(..) => Some(Self::Resize),
            Event::Key(key) => match (key.code, key.modifiers) {
                (KeyCode::Char('q') | KeyCode::Esc, _)
                | (KeyCode::Char('c'), KeyModifiers::CONTROL) => Some(Self::Leave),
                _ => None,
            },
            _ => None,
        }
    }
}
