//! The engine's state follows from its inputs and decisions, and from nothing else.

use allot_engine::{
    Engine, Fate, Finished, Input, Progress, Steps, Submission, TaskProgress, TaskState,
};
use allot_model::{AttemptId, JobId, JobState, NodeStatus};
use proptest::prop_assert_eq;
use proptest::test_runner::{TestCaseError, TestCaseResult};

use crate::ledger::{Job, Ledger, Task};
use crate::story::stories;
use crate::world::{Property, World, new_engine};
use crate::{check, hold};

#[test]
fn the_same_inputs_give_the_same_decisions() {
    decides_the_same(Property::NONE);
}

#[test]
fn questions_change_nothing() {
    decides_the_same(Property { after_batch: ask_about_a_job, ..Property::NONE });
}

#[test]
fn a_restored_engine_holds_the_same_state() {
    let when_settled = |World { engine, ledger, .. }: &mut World| {
        let mut restored = restore(ledger, engine)?;
        prop_assert_eq!(restored.schedule(ledger.now, Steps(0)).decisions, []);
        prop_assert_eq!(stored_of_nodes(&restored), stored_of_nodes(engine));
        prop_assert_eq!(restored.queues(ledger.now), engine.queues(ledger.now));
        for job in ledger.jobs.values().filter(|job| job.end.is_none()) {
            prop_assert_eq!(restored.task_counts(job.id), engine.task_counts(job.id));
        }
        Ok(())
    };
    hold(stories(), Property { when_settled, ..Property::NONE });
}

fn decides_the_same(meddler: Property) {
    check(stories(), |story, aloud| {
        let first = World::play(story, Property::NONE, aloud)?;
        prop_assert_eq!(first.history, World::play(story, meddler, aloud)?.history);
        Ok(())
    });
}

/// Asks why one of the jobs waits, and what another like it would meet.
fn ask_about_a_job(World { engine, ledger, history, .. }: &mut World) -> TestCaseResult {
    let Some(job) = ledger.jobs.values().cycle().nth(history.len()) else { return Ok(()) };
    let before = (engine.nodes(), engine.queues(ledger.now), engine.next_deadline());
    let like_it = Submission::new(JobId(u64::MAX), &job.user, &job.spec);
    let like_it = Submission { classes: &job.classes, ..like_it };
    prop_assert_eq!(engine.dry_run(ledger.now, like_it).map(drop), engine.check(like_it).map(drop));
    engine.why(ledger.now, job.id);
    engine.short_reasons(ledger.now, &[job.id]);
    engine.warning(job.id);
    prop_assert_eq!(before, (engine.nodes(), engine.queues(ledger.now), engine.next_deadline()));
    Ok(())
}

/// Reservations are not stored, nor the order of claims.
fn stored_of_nodes(engine: &Engine) -> Vec<NodeStatus> {
    let mut nodes = engine.nodes();
    for node in &mut nodes {
        node.reserved_for = None;
        node.claimed_for.sort();
    }
    nodes
}

/// A new engine, told what a server would have stored.
pub(crate) fn restore(ledger: &Ledger, old: &Engine) -> Result<Engine, TestCaseError> {
    let (mut inputs, past) = (vec![Input::Configure(&ledger.config)], old.past(ledger.now));
    inputs.extend(past.iter().map(Input::Recall));
    inputs.extend(ledger.windows.values().map(Input::AddWindow));
    for (name, node) in &ledger.nodes {
        inputs.push(Input::NodeUp { spec: &node.spec, ready_slots: node.ready_slots });
        inputs.push(Input::NodeDrain { node: name, draining: node.draining });
        if !node.up {
            inputs.push(Input::NodeDown { node: name });
        }
    }
    for job in ledger.jobs.values().filter(|job| job.is_present()) {
        let Job { id, ref user, ref spec, ref after, ref classes, .. } = *job;
        inputs.push(Input::Restore(
            Submission { after, classes, ..Submission::new(id, user, spec) },
            progress(ledger, job),
        ));
    }
    let mut engine = new_engine(ledger.setup);
    inputs.into_iter().try_for_each(|input| engine.handle(ledger.now, input))?;
    Ok(engine)
}

/// Finished tasks are given as ranges, as a server gives them.
fn progress(ledger: &Ledger, job: &Job) -> Progress {
    let (mut tasks, mut finished) = (Vec::new(), Finished::default());
    for (&task, &Task { attempt, failures, fate }) in &job.tasks {
        if let Some(Fate::Succeeded | Fate::Failed) = fate {
            finished.succeeded += u32::from(fate == Some(Fate::Succeeded));
            finished.failed += u32::from(fate == Some(Fate::Failed));
            match finished.tasks.last_mut() {
                Some(last) if last.end == task => last.end += 1,
                _ => finished.tasks.push(task..task + 1),
            }
        } else {
            let running = || ledger.runs[&AttemptId { job: job.id, task, attempt }].state.clone();
            let state = fate.map_or_else(|| TaskState::Running(running()), TaskState::Ended);
            tasks.push(TaskProgress { task, attempt, failures, state, followers: 0..0 });
        }
    }
    let claims = ledger.claims.iter().filter(|((claimant, _), _)| *claimant == job.id);
    Progress {
        waits_since: job.submitted,
        queue: job.queue.clone(),
        partition: job.partition.clone(),
        scaled_to: job.scaled_to,
        cancelled: job.end == Some(JobState::Cancelled),
        ousted: false,
        lost_trial: Default::default(),
        handicap: None,
        set_aside: job.set_aside.clone(),
        tasks,
        finished,
        claims: claims.map(|(_, claim)| claim.clone()).collect(),
        charged_until: Default::default(),
    }
}
