//! Recent use and budgets, by queue and by user. The gauges are made anew for each scrape.

use allot_model::{Allowance, BudgetStatus, CPU, GPU, QueueStatus, UserStatus};
use prometheus::{GaugeVec, Opts, Registry};

use super::gauges::MAX_QUEUES;
use super::register;
use crate::readings::{depth, shallowest};

/// Counting a user once in each queue and partition. Those who have had most are kept.
const MAX_USERS: usize = 512;
const SECONDS_PER_HOUR: f64 = 3600.0;

struct Budgets {
    total: GaugeVec,
    left: GaugeVec,
}

pub(super) fn of(queues: &[QueueStatus], users: &[UserStatus]) -> Registry {
    let registry = Registry::new();
    add_queues(&registry, queues);
    add_users(&registry, users);
    registry
}

fn add_queues(registry: &Registry, queues: &[QueueStatus]) {
    let recent = recent_use(registry, "queue", &["queue", "partition", "depth"]);
    let budgets = Budgets::new(registry, "queue", &["queue", "resource"]);
    for queue in shallowest(queues.iter(), MAX_QUEUES) {
        let labels = [&*queue.name, &queue.partition, &depth(&queue.name).to_string()];
        recent.with_label_values(&labels).set(queue.recent_use);
        if let Some(budget) = &queue.budget {
            budgets.set(&[&queue.name], budget);
        }
    }
}

fn add_users(registry: &Registry, users: &[UserStatus]) {
    let recent = recent_use(registry, "user", &["queue", "partition", "user"]);
    let means = users.iter().flat_map(|status| {
        let UserStatus { queue, user, recent_use, .. } = status;
        recent_use.iter().map(move |(partition, mean)| (*mean, [&**queue, partition, user]))
    });
    for (mean, labels) in largest(means) {
        recent.with_label_values(&labels).set(mean);
    }

    let budgets = Budgets::new(registry, "user", &["queue", "user", "resource"]);
    let spent = users.iter().filter_map(|UserStatus { queue, user, budget, .. }| {
        let budget = budget.as_ref()?;
        Some((part_spent(budget), ([&**queue, user], budget)))
    });
    for (_, (labels, budget)) in largest(spent) {
        budgets.set(&labels, budget);
    }
}

fn largest<T>(all: impl Iterator<Item = (f64, T)>) -> Vec<(f64, T)> {
    let mut all = Vec::from_iter(all);
    all.sort_by(|left, right| right.0.total_cmp(&left.0));
    all.truncate(MAX_USERS);
    all
}

fn part_spent(budget: &BudgetStatus) -> f64 {
    let part = |own: Allowance| if own.left > 0.0 { own.spent / own.total } else { 1.0 };
    [budget.cpu_hours, budget.gpu_hours].into_iter().flatten().map(part).fold(0.0, f64::max)
}

fn recent_use(registry: &Registry, whose: &str, labels: &[&str]) -> GaugeVec {
    let help = "The fading mean of its dominant share, from 0 to 1.";
    register(registry, GaugeVec::new(Opts::new(format!("allot_{whose}_recent_use"), help), labels))
}

impl Budgets {
    fn new(registry: &Registry, whose: &str, labels: &[&str]) -> Self {
        let gauge = |name: &str, help: &str| {
            let options = Opts::new(format!("allot_{whose}_{name}"), help);
            register(registry, GaugeVec::new(options, labels))
        };
        Self {
            total: gauge("budget_seconds", "The CPU or GPU seconds of its budget for the period."),
            left: gauge("budget_left_seconds", "What is left of that budget."),
        }
    }

    fn set(&self, whose: &[&str], budget: &BudgetStatus) {
        for (resource, allowance) in [(CPU, budget.cpu_hours), (GPU, budget.gpu_hours)] {
            if let Some(Allowance { total, left, .. }) = allowance {
                let labels = [whose, &[resource]].concat();
                self.total.with_label_values(&labels).set(total * SECONDS_PER_HOUR);
                self.left.with_label_values(&labels).set(left * SECONDS_PER_HOUR);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn of_too_many_users_those_who_have_had_most_are_kept() {
        let user = |index: usize| {
            let (spent, total) = (index as f64, 2.0 * MAX_USERS as f64);
            let hours = json!({"total": total, "spent": spent, "left": total - spent});
            let status = json!({"queue": "lab", "user": index.to_string(),
                "recent_use": {"default": spent / total},
                "budget": {"per": "day", "renews": 0, "cpu_hours": hours}});
            from_value(status).unwrap()
        };
        let families = of(&[], &Vec::from_iter((0..2 * MAX_USERS).map(user))).gather();
        assert_eq!(families.len(), 3);
        for family in families {
            let labels = family.get_metric().iter().flat_map(|metric| metric.get_label());
            let users = labels.filter(|label| label.name() == "user");
            let mut users = Vec::from_iter(users.map(|it| it.value().parse::<usize>().unwrap()));
            users.sort();
            assert_eq!(users, Vec::from_iter(MAX_USERS..2 * MAX_USERS));
        }
    }
}
