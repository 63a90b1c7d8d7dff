//! The process that reads GPUs for the agent, which the driver may hang or crash.
//!
//! Loading the library is costly, so the process stays while tasks hold GPUs. It also keeps the
//! devices open against a reset, so it goes when no task holds one, or when one is withdrawn.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::time::{Instant, timeout};

use super::listing::own_program;
use super::reading::{Question, Readings};
use super::watch::rest_after;

pub(crate) struct Probe {
    subcommand: &'static str,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Absent,
    Ready(Box<Process>),
    /// A process that hangs in the driver cannot be killed, so no second one is started.
    Late(BoxFuture<'static, io::Result<(Box<Process>, Readings)>>),
    /// With no persistence daemon each new process wakes every GPU, so unused ones are left in peace.
    Resting(Instant, Readings),
}

struct Process {
    devices: Vec<String>,
    questions: ChildStdin,
    answers: Lines<BufReader<ChildStdout>>,
    _child: Child,
}

impl Probe {
    /// `subcommand` must lead to [`read_gpus`](super::read_gpus).
    pub(crate) fn new(subcommand: &'static str) -> Self {
        Self { subcommand, state: State::Absent }
    }

    /// Gives nothing if the driver fails, or takes longer than `patience`.
    pub(crate) async fn read(
        &mut self,
        question: Question,
        are_in_use: bool,
        patience: Duration,
    ) -> Readings {
        let began = Instant::now();
        let process = match std::mem::take(&mut self.state) {
            State::Late(mut asking) => match (&mut asking).now_or_never() {
                Some(answer) => answer.ok().map(|(process, _)| process),
                None => {
                    self.state = State::Late(asking);
                    return Readings::new();
                }
            },
            State::Resting(until, last) if began < until && !are_in_use => {
                self.state = State::Resting(until, last.clone());
                return last;
            }
            State::Ready(process) => Some(process),
            State::Absent | State::Resting(..) => None,
        };
        if question.devices.is_empty() {
            return Readings::new();
        }
        let process = process.filter(|it| it.devices.iter().eq(question.devices.keys()));
        let mut asking = ask(process, self.subcommand, question).boxed();
        let (state, readings) = match timeout(patience, &mut asking).await {
            Ok(Ok((process, readings))) if are_in_use => (State::Ready(process), readings),
            Ok(answer) => {
                let readings = answer.map(|(_, readings)| readings).unwrap_or_default();
                (State::Resting(began + rest_after(began.elapsed()), readings.clone()), readings)
            }
            Err(_) => (State::Late(asking), Readings::new()),
        };
        self.state = state;
        readings
    }
}

async fn ask(
    process: Option<Box<Process>>,
    subcommand: &'static str,
    question: Question,
) -> io::Result<(Box<Process>, Readings)> {
    let mut process = process.map_or_else(|| start(subcommand, &question), Ok)?;
    let line = serde_json::to_string(&question)? + "\n";
    process.questions.write_all(line.as_bytes()).await?;
    loop {
        let line = process.answers.next_line().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        // The library may print warnings of its own.
        if let Ok(readings) = serde_json::from_str(&line) {
            return Ok((process, readings));
        }
    }
}

fn start(subcommand: &str, question: &Question) -> io::Result<Box<Process>> {
    let mut command = own_program(subcommand);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (questions, answers) =
        child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let (devices, answers) = (question.devices.keys().cloned().collect(), BufReader::new(answers));
    Ok(Box::new(Process { devices, questions, answers: answers.lines(), _child: child }))
}
