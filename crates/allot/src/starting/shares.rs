//! Who got what: the summary after `allot run` of several jobs.

use std::collections::BTreeMap;
use std::ops::Range;

use allot_client::Client;
use allot_model::api::{Attempt, AttemptState, JobSummary};
use allot_model::{CPU, JobSpec, Name, Span, Time, WHOLE};
use miette::Result;

use crate::following::job;
use crate::terminal::print::{self, Table};
use crate::terminal::words;

const BAR_WIDTH: u128 = 20;

/// What one queue's jobs received.
#[derive(Default)]
struct Account {
    tasks: u64,
    succeeded: u64,
    evicted: u64,
    cpu_milliseconds: u64,
    /// From submission to the first start, of each task that started.
    waits: Vec<Span>,
    /// When each attempt ran, and how many thousandths of a CPU it held.
    holdings: Vec<(Range<Time>, u64)>,
}

pub(crate) async fn print(client: &Client, jobs: &[JobSummary], specs: &[JobSpec]) -> Result<()> {
    let mut accounts = BTreeMap::<&Name, Account>::new();
    for (job, spec) in jobs.iter().zip(specs) {
        let attempts = job::attempts(client, job.id, None).await?;
        accounts.entry(&job.queue).or_default().add(job, spec, &attempts);
    }
    let began = jobs.iter().map(|job| job.submitted).min().unwrap_or_default();
    let contest = began..accounts.values().map(Account::last_start).min().unwrap_or(began);
    let held: Vec<_> = accounts.values().map(|account| account.held_during(&contest)).collect();
    let total = held.iter().sum::<u128>();
    let was_contested = accounts.len() > 1 && total > 0;

    let share = if was_contested { "SHARE" } else { "" };
    let mut table =
        Table::new(&["QUEUE", ">DONE", ">EVICTED", ">MEAN WAIT", ">CPU TIME", share]).for_stderr();
    for ((queue, account), held) in accounts.iter().zip(held) {
        table.row(&[
            queue,
            &format_args!("{}/{}", account.succeeded, account.tasks),
            &account.evicted,
            &words::or_dash(account.mean_wait().map(words::span)),
            &words::span(Span::from_milliseconds(account.cpu_milliseconds)),
            &if was_contested { gauge(held, total) } else { String::new() },
        ]);
    }
    print::aside(format_args!("\n{table}"));
    if was_contested {
        let length = words::span(contest.end - contest.start);
        let period = format!("the {length} in which every queue had tasks waiting");
        print::aside(format_args!("\nSHARE is of the CPUs, over {period}."));
    }
    Ok(())
}

fn gauge(part: u128, total: u128) -> String {
    let scale = |to: u128| (part * to + total / 2) / total;
    format!("{:>3}% {}", scale(100), "█".repeat(scale(BAR_WIDTH) as usize))
}

impl Account {
    fn add(&mut self, job: &JobSummary, spec: &JobSpec, attempts: &[Attempt]) {
        self.tasks += u64::from(job.tasks);
        self.succeeded += u64::from(job.counts.succeeded);
        let cpus: Vec<_> =
            spec.demands().map(|(_, asked)| asked.get(CPU).unwrap_or(WHOLE)).collect();
        for attempt in attempts {
            self.evicted += u64::from(attempt.state == AttemptState::Evicted);
            self.cpu_milliseconds += attempt.cpu_time.unwrap_or_default().milliseconds();
            if attempt.attempt == 1 {
                self.waits.push(attempt.started - job.submitted);
            }
            let (group, _) = spec.group_of(attempt.task);
            let ran = attempt.started..attempt.ended.unwrap_or(attempt.started);
            self.holdings.push((ran, cpus[group]));
        }
    }

    /// Until then the queue had tasks waiting.
    fn last_start(&self) -> Time {
        self.holdings.iter().map(|(ran, _)| ran.start).max().unwrap_or(Time::ZERO)
    }

    fn held_during(&self, period: &Range<Time>) -> u128 {
        let held = |(ran, cpus): &(Range<Time>, u64)| {
            let overlap = ran.end.min(period.end) - ran.start.max(period.start);
            u128::from(overlap.milliseconds()) * u128::from(*cpus)
        };
        self.holdings.iter().map(held).sum()
    }

    fn mean_wait(&self) -> Option<Span> {
        let total: u64 = self.waits.iter().map(|wait| wait.milliseconds()).sum();
        total.checked_div(self.waits.len() as u64).map(Span::from_milliseconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_only_what_was_held_within_the_period() {
        let at = Time::from_milliseconds;
        let holdings = vec![(at(0)..at(10), 2), (at(5)..at(30), 1), (at(25)..at(30), 7)];
        let account = Account { holdings, ..Account::default() };
        assert_eq!(account.held_during(&(at(0)..at(20))), 10 * 2 + 15);
        assert_eq!(account.last_start(), at(25));
    }
}
