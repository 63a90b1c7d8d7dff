//! Picks out what a person should look at.

mod closed;

use allot_model::api::{Concern, ConcernCode, JobSummary, Node};
use allot_model::{
    Config, DEFAULT, Entitlement, NodeState, QueueStatus, ReasonCode, Span, Time, Window,
};

use self::closed::Closed;

const SHOWN_OF_A_KIND: usize = 3;
const LONG_WAIT: Span = Span::from_seconds(3600);

/// A job of which no task runs.
type Pending = (JobSummary, Entitlement);

/// `pending` are the oldest.
pub(crate) fn concerns(
    now: Time,
    config: &Config,
    queues: &[QueueStatus],
    nodes: &[Node],
    windows: &[&Window],
    pending: &[Pending],
) -> Vec<Concern> {
    if nodes.is_empty() {
        return vec![Concern::new(ConcernCode::NoNodes, "no node has joined".to_owned())];
    }
    // A claim is made after the delay, once its victims have run for their `min_run_time`. It is
    // served when they have had their grace.
    let delay = config.longest_preemption_delay();
    let min_run_time =
        config.all_queues().filter_map(|queue| queue.min_run_time).max().unwrap_or_default();
    let is_overdue = |(job, entitlement): &&Pending| {
        *entitlement == Entitlement::WithinGuarantee
            && job.submitted + delay + min_run_time + config.scheduling.grace_period < now
    };
    let overdue: Vec<_> = pending.iter().filter(is_overdue).map(|(job, _)| job).collect();
    let closed = Closed::at(now, windows, nodes);
    [
        first_few(nodes.iter().filter_map(down), "nodes are down"),
        first_few(nodes.iter().filter_map(troubled), "nodes have problems"),
        first_few(pending.iter().filter_map(stranded), "jobs cannot start"),
        first_few(
            queues.iter().filter_map(|queue| starved(queue, &overdue, &closed)),
            "queues wait under their guarantees",
        ),
        first_few(
            pending.iter().filter_map(|job| patient(job, now, &closed)),
            "jobs have waited for long",
        ),
    ]
    .concat()
}

pub(crate) fn first_few(mut all: impl Iterator<Item = Concern>, are: &str) -> Vec<Concern> {
    let mut concerns: Vec<_> = all.by_ref().take(SHOWN_OF_A_KIND + 1).collect();
    if let (more @ 1.., Some(last)) = (all.count(), concerns.last_mut()) {
        *last = Concern::new(last.code, format!("{} more {are}", more + 1));
    }
    concerns
}

fn about_node(code: ConcernCode, node: &Node, rest: &str) -> Concern {
    let name = &node.status.spec.name;
    Concern { node: Some(name.clone()), ..Concern::new(code, format!("node {name}{rest}")) }
}

fn about_job(code: ConcernCode, job: &JobSummary, rest: &str) -> Concern {
    Concern {
        job: Some(job.id),
        ..Concern::new(code, format!("job {} ({}) {rest}", job.id, job.name))
    }
}

fn down(node: &Node) -> Option<Concern> {
    let is_down = node.status.state == NodeState::Down;
    is_down.then(|| about_node(ConcernCode::NodeDown, node, " is down"))
}

pub(crate) fn has_problem(node: &Node) -> bool {
    node.status.state != NodeState::Down && !(node.connected && node.problems.is_empty())
}

fn troubled(node: &Node) -> Option<Concern> {
    has_problem(node).then(|| {
        let problem = node.problems.first().map(|problem| format!(": {problem}"));
        about_node(
            ConcernCode::NodeProblem,
            node,
            problem.as_deref().unwrap_or(" is not connected"),
        )
    })
}

fn stranded((job, entitlement): &Pending) -> Option<Concern> {
    let cause = match (job.reason?, entitlement) {
        (ReasonCode::NoMatchingNode, _) => "suits no node that is up",
        (ReasonCode::NoNodeLargeEnough, _) => "is too large for every node",
        (ReasonCode::Held, _) => return None,
        (_, Entitlement::Barred(limit)) => {
            &format!("cannot start even on an idle cluster: {limit}")
        }
        _ => return None,
    };
    Some(about_job(ConcernCode::JobCannotStart, job, cause))
}

/// A job of its own finds no room. `overdue` are those that their queues' guarantees cover.
fn starved(queue: &QueueStatus, overdue: &[&JobSummary], closed: &Closed<'_>) -> Option<Concern> {
    let lacks_room = |job: &&JobSummary| {
        use ReasonCode::{InsufficientResources, WaitingForEviction};
        matches!(job.reason, Some(InsufficientResources | WaitingForEviction))
            && (&job.queue, &job.partition) == (&queue.name, &queue.partition)
    };
    let is_starved = queue.waiting_tasks > 0
        && overdue.iter().any(lacks_room)
        && !closed.leave_too_little(queue);
    is_starved.then(|| {
        let place = match &*queue.partition {
            DEFAULT => String::new(),
            partition => format!(" in {partition}"),
        };
        let message = format!("queue {} waits, though under its guarantee{place}", queue.name);
        let concern = Concern::new(ConcernCode::QueueUnderGuarantee, message);
        Concern {
            queue: Some(queue.name.clone()),
            partition: Some(queue.partition.clone()),
            ..concern
        }
    })
}

fn patient(pending @ (job, _): &Pending, now: Time, closed: &Closed<'_>) -> Option<Concern> {
    use ReasonCode::{Budget, Dependency, Held, NotBefore, Window};
    let hours = (now - job.submitted).milliseconds() / LONG_WAIT.milliseconds();
    let is_expected = job.started.is_some()
        || matches!(job.reason, Some(Dependency | Held | NotBefore | Budget | Window));
    let is_odd = hours > 0 && !is_expected && stranded(pending).is_none();
    (is_odd && !closed.leave_nothing(&job.queue, &job.partition)).then(|| {
        let waited = Span::from_milliseconds(hours * LONG_WAIT.milliseconds());
        about_job(ConcernCode::LongWait, job, &format!("has waited for over {waited}"))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn node(name: &str, state: &str) -> Value {
        json!({"name": name, "partition": "default", "resources": {"cpu": 4}, "state": state,
            "ready_slots": 4, "used": {}, "running_tasks": 0, "claimed_for": [],
            "connected": state == "up", "problems": []})
    }

    fn queue(used: u32) -> Value {
        json!({"name": "a", "partition": "default", "draining": false, "weight": 1, "max": {},
            "guaranteed": {"cpu": 2}, "used": {"cpu": used}, "running_tasks": 0, "waiting_tasks": 1})
    }

    fn job(reason: &str) -> Pending {
        let job = json!({"id": 7, "name": "train", "queue": "a", "partition": "default", "user": "ada",
            "priority": 0, "state": "pending", "tasks": 1, "reason": reason, "submitted": 0,
            "counts": {"waiting": 1, "running": 0, "succeeded": 0, "failed": 0}});
        (from_value(job).unwrap(), Entitlement::WithinGuarantee)
    }

    fn messages(now: &str, queue: Value, nodes: Vec<Value>, job: Pending) -> Vec<String> {
        let (queues, jobs) = ([from_value(queue).unwrap()], [job]);
        let nodes: Vec<Node> = from_value(nodes.into()).unwrap();
        let found = concerns(now.parse().unwrap(), &Config::default(), &queues, &nodes, &[], &jobs);
        found.into_iter().map(|concern| concern.message).collect()
    }

    #[test]
    fn a_wait_is_named_only_once_it_is_unexpected() {
        for (now, used, reason, expected) in [
            ("59s", 0, "insufficient_resources", &[][..]),
            ("61s", 0, "insufficient_resources", &["queue a waits, though under its guarantee"]),
            ("61s", 2, "insufficient_resources", &[]),
            ("2h5m", 2, "insufficient_resources", &["job 7 (train) has waited for over 2h"]),
            ("2h5m", 0, "dependency", &[]),
            ("2h5m", 0, "budget", &[]),
            ("2h5m", 0, "held", &[]),
            ("2h5m", 0, "not_before", &[]),
            ("2h5m", 0, "window", &[]),
            ("2h5m", 0, "no_node_large_enough", &["job 7 (train) is too large for every node"]),
        ] {
            let entitlement =
                if used == 0 { Entitlement::WithinGuarantee } else { Entitlement::Ordinary };
            let job = (job(reason).0, entitlement);
            assert_eq!(messages(now, queue(used), vec![node("n", "up")], job), expected);
        }
    }

    #[test]
    fn a_wait_for_nodes_that_are_booked_and_busy_is_expected() {
        let (queues, jobs) = ([from_value(queue(0)).unwrap()], [job("insufficient_resources")]);
        let nodes: Vec<Node> = from_value(json!([node("m", "up"), node("n", "up")])).unwrap();
        for (kept, from, queue, expected) in [
            (json!(["m", "n"]), "0s", "b", 0),
            (json!(["m"]), "0s", "b", 2),
            (json!(["m", "n"]), "3h", "b", 2),
            (json!(["m", "n"]), "0s", "a", 2),
        ] {
            let window =
                json!({"name": "w", "nodes": kept, "from": from, "until": "9h", "queues": [queue]});
            let (now, window) = ("2h".parse().unwrap(), from_value(window).unwrap());
            let found = concerns(now, &Config::default(), &queues, &nodes, &[&window], &jobs);
            assert_eq!(found.len(), expected, "{window:?}");
        }
    }

    #[test]
    fn a_wait_for_the_victims_min_run_time_is_expected() {
        let (queues, jobs) = ([from_value(queue(0)).unwrap()], [job("insufficient_resources")]);
        let nodes = [from_value(node("n", "up")).unwrap()];
        let config = json!({"root": {"min_run_time": "1m"},
            "queues": [{"name": "a"}, {"name": "b", "min_run_time": "10m"}]});
        let config = from_value(config).unwrap();
        for (now, expected) in [("10m59s", 0), ("11m1s", 1)] {
            let found = concerns(now.parse().unwrap(), &config, &queues, &nodes, &[], &jobs);
            assert_eq!(found.len(), expected, "{now}");
            assert!(found.iter().all(|it| it.partition.as_deref() == Some(DEFAULT)));
        }
    }

    #[test]
    fn many_of_a_kind_are_summed_up() {
        let down = |count| {
            let nodes = (0..count).map(|index| node(&format!("n{index}"), "down")).collect();
            messages("0", queue(2), nodes, job("dependency")).split_off(3)
        };
        assert_eq!(down(4), ["node n3 is down"]);
        assert_eq!(down(100), ["97 more nodes are down"]);
    }
}
