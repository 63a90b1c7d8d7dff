//! Integral guarantees: a pool saves up its flow of resources, and spends it in bursts.

use std::collections::BTreeSet;

use allot_model::{Budget, CPU, GPU, Hours, MAX_AMOUNT, Period};

use super::MILLISECONDS;
use super::node::Node;
use super::resources::{Amounts, take_amounts};
use crate::config::entry::{Entry, Fault};
use crate::config::notes::Notes;
use crate::config::periods::{hours_in, hours_of, nearest};

const KEY: &str = "integral_guarantees";

/// What one tree's pools are read by.
#[derive(Clone, Copy)]
pub(super) struct Savings<'a> {
    period: Period,
    /// A budget counts all partitions, so these pools can have none.
    in_several_trees: &'a BTreeSet<String>,
}

pub(super) fn pools_in_several(trees: &[Node]) -> BTreeSet<String> {
    let (mut seen, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    let mut left = Vec::from_iter(trees.iter().flat_map(|tree| &tree.children));
    while let Some(pool) = left.pop() {
        if !seen.insert(&pool.name) {
            repeated.insert(pool.name.clone());
        }
        left.extend(&pool.children);
    }
    repeated
}

impl<'a> Savings<'a> {
    pub(super) fn take(
        tree: &mut Entry,
        in_several_trees: &'a BTreeSet<String>,
        notes: &mut Notes,
    ) -> Result<Self, Fault> {
        let mut settings = tree.take_map(KEY)?;
        let span = notes.take(&mut settings, "pool_capacity_saturation_period", MILLISECONDS);
        notes.rest(&mut settings, &[("*", "a pool's budget is whole at the start of each period")]);
        let period = span.map_or(Period::Day, |span| nearest(hours_of(span)));
        Ok(Self { period, in_several_trees })
    }

    /// Adds a pool's integral guarantee to its `strong` one, and returns what bounds it.
    pub(super) fn take_guarantee(
        self,
        pool: &mut Node,
        strong: &mut Amounts,
        notes: &mut Notes,
    ) -> Result<Option<Budget>, Fault> {
        let mut integral = pool.attributes.take_map(KEY)?;
        let kind = integral.take_text("guarantee_type").unwrap_or("none".to_owned());
        let flow = take_amounts(integral.take_map("resource_flow")?, notes);
        let written = integral.take_map("burst_guarantee_resources")?;
        let place = written.about(&written.key);
        let burst = take_amounts(written, notes);
        notes.rest(&mut integral, &[]);

        // What is within the strong guarantee costs nothing, so the budget has to cover that too.
        let hours = |resource| {
            let rate = flow.get(resource)? + strong.get(resource).unwrap_or(&0);
            Some(Hours::from_thousandths((rate as f64 * hours_in(self.period)) as u64))
        };
        let exceeds_flow =
            |resource| flow.get(resource).is_some_and(|own| burst.get(resource) > Some(own));
        let bursts =
            [CPU, GPU].into_iter().any(exceeds_flow) && !self.in_several_trees.contains(&pool.name);
        let budget = Budget { cpu_hours: hours(CPU), gpu_hours: hours(GPU), per: self.period };
        let budget = Some(budget).filter(|_| bursts && kind == "burst");
        // A parent of the type `none` only passes its bursts on.
        let keeps_burst = budget.is_some() || bursts && kind == "none" && !pool.children.is_empty();
        if budget.is_some() {
            let effect = format!(
                "the burst is guaranteed until the flow of a {} in UTC is spent; then the pool \
                 starts nothing, where YTsaurus left it its strong guarantee and its weight",
                self.period
            );
            notes.add(&integral, effect);
        } else if !flow.is_empty() && !keeps_burst {
            let effect = "its flow is added to the guarantee, which is what a busy pool \
                gets over a day; none is saved up, and it has no budget, which would keep it \
                from idle room";
            notes.add(&integral, effect);
        }
        if !keeps_burst && !burst.is_empty() {
            notes.add(&place, "beyond its flow the pool has only its weight");
        }

        let mut level = flow;
        for (resource, amount) in burst.into_iter().filter(|_| keeps_burst) {
            let own = level.entry(resource).or_default();
            *own = amount.max(*own);
        }
        for (resource, amount) in level {
            let sum = strong.entry(resource).or_default();
            *sum = (*sum + amount).min(MAX_AMOUNT);
        }
        Ok(budget)
    }
}
