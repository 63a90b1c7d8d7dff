//! Budgets as a person reads them.

use allot_model::{Allowance, Budget, BudgetStatus, CPU, GPU, Name, Period};
use serde::Serialize;

use crate::terminal::print::Table;
use crate::terminal::{moment, words};

/// A queue's budget, or a user's in that queue.
#[derive(Clone, Serialize)]
pub(crate) struct Owned {
    pub(crate) queue: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<Name>,
    #[serde(flatten)]
    pub(crate) status: BudgetStatus,
}

/// `2000 gpu hours a month`
pub(crate) fn terms(Budget { cpu_hours, gpu_hours, per }: Budget) -> String {
    let each = [(CPU, cpu_hours), (GPU, gpu_hours)].into_iter();
    let each = each.filter_map(|(resource, hours)| Some(format!("{} {resource} hours", hours?)));
    format!("{} a {per}", Vec::from_iter(each).join(" and "))
}

/// `120.50 of 2000 gpu hours this month`
pub(crate) fn left(budget: &BudgetStatus) -> String {
    let each = [(CPU, budget.cpu_hours), (GPU, budget.gpu_hours)].into_iter();
    let each = each.filter_map(|(resource, own)| Some(format!("{} {resource} hours", part(own?))));
    match budget.per {
        Period::Day => format!("{} today", words::list(each)),
        period => format!("{} this {period}", words::list(each)),
    }
}

pub(crate) fn table<'a>(budgets: impl Iterator<Item = &'a Owned>) -> Table {
    let mut table =
        Table::new(&["BUDGET OF", "PER", ">CPU HOURS LEFT", ">GPU HOURS LEFT", "RENEWS"]);
    for Owned { queue, user, status } in budgets {
        let whose =
            user.as_ref().map_or_else(|| queue.to_string(), |it| format!("{it} in {queue}"));
        let [cpu, gpu] =
            [status.cpu_hours, status.gpu_hours].map(|it| words::or_dash(it.map(part)));
        table.row(&[&whose, &status.per, &cpu, &gpu, &moment::show(status.renews)]);
    }
    table
}

fn part(Allowance { total, left, .. }: Allowance) -> String {
    // A total may have three decimals, and what is left could then round to more with two.
    let left = if format!("{total:.3}").ends_with('0') {
        words::hours(left)
    } else if left > 0.0 && left < 0.0005 {
        "<0.001".to_owned()
    } else {
        format!("{left:.3}")
    };
    format!("{left} of {total}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_left_never_shows_as_more_than_the_budget() {
        for (left, total, shown) in [
            (0.005, 0.005, "0.005 of 0.005"),
            (0.0001, 0.005, "<0.001 of 0.005"),
            (1.6659, 1.666, "1.666 of 1.666"),
            (120.5, 2000.0, "120.50 of 2000"),
        ] {
            assert_eq!(part(Allowance { total, spent: total - left, left }), shown);
        }
    }
}
