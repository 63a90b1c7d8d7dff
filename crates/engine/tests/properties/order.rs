//! The indexed engine picks the job and the node that a scan of all of them would.

use std::cmp::{Ordering, Reverse};

use allot_engine::{Decision, TaskStart};
use allot_model::{Fairness, Order, Placement, Span};
use proptest::prop_assert;
use proptest::test_runner::TestCaseResult;

use crate::amounts::{Amounts, Share};
use crate::hold;
use crate::ledger::{Job, Ledger, Node};
use crate::past::Whose;
use crate::rules::{Room, branch, is_under, sum};
use crate::story::stories_without_holds;
use crate::world::Property;

#[test]
fn the_job_that_starts_is_the_first_that_can() {
    hold(stories_without_holds(), Property { before_move: check_job, ..Property::NONE });
}

#[test]
fn the_node_is_as_good_as_the_best() {
    hold(stories_without_holds(), Property { before_move: check_node, ..Property::NONE });
}

fn check_job(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let [TaskStart { attempt, node, .. }, ..] = decisions[0].started() else { return Ok(()) };
    let (job, partition) = (&ledger.jobs[&attempt.job], &ledger.nodes[node].spec.partition);
    let can_start = |other: &&Job| ledger.can_start(other, |it| it.spec.partition == *partition);
    for other in ledger.waiting_jobs().filter(|other| other.id != job.id).filter(can_start) {
        // Only idle room is lent, so a partition's own work comes before any borrower.
        let goes_first = match other.partition == job.partition {
            true => goes_before(ledger, other, job),
            false => other.partition == *partition,
        };
        prop_assert!(!goes_first, "job {} could start, and goes first", other.id);
    }
    Ok(())
}

fn goes_before(ledger: &Ledger, one: &Job, other: &Job) -> bool {
    if ledger.are_peers(one, other) {
        return rank_in_leaf(ledger, one) < rank_in_leaf(ledger, other);
    }
    let sides = [(one, other), (other, one)].map(|(job, beside)| {
        match branch(&job.queue, &beside.queue)[..] {
            [queue, ..] => (queue.to_owned(), None),
            [] => (job.queue.to_string(), Some(job.user.clone())),
        }
    });
    let [(first, first_recent), (second, second_recent)] = [(one, &sides[0]), (other, &sides[1])]
        .map(|(job, whose)| rank_among_siblings(ledger, job, whose));
    // The engine follows time in steps of a thousandth of a half-life.
    let is_clearly_less = |less: f64, more: f64, present: Share| {
        less + (more + present.ratio()) / 500.0 + 1e-9 < more
    };
    if ledger.config.scheduling.fairness == Fairness::Past && first.0 && second.0 {
        let sums = [(first, first_recent), (second, second_recent)]
            .map(|(it, recent)| it.1.ratio() + recent);
        return is_clearly_less(sums[0], sums[1], first.1);
    } else if first.partial_cmp(&second) != Some(Ordering::Equal) {
        return first < second;
    } else if first_recent > 0.0 || second_recent > 0.0 {
        return is_clearly_less(first_recent, second_recent, first.1);
    }
    // Whichever job's wait stands for a queue's, the first queue has waited longer.
    let [first, second] = sides.each_ref().map(|(queue, user)| {
        let jobs = ledger.waiting_jobs().filter(|job| job.partition == one.partition);
        jobs.filter(move |job| {
            is_under(&job.queue, queue) && user.as_ref().is_none_or(|user| *user == job.user)
        })
    });
    first.map(|job| job.touched).max() < second.map(|job| job.submitted).min()
}

fn rank_in_leaf(ledger: &Ledger, job: &Job) -> impl PartialOrd {
    let is_fair = ledger.queue(&job.queue).is_some_and(|queue| queue.order == Order::Fair);
    let runs = ledger.runs.values().filter(|run| is_fair && run.id.job == job.id);
    let share = runs.map(|run| run.asked).sum::<Amounts>().share_of(ledger.measure(&job.partition));
    (Reverse(job.spec.priority), share, job.id)
}

/// Whether the job's queue or user has reached its guarantee, and then how full it is. With that
/// comes its recent use, over its weight or its guaranteed share.
fn rank_among_siblings(ledger: &Ledger, job: &Job, whose: &Whose) -> ((bool, Share), f64) {
    let (queue, partition) = (&*whose.0, &*job.partition);
    let (recent, measure) =
        (ledger.recent_use(whose.clone(), partition), ledger.measure(partition));
    if whose.1.is_some() {
        return ((true, sum(&ledger.of_user(job, &ledger.all_runs())).share_of(measure)), recent);
    }
    let used = ledger.used(queue, partition, &ledger.all_runs());
    let guaranteed = Amounts(ledger.guaranteed(queue, partition).0.map(Option::unwrap_or_default));
    let filled = used.share_of(guaranteed);
    if guaranteed != Amounts::default() && filled < Share(1, 1) {
        ((false, filled), recent / guaranteed.share_of(measure).ratio().max(f64::EPSILON))
    } else {
        let weight = ledger.quotas(queue, partition).weight.unwrap_or_default().thousandths();
        ((true, ledger.weighted_share(queue, partition, used)), recent / f64::from(weight))
    }
}

fn check_node(ledger: &Ledger, decisions: &[Decision]) -> TestCaseResult {
    let [TaskStart { attempt, node, .. }, ..] = decisions[0].started() else { return Ok(()) };
    let (job, chosen, runs) = (&ledger.jobs[&attempt.job], &ledger.nodes[node], ledger.all_runs());
    let partition = &chosen.spec.partition;
    let fits_at_home = || ledger.can_start(job, |node| node.spec.partition == job.partition);
    prop_assert!(*partition == job.partition || !fits_at_home(), "it borrows without need");
    if job.spec.gang && (job.spec.same.is_some() || !job.spec.groups.is_empty()) {
        // Where its first task goes depends on where the others can.
        return Ok(());
    }
    let free = |node: &Node| Room::beside(node, &runs).free;
    let load = |node: &Node| {
        let (capacity, [gpu, cpu, memory, _]) = (Amounts::of(&node.spec.resources), free(node).0);
        let used = capacity.zip(free(node), u64::saturating_sub);
        (used.share_of(capacity), gpu, Reverse((cpu, memory)))
    };
    let fits = |node: &&Node| {
        ledger.fit(job, job.asked(attempt.task), node, &runs) > 0
            && !ledger.is_kept_off(job, node, Span::ZERO)
    };
    for other in ledger.nodes.values().filter(|it| it.spec.partition == *partition).filter(fits) {
        let is_better = match ledger.partition(partition).placement {
            Placement::Pack => free(other) < free(chosen),
            Placement::Spread => load(other) < load(chosen),
            // Where no GPU is free there is none to strand, so only a fuller node is as good.
            Placement::LeastFragmentation => free(other).gpu() == 0 && free(other) < free(chosen),
        };
        prop_assert!(!is_better, "{} is better, with {:?} free", other.spec.name, free(other));
    }
    Ok(())
}
