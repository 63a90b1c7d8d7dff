//! Starts one node's tasks of a step.

mod environment;
mod family;
mod output;
mod terminal;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use allot_model::api::OutputStream;
use rustix::io::{FdFlags, fcntl_setfd};
use tokio::net::UnixStream;
use tokio::net::unix::pipe;

pub(super) use self::family::{Family, kill_all, signal_all};
use self::output::Output;
pub(super) use self::terminal::Terminal;
use super::messages::{Ending, Launch, Port, Report, Task};
use super::surroundings;
use crate::allocation::Variables;
use crate::link::Link;

/// The tasks, and our ends of what they read and write.
pub(super) struct Started {
    pub(super) family: Family,
    pub(super) inputs: Vec<pipe::Sender>,
    pub(super) outputs: Vec<Output>,
    /// By rank.
    pub(super) exchanges: Vec<(u32, UnixStream)>,
    pub(super) terminal: Option<Terminal>,
}

struct Starter<'a> {
    launch: &'a Launch,
    variables: Variables,
    gpus: Vec<String>,
    /// Tasks that share a file must not each empty it.
    files: BTreeMap<&'a str, File>,
    started: Started,
}

/// A task that cannot start is reported as having ended.
pub(super) fn start(launch: &Launch, link: &Link) -> io::Result<Started> {
    let complain = |text: String| {
        let line = format!("srun: error: {}: {}\n", launch.node, allot_model::printable(text));
        link.push(&Report::Output(OutputStream::Stderr, line.into()));
    };
    environment::adopt_limits(launch);
    if let Err(error) = std::env::set_current_dir(&launch.folder) {
        complain(format!("cannot enter {}: {error}; going to /tmp instead", launch.folder));
        std::env::set_current_dir("/tmp")?;
    }
    let (gpus, (inputs, outputs, exchanges, terminal)) = (surroundings::gpus(), Default::default());
    let mut starter = Starter {
        launch,
        variables: environment::of_node(launch, &gpus)?,
        gpus,
        files: BTreeMap::new(),
        started: Started { family: Family::new()?, inputs, outputs, exchanges, terminal },
    };
    for (place, task) in launch.tasks.iter().enumerate() {
        if let Err(error) = starter.start(place, task) {
            let program = task.command.first().map_or("", String::as_str);
            complain(format!("task {}: cannot run {program}: {error}", task.rank));
            // As in Slurm, the status is the number of the system's error.
            let ending = Ending::Code(error.raw_os_error().unwrap_or(1) as u8);
            link.push(&Report::Ended { rank: task.rank, ending });
        }
    }
    Ok(starter.started)
}

impl<'a> Starter<'a> {
    fn start(&mut self, place: usize, task: &'a Task) -> io::Result<()> {
        let (program, arguments) = task.command.split_first().ok_or(ErrorKind::InvalidInput)?;
        let mut command = Command::new(self.locate(program));
        command.args(arguments).env_clear().envs(&self.variables.0);
        command.envs(environment::of_task(self.launch, place, &self.gpus).0);
        match self.launch.terminal.filter(|_| task.rank == 0) {
            Some(size) => {
                let terminal = Terminal::open(size, &mut command)?;
                self.started.inputs.push(terminal.input()?);
                self.started.outputs.push(Output::raw(terminal.output()?));
                self.started.terminal = Some(terminal);
            }
            None => {
                command.process_group(0).stdin(self.input(&task.input)?);
                command.stdout(self.output(task, OutputStream::Stdout)?);
                command.stderr(self.output(task, OutputStream::Stderr)?);
            }
        }
        let _theirs =
            self.launch.world.as_ref().map(|_| self.exchange(task, &mut command)).transpose()?;
        self.started.family.add(command.spawn()?.id(), task.rank);
        Ok(())
    }

    /// Slurm also finds a program in the working folder.
    fn locate(&self, program: &str) -> String {
        let search_path = self.variables.0.get("PATH").map_or("", String::as_str);
        let is_only_here = !program.contains('/')
            && crate::install::first_in(search_path, program).is_none()
            && Path::new(program).is_file();
        if is_only_here { format!("./{program}") } else { program.to_owned() }
    }

    fn input(&mut self, port: &Port) -> io::Result<Stdio> {
        Ok(match port {
            Port::Nothing => Stdio::null(),
            Port::File(path) => File::open(path).map_err(naming(path))?.into(),
            Port::Srun => {
                let (ours, theirs) = pipe::pipe()?;
                self.started.inputs.push(ours);
                theirs.into_blocking_fd()?.into()
            }
        })
    }

    fn output(&mut self, task: &'a Task, stream: OutputStream) -> io::Result<Stdio> {
        let file = match if stream == OutputStream::Stdout { &task.output } else { &task.errors } {
            Port::Nothing => return Ok(Stdio::null()),
            Port::File(path) if self.launch.label_width.is_none() => {
                return Ok(self.file(path)?.into());
            }
            Port::File(path) => Some(self.file(path)?),
            Port::Srun => None,
        };
        let (theirs, ours) = pipe::pipe()?;
        self.started.outputs.push(Output::new(ours, stream, file, task.rank, self.launch));
        Ok(theirs.into_blocking_fd()?.into())
    }

    fn file(&mut self, path: &'a str) -> io::Result<File> {
        if let Some(file) = self.files.get(path) {
            return file.try_clone();
        }
        let file = open_for_output(path, self.launch.appends)?;
        self.files.insert(path, file.try_clone()?);
        Ok(file)
    }

    /// Gives the task's end, which it inherits for as long as that is open here.
    fn exchange(&mut self, task: &Task, command: &mut Command) -> io::Result<OwnedFd> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        fcntl_setfd(&theirs, FdFlags::empty())?;
        command.env("PMI_FD", theirs.as_raw_fd().to_string());
        self.started.exchanges.push((task.rank, UnixStream::from_std(ours)?));
        Ok(theirs.into())
    }
}

/// Makes its folder too. Several writers can share it.
pub(crate) fn open_for_output(path: &str, appends: bool) -> io::Result<File> {
    let open = || {
        fs::create_dir_all(Path::new(path).parent().unwrap_or(Path::new("")))?;
        let file = File::options().append(true).create(true).open(path)?;
        if !appends && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(file)
    };
    open().map_err(naming(path))
}

fn naming(path: &str) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{path}: {error}"))
}
