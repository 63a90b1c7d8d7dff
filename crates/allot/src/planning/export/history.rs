//! Turns jobs that ran into a scenario's jobs, users and events.

use std::collections::{BTreeMap, HashMap};

use allot_model::api::{Job, JobSummary};
use allot_model::{
    Awaited, Dependency, JobId, JobReference, JobSpec, JobState, Name, Span, Time, When,
};
use serde_json::json;

use super::line;
use super::room::Room;
use super::runtimes::{Runtimes, stops_after};

/// Leaves room for an id within the longest name.
const MAX_STEM_BYTES: usize = 200;

const INSTANT: Span = Span::from_milliseconds(1);

pub(super) struct History<'a> {
    now: Time,
    room: Room,
    /// Also those that are not exported, which others may have waited for.
    stored: HashMap<JobId, &'a JobSummary>,
    /// A name in `after` means a job of the same request, which has the same user and time.
    siblings: HashMap<(&'a str, Time, &'a str), Vec<JobId>>,
    /// Each user's groups at their latest job, and whether they submitted any job as an admin.
    users: BTreeMap<Name, (Vec<Name>, bool)>,
    jobs: BTreeMap<JobId, Entry>,
}

/// A job, whose arrival and dependencies can be written only once all the others are known.
struct Entry {
    name: String,
    submitted: Time,
    not_before: Time,
    /// When it ended, or else the time of the export. It is later than `submitted`.
    end: Time,
    after: Vec<Dependency>,
    /// Nothing tells how long its unfinished tasks would have run, so the replay cancels it at
    /// `end`.
    is_cancelled: bool,
    /// Its other keys, as a JSON object.
    keys: String,
}

impl<'a> History<'a> {
    pub(super) fn new(stored: &'a [JobSummary], now: Time, room: Room) -> Self {
        let mut siblings = HashMap::<_, Vec<_>>::new();
        for job in stored {
            siblings.entry((&*job.user, job.submitted, &*job.name)).or_default().push(job.id);
        }
        let stored = stored.iter().map(|job| (job.id, job)).collect();
        Self { now, room, stored, siblings, users: BTreeMap::new(), jobs: BTreeMap::new() }
    }

    /// Adds a job that came before all those so far, and says whether the file had room for it.
    pub(super) fn add_older(&mut self, job: Job) -> bool {
        let entry = self.entry(&job);
        let JobSummary { id, user, .. } = job.summary;
        // Room is taken for its lines at their longest: with every dependency, and the latest time
        // there is.
        let (after, latest) =
            (entry.after.iter().map(|it| (it.awaited, self.name(it.job))), Time::NEVER);
        let mut lines = vec![entry.line(latest - Time::ZERO, after.collect())];
        lines.extend(entry.cancellation(Time::ZERO));
        if !self.users.contains_key(&user) {
            lines.push(user_line(&user, &job.groups, true));
        }
        if !self.room.take(lines.iter().map(String::as_str)) {
            return false;
        }
        self.users.entry(user).or_insert((job.groups, false)).1 |= job.by_admin;
        self.jobs.insert(id, entry);
        true
    }

    /// When the first job was submitted.
    pub(super) fn start(&self) -> Time {
        self.jobs.values().map(|job| job.submitted).min().unwrap_or(self.now)
    }

    /// The scenario's keys, each with a line for every item.
    pub(super) fn lists(&self, start: Time) -> [(&'static str, Vec<String>); 3] {
        let users =
            self.users.iter().map(|(name, (groups, admin))| user_line(name, groups, *admin));
        let jobs = self.jobs.values().map(|job| {
            let after = job
                .after
                .iter()
                .filter_map(|it| Some((it.awaited, self.jobs.get(&it.job)?.name.clone())));
            job.line(self.arrival(job) - start, after.collect())
        });
        let events = self.jobs.values().filter_map(|job| job.cancellation(start));
        [("users", users.collect()), ("jobs", jobs.collect()), ("events", events.collect())]
    }

    fn entry(&self, job: &Job) -> Entry {
        let (summary, name) = (&job.summary, self.name(job.summary.id));
        // The replay handles the events of an instant before its arrivals, so a job must not be
        // cancelled in the instant in which it arrives.
        let end = summary.ended.unwrap_or(self.now).max(summary.submitted + INSTANT);
        let mut runtimes = Runtimes::of(job, self.now, end + INSTANT - summary.submitted);

        let spec = for_scheduling(job.spec.clone(), summary.tasks);
        runtimes.spans.truncate(spec.task_count() as usize);
        let not_before = match job.spec.not_before {
            Some(When::At(time)) => time,
            _ => Time::ZERO,
        };
        let held = summary.started.is_none() && (summary.held || not_before >= end);
        let mut keys = json!(JobSpec { name: Some(name.clone()), held, ..spec });
        let defaults = json!(JobSpec::default());
        if let Some(keys) = keys.as_object_mut() {
            keys.retain(|key, value| defaults.get(key) != Some(value));
        }
        keys["user"] = json!(summary.user);
        keys["stops_after"] = json!(stops_after(job));
        keys["runtime"] = match &runtimes.spans[..] {
            [only] => json!(only),
            all => json!(all),
        };
        Entry {
            name,
            submitted: summary.submitted,
            not_before,
            end,
            after: job
                .spec
                .dependencies()
                .filter_map(|(awaited, other)| {
                    Some(Dependency { job: self.resolve(summary, other)?, awaited })
                })
                .collect(),
            is_cancelled: !runtimes.are_whole,
            keys: line(keys),
        }
    }

    /// A job's name in the scenario, where no two may share one.
    fn name(&self, id: JobId) -> String {
        let name = self.stored.get(&id).map_or("", |job| &job.name);
        format!("{}#{id}", &name[..name.floor_char_boundary(MAX_STEM_BYTES)])
    }

    fn resolve(&self, job: &JobSummary, JobReference(other): &JobReference) -> Option<JobId> {
        let siblings = self.siblings.get(&(&job.user, job.submitted, other)).into_iter().flatten();
        // Several requests can share a millisecond, but each has consecutive ids.
        let nearest = siblings.filter(|id| **id != job.id).min_by_key(|id| id.0.abs_diff(job.id.0));
        nearest.copied().or_else(|| other.parse().ok())
    }

    /// A job arrives at its `not_before`, or when jobs outside the export let it go, if they did.
    fn arrival(&self, job: &Entry) -> Time {
        let outside = job.after.iter().filter(|it| !self.jobs.contains_key(&it.job));
        let releases = outside.filter_map(|it| {
            let other = self.stored.get(&it.job)?;
            let is_met = it.awaited.is_met(other.state == JobState::Succeeded);
            Some(other.ended.filter(|_| is_met).unwrap_or(Time::NEVER))
        });
        let last_moment = Time::from_milliseconds(job.end.milliseconds() - INSTANT.milliseconds());
        releases.fold(job.submitted.max(job.not_before), Time::max).min(last_moment)
    }
}

impl Entry {
    fn line(&self, at: Span, after: Vec<(Awaited, String)>) -> String {
        // Both are objects with some key, so they join into one at their braces.
        let mut first = json!({"at": at});
        for awaited in Awaited::ALL {
            let names = after.iter().filter(|(own, _)| *own == awaited).map(|(_, name)| name);
            first[awaited.key()] = json!(Vec::from_iter(names));
        }
        let first = line(first);
        format!("{},{}", &first[..first.len() - 1], &self.keys[1..])
    }

    fn cancellation(&self, start: Time) -> Option<String> {
        self.is_cancelled.then(|| line(json!({"at": self.end - start, "cancel": self.name})))
    }
}

fn user_line(name: &str, groups: &[Name], is_admin: bool) -> String {
    line(json!({"name": name, "groups": groups, "admin": is_admin.then_some(true)}))
}

/// Without what a job runs, which may be private and has no part in scheduling.
fn for_scheduling(mut spec: JobSpec, tasks: u32) -> JobSpec {
    spec.groups.iter_mut().for_each(|group| group.command.clear());
    // The job may have been scaled since it was submitted.
    match &mut spec.groups[..] {
        [] => spec.tasks = tasks.max(1),
        [only] => only.tasks = tasks.max(1),
        _ => {}
    }
    JobSpec {
        command: Vec::new(),
        script: None,
        wrapper: Vec::new(),
        task_ids: false,
        comment: None,
        errors: None,
        indexes: None,
        not_before: None,
        after: Vec::new(),
        after_any: Vec::new(),
        after_failure: Vec::new(),
        warn_before: None,
        env: BTreeMap::new(),
        workdir: None,
        image: None,
        output: None,
        ..spec
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Jobs that were submitted in one millisecond and never started, each with its `after`.
    fn jobs(named: &[(&str, &[&str])]) -> Vec<Job> {
        let job = |((name, after), id): (&(&str, &[&str]), u64)| Job {
            summary: JobSummary::new(JobId(id), (*name).into(), "ann".into(), 0, Time::ZERO),
            spec: JobSpec {
                after: after.iter().map(|name| name.parse().unwrap()).collect(),
                ..JobSpec::default()
            },
            groups: Vec::new(),
            by_admin: false,
            indexes: None,
            may_manage: false,
            attempts: Vec::new(),
            next_attempts: None,
        };
        named.iter().zip(1..).map(job).collect()
    }

    /// The lines of `jobs`, after a minute, when the first `missing` of them are not exported.
    fn exported(jobs: Vec<Job>, missing: usize, room: Room) -> Vec<String> {
        let stored = Vec::from_iter(jobs.iter().map(|job| job.summary.clone()));
        let mut history = History::new(&stored, Time::from_milliseconds(60_000), room);
        jobs.into_iter().skip(missing).rev().all(|job| history.add_older(job));
        let [_, (_, lines), _] = history.lists(history.start());
        lines
    }

    #[test]
    fn requests_of_one_millisecond_keep_their_own_dependencies() {
        let jobs = jobs(&[("a", &[]), ("b", &["a"]), ("a", &[]), ("b", &["a"]), ("1", &["1"])]);
        let lines = exported(jobs, 0, Room::of_scenario());
        for (line, after) in [(1, "a#1"), (3, "a#3"), (4, "a#1")] {
            assert!(lines[line].starts_with(&format!(r#"{{"after":["{after}"]"#)), "{lines:?}");
        }
    }

    #[test]
    fn a_job_arrives_when_those_outside_the_export_let_it_go() {
        let mut jobs = jobs(&[("done", &[]), ("open", &[]), ("a", &["1"]), ("b", &["2", "99"])]);
        jobs[0].summary.state = JobState::Succeeded;
        jobs[0].summary.ended = Some(Time::from_milliseconds(7000));
        let expected = [
            r#"{"at":"7s","name":"a#3","user":"ann"}"#,
            r#"{"at":"59s999ms","name":"b#4","user":"ann"}"#,
        ];
        assert_eq!(exported(jobs, 2, Room::of_scenario()), expected);
    }

    #[test]
    fn a_full_file_keeps_the_newest_jobs_and_names_no_other() {
        for room in [Room::new(200, usize::MAX), Room::new(usize::MAX, 35)] {
            let lines = exported(jobs(&[("a", &[]), ("b", &["a"])]), 0, room);
            assert_eq!(lines, [r#"{"at":"59s999ms","name":"b#2","user":"ann"}"#]);
        }
    }
}
