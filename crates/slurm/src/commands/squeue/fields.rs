//! The columns that `squeue` has.

use std::cmp::Ordering;

use allot_model::api::Step;
use allot_model::{CPU, Span};

use crate::site::Site;
use crate::syntax::hosts;
use crate::view::table::Field;
use crate::view::words::{self, NULL, UNLIMITED, account, moment, short_span};
use crate::view::{Element, Reference, State};

const NOT_THERE: &str = "N/A";
/// The fields that a plain job's summary and attempts are enough for.
const BRIEF_LETTERS: &str = "iAFKjuUgGPtTrRNBDMlLeVpQy";

/// A step that runs. Without a `step` it is the job's script.
pub(super) struct StepRow<'a> {
    element: Element<'a>,
    step: Option<&'a Step>,
}

#[rustfmt::skip]
pub(super) fn of_jobs<'a>() -> Vec<Field<Element<'a>>> {
    let field = Field::<Element<'a>>::new;
    vec![
        field("i jobarrayid", "JOBID", |it, _| it.id()),
        field("A jobid", "JOBID", |it, _| it.own_id().to_string()),
        field("F arrayjobid", "ARRAY_JOB_ID", |it, _| it.array_id().to_string()),
        field("K arraytaskid", "ARRAY_TASK_ID", |it, _| it.index().unwrap_or(NOT_THERE.into())),
        field("j name", "NAME", |it, _| it.job().name.to_string()),
        field("u username", "USER", |it, _| it.job().user.to_string()),
        field("U userid", "UID", |it, _| account(&it.job().user).uid),
        field("g groupname", "GROUP", |it, _| account(&it.job().user).group),
        field("G groupid", "GROUP", |it, _| account(&it.job().user).gid),
        field("a account", "ACCOUNT", |it, site| it.account(site).into()),
        field("P partition", "PARTITION", |it, site| it.partition(site).into()),
        field("q qos", "QOS", |it, _| it.qos().into()),
        field("cluster", "CLUSTER", |_, site| site.cluster().into()),
        field("t statecompact", "ST", |it, _| it.state().short().into()),
        field("T state", "STATE", |it, _| it.state().long().into()),
        field("r reason", "REASON", |it, _| it.reason().into()),
        field("R reasonlist", "NODELIST(REASON)", |it, _| nodes_or_reason(it)),
        field("N nodelist", "NODELIST", |it, _| it.node_list()),
        field("B batchhost", "EXEC_HOST", |it, _| it.nodes().first().unwrap_or(&"n/a").to_string()),
        field("allocnodes", "ALLOC_NODES", |it, _| or_null(it.plan().map(|plan| &*plan.host))),
        field("n reqnodes", "REQ_NODES", |it, _| node_list(&it.spec().only_nodes)),
        field("x excnodes", "EXC_NODES", |it, _| node_list(&it.spec().avoid_nodes)),
        field("D numnodes", "NODES", |it, _| it.node_count().to_string()),
        field("C numcpus", "CPUS", |it, _| it.total(CPU).to_string()),
        field("maxnodes", "MAX_NODES", |it, _| it.node_count().to_string()),
        field("maxcpus", "MAX_CPUS", |it, _| it.total(CPU).to_string()),
        field("numtasks", "TASKS", |it, _| it.task_count().to_string()),
        field("c mincpus", "MIN_CPUS", |it, _| it.least_cpus().to_string()),
        field("cpus-per-task", "CPUS_PER_TASK", |it, _| it.cpus_per_task().to_string()),
        field("ntpernode", "NTASKS_PER_NODE", |it, _| it.asked("ntasks-per-node").unwrap_or("0").into()),
        field("m minmemory", "MIN_MEMORY", |it, _| words::memory(it.least_memory().0)),
        field("tres-alloc tres", "TRES_ALLOC", |it, _| it.resources()),
        field("b tres-per-node gres", "TRES_PER_NODE", |it, _| it.resources_per_node().unwrap_or(NOT_THERE.into())),
        field("tres-per-job", "TRES_PER_JOB", |it, _| gpus(it.asked("gpus"))),
        field("tres-per-task", "TRES_PER_TASK", |it, _| gpus(it.asked("gpus-per-task"))),
        field("f feature", "FEATURES", |it, _| or_null(it.asked("constraint"))),
        field("h oversubscribe", "OVER_SUBSCRIBE", |it, _| if it.spec().whole_node { "NO" } else { "OK" }.into()),
        field("M timeused", "TIME", |it, _| short_span(it.elapsed())).overflowing(),
        field("l timelimit", "TIME_LIMIT", |it, _| it.time_limit().map_or(UNLIMITED.into(), short_span)).overflowing(),
        field("L timeleft", "TIME_LEFT", |it, _| time_left(it).map_or(UNLIMITED.into(), short_span)).overflowing(),
        field("V submittime", "SUBMIT_TIME", |it, _| moment(Some(it.job().submitted), NOT_THERE)),
        field("eligibletime", "ELIGIBLE_TIME", |it, _| moment(it.eligible(), NOT_THERE)),
        field("accruetime", "ACCRUE_TIME", |it, _| moment(it.eligible(), NOT_THERE)),
        field("S starttime", "START_TIME", |it, _| moment(it.started().or(it.not_before()), NOT_THERE)),
        field("e endtime", "END_TIME", |it, _| moment(it.end(), NOT_THERE)),
        field("pendingtime", "PENDING_TIME", |it, _| (waited(it).milliseconds() / 1000).to_string()),
        field("p priority", "PRIORITY", |it, _| format!("{:.14}", it.priority() as f64 / f64::from(u32::MAX))),
        field("Q prioritylong", "PRIORITY", |it, _| it.priority().to_string()),
        field("y nice", "NICE", |it, _| it.job().priority.saturating_neg().to_string()),
        field("E dependency", "DEPENDENCY", |it, _| or_null(it.dependencies().as_deref())),
        field("restartcnt", "RESTART_COUNT", |it, _| it.restarts().to_string()),
        field("requeue", "REQUEUE", |it, _| u8::from(it.spec().restart).to_string()),
        field("batchflag", "BATCH_FLAG", |it, _| u8::from(it.files().is_some()).to_string()),
        field("exit_code", "EXIT_CODE", |it, _| (it.exit().0 << 8 | it.exit().1).to_string()),
        field("k comment", "COMMENT", |it, _| or_null(it.spec().comment.as_deref())),
        field("w wckey", "WCKEY", |it, _| or_null(it.asked("wckey"))),
        field("o command", "COMMAND", |it, _| or_null(it.command().as_deref())),
        field("Z workdir", "WORK_DIR", |it, _| it.folder().into()),
        field("stdin", "STDIN", |it, _| it.files().map_or(NULL.into(), |[input, ..]| input)),
        field("stdout", "STDOUT", |it, _| it.files().map_or(NULL.into(), |[_, output, _]| output)),
        field("stderr", "STDERR", |it, _| it.files().map_or(NULL.into(), |[.., errors]| errors)),
        // No job of allot's can ask for these, and each has what Slurm shows for a job that has not.
        field("s", "", |_, _| String::new()),
        field("deadline", "DEADLINE", |_, _| NOT_THERE.into()),
        field("mintime", "TIME_MIN", |_, _| NOT_THERE.into()),
        field("hetjobid", "HET_JOB_ID", |_, _| NOT_THERE.into()),
        field("Y schednodes", "SCHEDNODES", |_, _| NULL.into()),
        field("v reservation", "RESERVATION", |_, _| NULL.into()),
        field("W licenses", "LICENSES", |_, _| NULL.into()),
        field("d mintmpdisk", "MIN_TMP_DISK", |_, _| "0".into()),
        field("O contiguous", "CONTIGUOUS", |_, _| "0".into()),
        field("X corespec", "CORE_SPEC", |_, _| NOT_THERE.into()),
        field("z sct", "S:C:T", |_, _| "*:*:*".into()),
        field("H sockets", "SOCKETS_PER_NODE", |_, _| "*".into()),
        field("I cores", "CORES_PER_SOCKET", |_, _| "*".into()),
        field("J threads", "THREADS_PER_CORE", |_, _| "*".into()),
    ]
}

#[rustfmt::skip]
pub(super) fn of_steps<'a>() -> Vec<Field<StepRow<'a>>> {
    let field = Field::<StepRow<'a>>::new;
    vec![
        field("i stepid", "STEPID", |it, _| format!("{}.{}", it.element.id(), it.number())),
        field("j stepname", "NAME", |it, _| it.step.map_or("batch", |step| &step.name).into()),
        field("P partition", "PARTITION", |it, site| it.element.partition(site).into()),
        field("u username", "USER", |it, _| it.element.job().user.to_string()),
        field("U userid", "UID", |it, _| account(&it.element.job().user).uid),
        field("A numtasks", "TASKS", |it, _| it.step.map_or(1, |step| step.processes).to_string()),
        field("S starttime", "START_TIME", |it, _| moment(it.started(), NOT_THERE)),
        field("M timeused", "TIME", |it, _| short_span(words::now() - it.started().unwrap_or_default())),
        field("l timelimit", "TIME_LIMIT", |_, _| UNLIMITED.into()),
        field("N nodes", "NODELIST", |it, _| hosts::compress(it.element.nodes_of(it.step))),
    ]
}

/// Whether a `format` of letters, or an `order`, looks at what jobs have asked for.
pub(super) fn need_specs(format: &str, order: &str) -> bool {
    let shown =
        format.split('%').skip(1).filter_map(|it| it.chars().find(char::is_ascii_alphabetic));
    let sorted = order.chars().filter(char::is_ascii_alphabetic);
    shown.chain(sorted).any(|letter| !BRIEF_LETTERS.contains(letter))
}

/// For the fields whose text does not sort, and those of the usual order, which must be quick.
pub(super) fn compare(
    letter: char,
    one: &Element<'_>,
    other: &Element<'_>,
    site: &Site,
) -> Option<Ordering> {
    let by = |key: fn(&Element<'_>) -> Option<Span>| {
        let [one, other] = [one, other].map(|it| key(it).map_or(u64::MAX, Span::milliseconds));
        one.cmp(&other)
    };
    Some(match letter {
        'P' => one.partition(site).cmp(other.partition(site)),
        't' => one.state().short().cmp(other.state().short()),
        // Of equal priorities, the older job's is the higher.
        'p' | 'Q' => (one.priority(), other.job().id).cmp(&(other.priority(), one.job().id)),
        'i' => (one.array_id(), one.first_index()).cmp(&(other.array_id(), other.first_index())),
        'm' => one.least_memory().cmp(&other.least_memory()),
        'M' => by(|it| Some(it.elapsed())),
        'l' => by(|it| it.time_limit()),
        'L' => by(time_left),
        _ => return None,
    })
}

fn or_null(text: Option<&str>) -> String {
    text.unwrap_or(NULL).to_owned()
}

fn gpus(asked: Option<&str>) -> String {
    asked.map_or(NOT_THERE.into(), |count| format!("gres:gpu:{count}"))
}

fn node_list(names: &[String]) -> String {
    hosts::compress_sorted(names.iter().map(String::as_str))
}

fn nodes_or_reason(element: &Element<'_>) -> String {
    match element.state() {
        State::Pending | State::Failed | State::Timeout | State::OutOfMemory => {
            format!("({})", element.reason())
        }
        _ => element.node_list(),
    }
}

fn time_left(element: &Element<'_>) -> Option<Span> {
    let left = (element.time_limit()? - element.elapsed()).milliseconds();
    Some(Span::from_milliseconds(left.next_multiple_of(1000)))
}

fn waited(element: &Element<'_>) -> Span {
    element.started().unwrap_or_else(words::now) - element.job().submitted
}

impl<'a> StepRow<'a> {
    pub(super) fn all(elements: &[Element<'a>], references: &[Reference]) -> Vec<Self> {
        let mut all = Vec::new();
        for element in elements.iter().filter(|it| it.running().next().is_some()) {
            let steps = element.steps().iter().filter(|step| step.ended.is_none()).map(Some);
            let script = element.files().map(|_| None);
            all.extend(steps.chain(script).map(|step| Self { element: element.clone(), step }));
        }
        all.retain(|row| Reference::allow_step(references, &row.element, &row.number()));
        all
    }

    fn number(&self) -> String {
        self.step.map_or("batch".into(), |step| step.id.number.to_string())
    }

    fn started(&self) -> Option<allot_model::Time> {
        self.step.map(|step| step.started).or(self.element.started())
    }
}
