//! Recent use and spending, summed up span by span, and what the engine makes of them.

use std::collections::BTreeMap;

use allot_model::{Budget, BudgetStatus, Name, Time};
use proptest::prop_assert;
use proptest::test_runner::TestCaseResult;

use crate::amounts::{Amounts, Share};
use crate::hold;
use crate::ledger::{Job, Ledger};
use crate::rules::{lineage, sum};
use crate::story::stories;
use crate::world::{Property, World};

const DAY: u64 = 86_400_000;
const HOUR: f64 = 3_600_000.0;
/// Stories begin shortly before midnight, so that budgets are renewed within them.
pub(crate) const BEGINNING: Time = Time::from_milliseconds(DAY - 90_000);

/// A queue, and a user there or else all of it.
pub(crate) type Whose = (String, Option<String>);

#[derive(Default)]
pub(crate) struct Past {
    /// With the partition.
    recent: BTreeMap<(Whose, Name), f64>,
    /// Today's, in amounts times milliseconds.
    spent: BTreeMap<Whose, Amounts>,
}

impl Share {
    pub(crate) fn ratio(self) -> f64 {
        if self.0 == 0 { 0.0 } else { self.0 as f64 / self.1 as f64 }
    }
}

impl Ledger {
    /// Lets time pass while nothing starts or ends.
    pub(crate) fn advance(&mut self, until: Time) {
        let (now, until) = (self.now.milliseconds(), until.max(self.now).milliseconds());
        let today = until / DAY * DAY;
        let mut used = BTreeMap::<_, Vec<_>>::new();
        let mut past = std::mem::take(&mut self.past);
        if today > now {
            past.spent.clear();
        }
        for run in self.runs.values() {
            let job = self.job_of(run);
            for queue in lineage(&job.queue) {
                for user in [None, Some(job.user.clone())] {
                    let whose = (queue.to_owned(), user);
                    let spent = past.spent.entry(whose.clone()).or_default();
                    *spent = spent.zip(run.asked, |sum, held| {
                        sum.saturating_add(held.saturating_mul(until - now.max(today)))
                    });
                    if whose.1.is_none() || *queue == *job.queue && self.shares_among_users(queue) {
                        used.entry((whose, job.partition.clone())).or_default().push(run);
                    }
                }
            }
        }
        let half_life = self.config.scheduling.usage_half_life.milliseconds();
        let kept = 0.5f64.powf((until - now) as f64 / half_life as f64);
        past.recent.values_mut().for_each(|mean| *mean *= kept);
        for (key, runs) in used {
            let share = sum(&runs).share_of(self.measure(&key.1)).ratio().min(1.0);
            *past.recent.entry(key).or_default() += share * (1.0 - kept);
        }
        (self.now, self.past) = (Time::from_milliseconds(until), past);
    }

    pub(crate) fn recent_use(&self, whose: Whose, partition: &str) -> f64 {
        self.past.recent.get(&(whose, partition.into())).copied().unwrap_or(0.0)
    }

    /// In hours of CPUs and of GPUs.
    fn spent(&self, whose: &Whose) -> [f64; 2] {
        let Amounts([gpu, cpu, ..]) = self.past.spent.get(whose).copied().unwrap_or_default();
        [cpu, gpu].map(|amount| amount as f64 / 1000.0 / HOUR)
    }

    /// Whether every budget above the job has something left of all that `asked` needs.
    pub(crate) fn budgets_allow(&self, job: &Job, Amounts([gpu, cpu, ..]): Amounts) -> bool {
        let has_left = |whose: Whose, budget: Budget| {
            let each = [(cpu, budget.cpu_hours), (gpu, budget.gpu_hours)]
                .into_iter()
                .zip(self.spent(&whose));
            each.into_iter().all(|((asked, hours), spent)| {
                asked == 0
                    || hours.is_none_or(|hours| spent + 1e-12 < hours.thousandths() as f64 / 1000.0)
            })
        };
        lineage(&job.queue).filter_map(|path| Some((path, self.queue(path)?))).all(
            |(path, queue)| {
                let budgets = [(None, queue.budget), (Some(job.user.clone()), queue.user_budget)];
                budgets.into_iter().all(|(user, budget)| {
                    budget.is_none_or(|it| has_left((path.to_owned(), user), it))
                })
            },
        )
    }
}

#[test]
fn recent_use_and_spending_are_what_was_held() {
    let when_settled = |World { engine, ledger, .. }: &mut World| {
        for queue in engine.queues(ledger.now) {
            let whose = (queue.name.to_string(), None);
            check(ledger, whose, [(queue.partition, queue.recent_use)].into(), queue.budget)?;
        }
        for user in engine.users(ledger.now) {
            let whose = (user.queue.to_string(), Some(user.user.to_string()));
            check(ledger, whose, user.recent_use, user.budget)?;
        }
        Ok(())
    };
    hold(stories(), Property { when_settled, ..Property::NONE });
}

fn check(
    ledger: &Ledger,
    whose: Whose,
    recent: BTreeMap<Name, f64>,
    budget: Option<BudgetStatus>,
) -> TestCaseResult {
    for (partition, told) in recent {
        let counted = ledger.recent_use(whose.clone(), &partition);
        prop_assert!((told - counted).abs() < 1e-9, "{whose:?} has had {counted}, not {told}");
    }
    let told = budget.map(|budget| [budget.cpu_hours, budget.gpu_hours]).unwrap_or_default();
    for (told, counted) in told.into_iter().zip(ledger.spent(&whose)) {
        let is_true = told.is_none_or(|told| (told.spent - counted).abs() < 1e-9);
        prop_assert!(is_true, "{whose:?} has spent {counted}, not {told:?}");
    }
    Ok(())
}

#[test]
fn a_spent_budget_reserves_nothing() {
    let when_settled = |World { ledger, .. }: &mut World| {
        for job in ledger.reservations.iter().map(|(job, _)| &ledger.jobs[job]) {
            let mut asks = job.waiting().into_iter().map(|task| job.asked(task));
            prop_assert!(
                asks.any(|asked| ledger.budgets_allow(job, asked)),
                "job {} holds room",
                job.id
            );
        }
        Ok(())
    };
    hold(stories(), Property { when_settled, ..Property::NONE });
}
