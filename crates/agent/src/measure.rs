//! Measures what running attempts use.
//!
//! A keeper says once at which [`Site`] its attempt is. From then on the agent looks at all sites
//! together, so that a look wakes one process and not hundreds. It hands each keeper the [`Tally`]
//! of what the kernel does not remember, so that the totals outlive the agent.

mod account;
mod attribution;
mod census;
mod look;
mod site;
mod tally;

use std::collections::BTreeMap;
use std::time::Duration;

use allot_model::protocol::{Ended, Measures};
use allot_model::{AttemptId, Span};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use self::account::Account;
use self::look::{Instruments, Look, Subjects};
pub(crate) use self::site::{Devices, Members, Site};
pub(crate) use self::tally::Tally;
use crate::gpu::{Gpus, Probe};

/// The driver forgets its samples soon, so GPUs that are held are looked at at least this often.
const LONGEST_INTERVAL_WITH_GPUS: Duration = Duration::from_secs(5);
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

pub(crate) struct Meter {
    interval: Duration,
    probe_subcommand: &'static str,
    accounts: BTreeMap<AttemptId, Account>,
    /// As in [`Subjects`].
    gpus: BTreeMap<u16, String>,
    last_began: Instant,
    /// Away while a look is under way.
    instruments: Option<Instruments>,
    looking: JoinSet<Option<(Instruments, Look)>>,
    /// The last look found something, so the next is news even if it finds nothing.
    has_reported: bool,
}

/// What comes of a look.
pub(crate) struct Findings {
    /// Absent if there was nothing to measure, as at the look before.
    pub(crate) measures: Option<Measures>,
    pub(crate) for_keepers: Vec<(AttemptId, Tally)>,
}

impl Meter {
    pub(crate) fn new(interval: Duration, probe_subcommand: &'static str, gpus: &Gpus) -> Self {
        Self {
            interval,
            probe_subcommand,
            accounts: BTreeMap::new(),
            gpus: gpus.uuids(),
            last_began: Instant::now(),
            instruments: None,
            looking: JoinSet::new(),
            has_reported: false,
        }
    }

    pub(crate) fn follow_gpus(&mut self, gpus: &Gpus) {
        self.gpus = gpus.uuids();
    }

    /// `kept` is what earlier agents have measured. An attempt with no site is not measured.
    pub(crate) fn follow(&mut self, attempt: AttemptId, site: Option<Site>, kept: Tally) {
        match site {
            Some(site) => {
                _ = self.accounts.entry(attempt).or_insert_with(|| Account::open(site, kept))
            }
            None => _ = self.accounts.remove(&attempt),
        }
    }

    /// Its keeper may have seen it end before the last tally came.
    pub(crate) fn close(&mut self, ended: &mut Ended) {
        if let Some(account) = self.accounts.remove(&ended.attempt) {
            account.tally().complete(ended);
        }
    }

    /// Waits for the next look. It is safe to cancel.
    pub(crate) async fn next(&mut self) -> Findings {
        loop {
            if self.looking.is_empty() {
                if self.accounts.is_empty() && self.gpus.is_empty() && !self.has_reported {
                    std::future::pending::<()>().await;
                }
                sleep_until(self.last_began + self.interval()).await;
                self.begin_look();
            }
            if let Some(Ok(Some((instruments, look)))) = self.looking.join_next().await {
                self.instruments = Some(instruments);
                return self.enter(look);
            }
            self.accounts.values_mut().for_each(Account::miss);
        }
    }

    fn interval(&self) -> Duration {
        let holds_gpus = || self.accounts.values().any(|it| !it.site().devices.gpus.is_empty());
        if self.interval > LONGEST_INTERVAL_WITH_GPUS && holds_gpus() {
            LONGEST_INTERVAL_WITH_GPUS
        } else {
            self.interval
        }
    }

    fn begin_look(&mut self) {
        let sites = self.accounts.iter().map(|(attempt, it)| (*attempt, it.site().clone()));
        let subjects = Subjects { sites: sites.collect(), gpus: self.gpus.clone() };
        let afresh = || Instruments::new(Probe::new(self.probe_subcommand));
        let instruments = self.instruments.take().unwrap_or_else(afresh);
        self.looking.spawn(instruments.look(subjects, self.interval().max(LEAST_PATIENCE)));
        self.last_began = Instant::now();
    }

    fn enter(&mut self, Look { at, sightings, gpus }: Look) -> Findings {
        let (mut attempts, mut for_keepers) = (Vec::new(), Vec::new());
        for (attempt, account) in &mut self.accounts {
            let Some(sighting) = sightings.get(attempt) else {
                account.miss();
                continue;
            };
            attempts.push(account.enter(*attempt, sighting, at));
            if let Some(tally) = account.take_for_keeper(sighting.cpu_time) {
                for_keepers.push((*attempt, tally));
            }
        }
        let has_found = !attempts.is_empty() || !gpus.is_empty();
        let is_news = std::mem::replace(&mut self.has_reported, has_found) || has_found;
        let interval = Span::from_duration(self.interval());
        Findings { measures: is_news.then_some(Measures { interval, attempts, gpus }), for_keepers }
    }
}
