//! Work is evicted only by right, only as needed, and not for ever.

use std::collections::BTreeMap;

use allot_engine::{Claim, Decision, Running, StopCause};
use allot_model::{AttemptId, DEFAULT, EvictionReason, PreemptFor, QueueConfig, Span};
use proptest::prop_assert;
use proptest::test_runner::{TestCaseError, TestCaseResult};

use crate::amounts::Amounts;
use crate::hold;
use crate::ledger::{Job, Ledger, Node, Run};
use crate::rules::{Room, branch, is_under, lineage, sum};
use crate::story::stories;
use crate::world::{Property, World, claimant};

/// The brute-force search tries every set of up to this many victims.
const MAX_CANDIDATES: usize = 8;

/// What stops together: one task, or a whole gang.
type Victim<'a> = Vec<&'a Run>;

#[test]
fn every_victim_is_evicted_by_right() {
    hold(stories(), Property { before_move: check_rights, ..Property::NONE });
}

#[test]
fn no_victim_could_be_spared() {
    hold(stories(), Property { before_move: check_need, ..Property::NONE });
}

#[test]
fn no_third_party_takes_claimed_room() {
    hold(stories(), Property { before_move: check_trespass, ..Property::NONE });
}

#[test]
fn a_plan_is_found_if_there_is_one() {
    let at_the_end = |world: &mut World| world.wait(Span::from_seconds(30));
    hold(stories(), Property { when_settled: search_for_a_plan, at_the_end, ..Property::NONE });
}

#[test]
fn evictions_stop() {
    let at_the_end = |world: &mut World| {
        // A time limit ends a task, and every end may give cause for more evictions.
        let quiet_spell = Span::from_seconds(100);
        for _ in 0..30 {
            let before = world.ledger.evictions;
            world.wait(quiet_spell)?;
            if world.ledger.evictions == before {
                return Ok(());
            }
        }
        Err(TestCaseError::fail("evictions go on"))
    };
    hold(stories(), Property { at_the_end, ..Property::NONE });
}

fn victims<'a>(ledger: &Ledger, runs: &[&'a Run]) -> Vec<Victim<'a>> {
    let together = |a: &&Run, b: &&Run| a.id.job == b.id.job && ledger.job_of(a).spec.gang;
    let mut runs = runs.to_vec();
    runs.sort_by_key(|run| run.id);
    runs.chunk_by(together).map(<[_]>::to_vec).collect()
}

fn without<'a>(runs: &[&'a Run], gone: &[&Run]) -> Vec<&'a Run> {
    runs.iter().copied().filter(|run| gone.iter().all(|other| other.id != run.id)).collect()
}

/// The job that these decisions evict for, and the runs that they stop.
fn plan<'a>(ledger: &'a Ledger, decisions: &[Decision]) -> Option<(&'a Job, Vec<&'a Run>)> {
    let run = |decision: &Decision| match decision {
        Decision::Stop { attempt, .. } => ledger.runs.get(attempt),
        _ => None,
    };
    Some((&ledger.jobs[&claimant(&decisions[0])?], decisions.iter().filter_map(run).collect()))
}

/// The right of `job`, which wants `asked`, to evict `victim` in a plan that leaves `after`.
struct Case<'a> {
    ledger: &'a Ledger,
    job: &'a Job,
    asked: Amounts,
    victim: &'a [&'a Run],
    after: &'a [&'a Run],
}

impl Case<'_> {
    fn is_allowed(&self, reason: EvictionReason) -> bool {
        let Self { ledger, job, victim, .. } = *self;
        let other = ledger.job_of(victim[0]);
        let flagged = |queue, flag: fn(&QueueConfig) -> bool| ledger.queue(queue).is_some_and(flag);
        let is_fenced_off = branch(&job.queue, &other.queue)
            .into_iter()
            .any(|queue| flagged(queue, |it| it.preemption_fence));
        let is_exempt =
            lineage(&other.queue).any(|queue| flagged(queue, |it| it.preemption_exempt));
        let asks_for = |wanted| {
            let lists = lineage(&job.queue).filter_map(|queue| {
                Some((queue.len(), ledger.queue(queue)?.preempt_for.as_deref()?))
            });
            let listed = lists.max_by_key(|(depth, _)| *depth).map(|(_, listed)| listed);
            listed.unwrap_or(&[PreemptFor::Guarantee]).contains(&wanted)
                && other.partition == job.partition
                && !(is_fenced_off || is_exempt)
        };
        let is_lent = |run: &&Run| ledger.nodes[&run.state.node].spec.partition == job.partition;
        let least = ledger.inherited(&other.queue, |it| it.min_run_time).unwrap_or_default();
        let is_young = victim.iter().any(|run| ledger.now < run.state.started + least);
        let on_trial = victim.iter().all(|run| run.state.on_trial);
        (other.spec.preemptible && victim.iter().all(|run| run.state.started < ledger.now))
            && match reason {
                EvictionReason::Backfill => on_trial,
                _ if on_trial => false,
                EvictionReason::Reclaim => {
                    other.partition != job.partition && victim.iter().any(is_lent)
                }
                _ if is_young => false,
                EvictionReason::Priority => {
                    let is_lower = other.spec.priority < job.spec.priority;
                    asks_for(PreemptFor::Priority) && ledger.are_peers(other, job) && is_lower
                }
                EvictionReason::FairShare if other.queue == job.queue => {
                    asks_for(PreemptFor::FairShare)
                        && !ledger.are_peers(other, job)
                        && self.is_fair(other)
                }
                _ if other.queue == job.queue || self.is_victim_guaranteed(other) => false,
                EvictionReason::Guarantee => asks_for(PreemptFor::Guarantee) && self.is_owed(other),
                EvictionReason::FairShare => asks_for(PreemptFor::FairShare) && self.is_fair(other),
                EvictionReason::Window => false,
            }
    }

    fn is_covered(&self, queue: &str, asked: Amounts) -> bool {
        let Self { ledger, job, after, .. } = *self;
        let used = ledger.used(queue, &job.partition, after);
        ledger.guaranteed(queue, &job.partition).cover(used, asked)
    }

    /// Work is guaranteed if a guarantee would cover it now, or if it started on a claim under one.
    fn is_victim_guaranteed(&self, other: &Job) -> bool {
        let queues = branch(&other.queue, &self.job.queue);
        let mut shields = self.victim.iter().filter_map(|run| run.state.shield.as_deref());
        queues.into_iter().any(|queue| self.is_covered(queue, sum(self.victim)))
            || shields.any(|shield| !is_under(&self.job.queue, shield))
    }

    fn is_owed(&self, other: &Job) -> bool {
        self.is_covered(branch(&self.job.queue, &other.queue)[0], self.asked)
    }

    fn is_fair(&self, other: &Job) -> bool {
        let Self { ledger, job, asked, after, .. } = *self;
        let share = |of: &Job, beside: &Job, runs: &[&Run], more| match branch(
            &of.queue,
            &beside.queue,
        )[..]
        {
            [queue, ..] => ledger.weighted_share(
                queue,
                &job.partition,
                ledger.used(queue, &job.partition, runs) + more,
            ),
            [] => (sum(&ledger.of_user(of, runs)) + more).share_of(ledger.measure(&job.partition)),
        };
        let own = share(job, other, after, asked);
        let theirs = |runs| share(other, job, runs, Amounts::default());
        own <= theirs(after) && own < theirs(&ledger.staying())
    }
}

fn tasks_of<'a>(job: &'a Job, claim: &'a Claim) -> impl Iterator<Item = Amounts> + 'a {
    let of_group = |(group, tasks): (usize, &u32)| vec![job.asked_by_group(group); *tasks as usize];
    claim.tasks.iter().enumerate().flat_map(of_group)
}

/// The tasks that claims keep room for, as if they ran.
fn claimed(ledger: &Ledger) -> Vec<Run> {
    let mut runs = Vec::new();
    for ((job, node), claim) in &ledger.claims {
        for asked in tasks_of(&ledger.jobs[job], claim) {
            let id = AttemptId { job: *job, task: runs.len() as u32, attempt: 0 };
            let (node, gpus, started) = (node.clone(), Default::default(), ledger.now);
            let state = Running {
                node,
                gpus,
                started,
                on_trial: false,
                shield: None,
                won_for: None,
                stopping: None,
                time_limit: None,
            };
            runs.push(Run {
                is_whole_node: ledger.jobs[job].spec.whole_node,
                id,
                asked,
                state,
                deadline: None,
            });
        }
    }
    runs
}

fn check_rights(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let Some((job, stopped)) = plan(ledger, decisions) else { return Ok(()) };
    let has_waited = ledger.now >= job.submitted + ledger.config.scheduling.preemption_delay;
    prop_assert!(has_waited || stopped.iter().all(|run| run.state.on_trial), "it claims too soon");
    prop_assert!(stopped.iter().all(|run| run.deadline.is_none()), "it is stopping already");
    let (claimed, staying) = (claimed(ledger), without(&ledger.staying(), &stopped));
    let own = claimed.iter().filter(|run| run.id.job == job.id).map(|run| run.asked);
    prop_assert!(own.clone().count() > 0, "job {} has claimed nothing", job.id);
    // Decisions do not say for which of its groups a victim goes.
    let asks: Vec<_> = if job.spec.gang { vec![own.sum()] } else { own.collect() };
    prop_assert!(asks.iter().any(|asked| ledger.budgets_allow(job, *asked)), "its budget is spent");

    for victim in victims(ledger, &stopped) {
        let id = victim[0].id;
        let is_whole = staying.iter().all(|run| run.id.job != id.job);
        prop_assert!(is_whole || !ledger.job_of(victim[0]).spec.gang, "a gang stops in part");
        // What others have claimed is as good as theirs, but need not be counted.
        let others = claimed.iter().filter(|run| run.id.job != job.id);
        let with_claims: Vec<_> = staying.iter().copied().chain(others).collect();
        let is_allowed = |reason| {
            let is_allowed = |after, asked| {
                Case { ledger, job, asked, victim: &victim, after }.is_allowed(reason)
            };
            asks.iter()
                .any(|asked| is_allowed(&staying, *asked) || is_allowed(&with_claims, *asked))
        };
        prop_assert!(
            decisions.iter().all(|decision| match *decision {
                Decision::Stop { attempt, cause: StopCause::Evicted { reason, .. }, .. } =>
                    attempt != id || is_allowed(reason),
                _ => true,
            }),
            "{id:?} may not be evicted for that reason"
        );
    }
    Ok(())
}

/// Whether the job's claims could all be served, after those of others, beside `runs`.
fn claims_fit(ledger: &Ledger, job: &Job, runs: &[&Run]) -> bool {
    let claimed = claimed(ledger);
    let (own, others): (Vec<_>, Vec<_>) = claimed.iter().partition(|run| run.id.job == job.id);
    let has_room = |task: &&Run| {
        let node = &ledger.nodes[&task.state.node];
        let mut room = Room::beside(node, runs);
        let mut here = others.iter().chain(&own).filter(|run| run.state.node == node.spec.name);
        let needs_port =
            |run: &&&Run| run.state.node == node.spec.name && ledger.needs_port(ledger.job_of(run));
        let ports = runs.iter().chain(&others).chain(&own).filter(needs_port).count();
        here.all(|run| room.seat(run)) && (ports <= 1 || !ledger.needs_port(job))
    };
    own.iter().all(has_room) && ledger.limits_allow(job, sum(&own), &[runs, &others].concat())
}

fn check_need(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let Some((job, stopped)) = plan(ledger, decisions) else { return Ok(()) };
    let after = without(&ledger.staying(), &stopped);
    prop_assert!(claims_fit(ledger, job, &after), "job {} will not start even so", job.id);
    for victim in victims(ledger, &stopped) {
        let spared = [after.as_slice(), &victim].concat();
        prop_assert!(!claims_fit(ledger, job, &spared), "{:?} could be spared", victim[0].id);
    }
    Ok(())
}

fn check_trespass(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let newcomer = &ledger.jobs[&decisions[0].job()];
    let last_victim = ledger.runs.values().filter_map(|run| run.deadline).max();
    let is_gone_by_then = |limit| Some(ledger.now + limit) <= last_victim;
    let has_claim = ledger.claims.keys().any(|(job, _)| *job == newcomer.id);
    let started = ledger.runs_of(&decisions[0]);
    if started.is_empty() || has_claim || newcomer.spec.time_limit.is_some_and(is_gone_by_then) {
        return Ok(());
    }
    let before = ledger.staying();
    let after: Vec<_> = before.iter().copied().chain(&started).collect();
    for job in ledger.claims.keys().map(|(job, _)| &ledger.jobs[job]) {
        let is_spoilt = claims_fit(ledger, job, &before) && !claims_fit(ledger, job, &after);
        prop_assert!(!is_spoilt, "job {} has claimed that room", job.id);
    }
    Ok(())
}

/// Looks only while no eviction is under way, when no room is in doubt. In an instant that saw a
/// start, the engine may put its plan off for a millisecond.
fn search_for_a_plan(World { ledger, .. }: &mut World) -> TestCaseResult {
    let (scheduling, runs) = (&ledger.config.scheduling, ledger.all_runs());
    let is_steady = |run: &&Run| run.deadline.is_none() && run.state.started < ledger.now;
    // A trial counts for its own queue's claims, and gives nobody a right against that queue.
    if !ledger.claims.is_empty() || !runs.iter().all(|run| is_steady(run) && !run.state.on_trial) {
        return Ok(());
    }
    let delay = scheduling.preemption_delay.max(scheduling.locality_wait);
    for job in ledger.waiting_jobs().filter(|job| ledger.now >= job.touched + delay) {
        let tasks = ledger.next_tasks(job);
        if tasks.is_empty() || tasks.len() > 1 && !job.spec.groups.is_empty() {
            continue;
        }
        let found = brute_force(ledger, job, &tasks, &runs);
        prop_assert!(found.is_none(), "job {} could evict {found:?}", job.id);
    }
    Ok(())
}

fn brute_force(ledger: &Ledger, job: &Job, tasks: &[Amounts], runs: &[&Run]) -> Option<String> {
    use EvictionReason::{FairShare, Guarantee, Priority, Reclaim};
    let asked = tasks.iter().copied().sum();
    let grace = ledger.config.scheduling.grace_period;
    let is_open = |node: &&Node| {
        node.spec.partition == job.partition && !ledger.is_kept_off(job, node, grace)
    };
    let can_start = |after: &[&Run]| {
        let mut seats = BTreeMap::<_, usize>::new();
        for node in ledger.nodes.values().filter(is_open) {
            let domain = job.spec.same.as_ref().map(|label| node.spec.labels.get(label));
            *seats.entry(domain).or_default() += ledger.fit(job, tasks[0], node, after);
        }
        seats.values().any(|seats| *seats >= tasks.len()) && ledger.limits_allow(job, asked, after)
    };
    // A gang's victims are chosen task by task, which is sure to find a plan only where no victim
    // rules out another.
    let reasons = if tasks.len() > 1 {
        &[Reclaim, Priority][..]
    } else {
        &[Reclaim, Guarantee, FairShare, Priority]
    };
    // Eviction makes room. It is no way past `max_running_jobs`.
    if can_start(runs)
        || !ledger.budgets_allow(job, asked)
        || !ledger.limits_allow(job, Amounts::default(), runs)
    {
        return None;
    }
    let is_allowed = |victim: &Victim<'_>, after: &[&Run], reason| {
        // A job that was ousted leaves alone what its own branch may have won.
        let top = |job: &Job| job.queue.split('.').next().map(str::to_owned);
        let other = ledger.job_of(victim[0]);
        let may_loop = ledger.ousted.contains(&job.id)
            && ledger.claimants.contains(&other.id)
            && top(job) == top(other);
        // Work whose node was moved to another partition under it has borrowed nothing.
        !(may_loop && matches!(reason, FairShare | Priority))
            && (reason != Reclaim || &*ledger.job_of(victim[0]).partition == DEFAULT)
            && Case { ledger, job, asked, victim, after }.is_allowed(reason)
    };
    reasons.iter().find_map(|&reason| {
        let mut candidates = victims(ledger, runs);
        candidates.retain(|victim| is_allowed(victim, &without(runs, victim), reason));
        candidates.truncate(MAX_CANDIDATES);
        (1..1usize << candidates.len()).find_map(|set| {
            let chosen = candidates.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
            let chosen: Vec<_> = chosen.map(|(_, victim)| victim.clone()).collect();
            let after = without(runs, &chosen.concat());
            let works = can_start(&after) && chosen.iter().all(|it| is_allowed(it, &after, reason));
            let ids = || Vec::from_iter(chosen.iter().map(|victim| victim[0].id));
            works.then(|| format!("{:?} for {reason:?}", ids()))
        })
    })
}
