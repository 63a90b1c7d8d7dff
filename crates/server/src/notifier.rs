//! Hands each stored notice to the operator's command, until that has taken it.
//!
//! It runs beside the scheduler and reads from the store, so a command that hangs holds up nothing
//! but other notices. A notice is deleted only after the command has succeeded.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use allot_model::JobId;
use allot_store::Notice;
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures_util::{StreamExt, stream};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::{Instant, timeout, timeout_at};

use crate::term::Term;

const NOTICES_PER_READ: u32 = 256;
const COMMANDS_AT_ONCE: usize = 8;
const COMMAND_TIME: Duration = Duration::from_secs(60);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_PAUSE)
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

struct Notifier<'a> {
    term: &'a Term,
    command: &'a str,
    /// The number of the last notice that has been read. All before it are taken, or are put off.
    last_read: u64,
    put_off: HashMap<JobId, PutOff>,
}

/// A job's notices keep their order, so all wait behind one that was not taken.
struct PutOff {
    notices: Vec<Notice>,
    until: Instant,
    pauses: ExponentialBackoff,
}

pub(crate) async fn run(term: &Term, command: &str) -> Infallible {
    let mut notifier = Notifier { term, command, last_read: 0, put_off: HashMap::new() };
    loop {
        if !notifier.step().await {
            let next = notifier.put_off.values().map(|job| job.until).min();
            let until = next.unwrap_or_else(|| Instant::now() + LONGEST_PAUSE);
            let _ = timeout_at(until, term.has_notices.notified()).await;
        }
    }
}

impl Notifier<'_> {
    /// Returns whether there may be more to do at once.
    async fn step(&mut self) -> bool {
        let Ok(new) = self.term.store.notices(self.last_read, NOTICES_PER_READ).await else {
            // The term ends if the store stays unreadable.
            tokio::time::sleep(FIRST_PAUSE).await;
            return true;
        };
        let (has_read, now) = (!new.is_empty(), Instant::now());
        let due =
            self.put_off.extract_if(|_, job| job.until <= now).take(NOTICES_PER_READ as usize);
        let mut due = BTreeMap::from_iter(due);
        for (number, notice) in new {
            self.last_read = number;
            let Some(notice) = notice else { continue };
            let fresh = || PutOff { notices: Vec::new(), until: now, pauses: PAUSES.build() };
            match self.put_off.get_mut(&notice.id) {
                Some(job) => job.notices.push(notice),
                None => due.entry(notice.id).or_insert_with(fresh).notices.push(notice),
            }
        }
        let tries = stream::iter(due).map(|(id, job)| self.deliver(id, job));
        let failed: Vec<_> = tries.buffer_unordered(COMMANDS_AT_ONCE).collect().await;
        self.put_off.extend(failed.into_iter().flatten());
        has_read
    }

    /// Gives back what was not taken.
    async fn deliver(&self, id: JobId, mut job: PutOff) -> Option<(JobId, PutOff)> {
        while let Some(notice) = job.notices.first() {
            if let Err(cause) = hand_over(self.command, notice).await {
                tracing::warn!(job = id.0, cause, "--notify has failed, and will be tried again");
                job.until = Instant::now() + job.pauses.next().unwrap_or(LONGEST_PAUSE);
                return Some((id, job));
            }
            let number = job.notices.remove(0).sequence;
            let _ =
                self.term.scheduler.tell(move |scheduler| scheduler.forget_notice(number)).await;
        }
        None
    }
}

/// Users' text reaches the command only on its stdin. What it prints goes to the server's log.
async fn hand_over(command: &str, notice: &Notice) -> Result<(), String> {
    let line = serde_json::to_string(notice).map_err(|error| error.to_string())? + "\n";
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).env_remove("ALLOT_TOKEN").env_remove("ALLOT_STORE");
    let child = shell.stdin(Stdio::piped()).stdout(std::io::stderr()).process_group(0).spawn();
    let mut group = Group(child.map_err(|error| format!("it cannot be started: {error}"))?);
    let work = async {
        if let Some(mut stdin) = group.0.stdin.take() {
            // It need not read, and its status tells whether it has done its work.
            let _ = stdin.write_all(line.as_bytes()).await;
        }
        group.0.wait().await
    };
    match timeout(COMMAND_TIME, work).await {
        Ok(Ok(status)) if status.success() => Ok(()),
        Ok(Ok(status)) => Err(format!("it ended with {status}")),
        Ok(Err(error)) => Err(error.to_string()),
        Err(_) => Err(format!("it took more than {} s", COMMAND_TIME.as_secs())),
    }
}

/// Is killed with its children if it is dropped while it runs.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}
