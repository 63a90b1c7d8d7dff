//! The pools of one tree.

use std::sync::Arc;

use allot_model::{Order, PlacementRule, QueueConfig, Quota};

use super::integral::Savings;
use super::node::Node;
use super::resources::{take_guarantee, take_max};
use super::{EFFECTS, MILLISECONDS, TIMEOUT_KEYS};
use crate::config::draft::{Draft, rule};
use crate::config::entry::{Entry, Fault};
use crate::config::notes::{Kind, Notes};
use crate::config::values::{COUNT, FLAG, name_queue};
use crate::config::weights;

const RUNNING: &str = "max_running_operation_count";
const SORTING: &str = "fifo_sort_parameters";
const RUNNING_IN_EPHEMERAL_POOL: u32 = 10;

const MODE: Kind<Order> = Kind {
    expected: "fair_share or fifo",
    parse: |text| match text.to_lowercase().as_str() {
        "fair_share" => Some(Order::Fair),
        "fifo" => Some(Order::Fifo),
        _ => None,
    },
};

pub(super) struct Pools<'a> {
    /// The running operations of a pool that gives no count.
    per_pool: Option<u32>,
    savings: Savings<'a>,
    /// The pool under which others are made on demand.
    nursery: &'a str,
    pub(super) nursery_path: Option<String>,
    /// The parents that take no operations themselves.
    pub(super) closed: Vec<String>,
    draft: &'a mut Draft,
    notes: &'a mut Notes,
}

impl<'a> Pools<'a> {
    pub(super) fn new(
        per_pool: Option<u32>,
        savings: Savings<'a>,
        nursery: &'a str,
        draft: &'a mut Draft,
        notes: &'a mut Notes,
    ) -> Self {
        Self { per_pool, savings, nursery, nursery_path: None, closed: Vec::new(), draft, notes }
    }

    /// Gives `parent` the subpools of `node`. `max` is the nearest one at or above it.
    pub(super) fn fill(
        &mut self,
        parent: &mut QueueConfig,
        node: Node,
        max: Option<&Quota>,
    ) -> Result<(), Fault> {
        if !node.children.is_empty() || node.attributes.path().is_empty() {
            parent.template.get_or_insert_with(|| self.plain_template());
        }
        for mut child in node.children {
            let name =
                name_queue(&mut child.attributes, &node.attributes, &child.name, self.notes)?;
            let (preempt_for, preemption_delay) =
                (parent.preempt_for.clone(), parent.preemption_delay);
            let mut queue =
                QueueConfig { name, preempt_for, preemption_delay, ..Default::default() };
            self.take_settings(&mut child, &mut queue, max)?;
            let max = queue.max.clone().or_else(|| max.cloned());
            self.fill(&mut queue, child, max.as_ref())?;
            parent.queues.push(queue);
        }
        Ok(())
    }

    fn plain_template(&self) -> Arc<QueueConfig> {
        let max_running_jobs = self.per_pool;
        Arc::new(QueueConfig { order: Order::Fair, max_running_jobs, ..QueueConfig::default() })
    }

    fn take_settings(
        &mut self,
        pool: &mut Node,
        queue: &mut QueueConfig,
        max_above: Option<&Quota>,
    ) -> Result<(), Fault> {
        let attributes = &mut pool.attributes;
        if let Some(written) = attributes.take("weight") {
            queue.weight = weights::read(&written, self.notes);
        }
        queue.max = take_max(attributes, max_above, self.notes)?;
        take_guarantee(pool, queue, self.savings, self.notes)?;
        let attributes = &mut pool.attributes;
        queue.max_running_jobs = self.notes.take(attributes, RUNNING, COUNT).or(self.per_pool);
        let delay = self.notes.read(&attributes.take_any(TIMEOUT_KEYS), MILLISECONDS);
        queue.preemption_delay = delay.or(queue.preemption_delay);
        let order = self.take_order(attributes);

        let is_closed =
            self.notes.take(attributes, "forbid_immediate_operations", FLAG) == Some(true);
        let by_user = self.notes.take(attributes, "create_ephemeral_subpools", FLAG) == Some(true);
        let ephemeral = attributes.take_map("ephemeral_subpool_config")?;
        if by_user {
            queue.template = Some(Arc::new(self.ephemeral(ephemeral)?));
        } else if !ephemeral.children.is_empty() {
            self.notes.add(&ephemeral, "had no effect without `create_ephemeral_subpools`");
        }
        if pool.name == self.nursery {
            self.nursery_path = Some(attributes.path().to_owned());
            queue.template.get_or_insert_with(|| self.plain_template());
        }
        if queue.template.is_none() && pool.children.is_empty() {
            (queue.order, queue.stopped) = (order, is_closed);
        } else if is_closed && !by_user {
            self.closed.push(queue.name.clone());
        } else {
            if !by_user {
                let effect = "only leaves take jobs, so those that ask for this pool go to a queue \
                    for their user under it, and share as one";
                self.notes.add(attributes, effect);
            }
            let own = rule(&format!("{}.$user", attributes.path()), true);
            let own = own.map(|own| PlacementRule { requested: vec![queue.name.clone()], ..own });
            self.draft.add_rule(own, attributes);
        }
        self.notes.rest(attributes, EFFECTS);
        Ok(())
    }

    fn take_order(&mut self, attributes: &mut Entry) -> Order {
        let order = self.notes.take(attributes, "mode", MODE).unwrap_or(Order::Fair);
        // A pool's weights play the part of our priorities, which always go first.
        let parameters = attributes.get(SORTING).into_iter().flat_map(|list| &list.children);
        let first = parameters.map(|own| own.text.as_str()).find(|own| *own != "weight");
        if order != Order::Fifo || first != Some("pending_job_count") {
            return order;
        }
        let effect = "`order: short` takes the least expected work first, not the fewest tasks";
        if let Some(written) = attributes.take(SORTING) {
            self.notes.add(&written, effect);
        }
        Order::Short
    }

    fn ephemeral(&mut self, mut config: Entry) -> Result<QueueConfig, Fault> {
        let running = self.notes.take(&mut config, RUNNING, COUNT);
        let template = QueueConfig {
            order: self.notes.take(&mut config, "mode", MODE).unwrap_or(Order::Fair),
            max_running_jobs: Some(running.unwrap_or(RUNNING_IN_EPHEMERAL_POOL)),
            max: take_max(&mut config, None, self.notes)?,
            ..QueueConfig::default()
        };
        self.notes.rest(&mut config, EFFECTS);
        Ok(template)
    }
}
