//! Works out guarantees, maxima and weights in one partition.
//!
//! YARN's capacities are relative to the parent's, and ours to the whole partition. Beyond their
//! guarantees its queues share in proportion to them, so a capacity is also a weight.

use std::sync::Arc;

use allot_model::{DEFAULT, PartyLimits, PreemptFor, QueueConfig, Quota};

use super::calculator::keep_dominant;
use super::division::Division;
use super::queue::Queue;
use super::vector::{OTHERS, Size, Term, Vector};
use crate::config::hadoop::drop_token_vcores;
use crate::config::notes::Notes;
use crate::config::values::{fit_guarantee, percent};
use crate::config::weights;

const REMAINDER: &str = "its share depends on the cluster's size or on the queues that exist, so \
    it has a weight in place of a guarantee, no cap for each user, and may evict for `fair_share`";

struct Walk<'a> {
    partition: &'a str,
    preempts: bool,
    notes: &'a mut Notes,
}

/// The queues that may use `partition`, with their quotas there.
pub(super) fn tree(
    root: &Queue,
    partition: &str,
    preempts: bool,
    notes: &mut Notes,
) -> QueueConfig {
    for (vector, place) in
        root.capacities.get(partition).into_iter().chain(root.maxima.get(partition))
    {
        if *vector != Vector::all(Term::Percent(100.0)) {
            notes.add(place, "the root has all of each partition, so this is left out");
        }
    }
    let whole = Vector::all(Size::Part(1.0));
    let mut config = root.config.clone();
    Walk { partition, preempts, notes }.fill(root, &mut config, &whole, &whole);
    config
}

impl Walk<'_> {
    /// Gives `config` the children and the template of `queue`.
    fn fill(
        &mut self,
        queue: &Queue,
        config: &mut QueueConfig,
        size: &Vector<Size>,
        max: &Vector<Size>,
    ) {
        let members: Vec<_> = queue.members().filter(|own| own.may_use(self.partition)).collect();
        let has_template = members.last().is_some_and(|last| last.config.name.is_empty());
        let division = Division::of(queue, self.partition, size);
        if division.is_unbalanced && self.partition == DEFAULT {
            let effect = "its children's percentages do not total 100, which YARN refuses; \
                they are kept, or scaled down to it";
            self.notes.add(&queue.place.about("queues"), effect);
        }
        let configs = members.iter().zip(&division.sizes);
        config.queues = configs.map(|(child, size)| self.queue(child, size, max)).collect();
        let priorities: Vec<_> = members.iter().map(|child| child.priority).collect();
        weights::assign(config.queues.iter_mut().collect(), &division.shares, &priorities);
        if let Some(mut template) = config.queues.pop_if(|_| has_template) {
            if !template.admins.is_empty() {
                let effect = "a template has no admins of its own, so these may only submit; \
                    give them to its parent";
                self.notes.add(&queue.place.about("acl_administer_queue"), effect);
                let submitters = template.submitters.get_or_insert_default();
                submitters.0.append(&mut template.admins.0);
            }
            template.submitters.take_if(|own| Some(&*own) == config.submitters.as_ref());
            template
                .default_partition
                .take_if(|own| Some(&*own) == config.default_partition.as_ref());
            template.max_time_limit.take_if(|own| Some(*own) == config.max_time_limit);
            template.default_time_limit.take_if(|own| Some(*own) == config.default_time_limit);
            config.template = Some(Arc::new(template));
        }
    }

    fn queue(
        &mut self,
        queue: &Queue,
        size: &Vector<Size>,
        max_above: &Vector<Size>,
    ) -> QueueConfig {
        let mut config = QueueConfig { guaranteed: size.quota(), ..queue.config.clone() };
        if let Some(guarantee) = &mut config.guaranteed {
            drop_token_vcores(guarantee, &queue.place, self.notes);
        }
        let max = self.max(queue, max_above);
        let mut tighter = max.clone();
        if max.0.len() > 1 {
            tighter.0.retain(|resource, own| max_above.get(resource) != Some(*own));
        }
        if max == Vector::all(Size::Part(0.0)) {
            config.max = Some(Quota::All(percent(0.0)));
        } else if max != *max_above {
            config.max = tighter.quota();
        }
        fit_guarantee(&mut config, &queue.place, self.notes);

        let is_known = !size.0.values().any(|size| *size == Size::Unknown);
        if !is_known {
            self.notes.add(&queue.place, REMAINDER);
            if self.preempts {
                config.preempt_for = Some(vec![PreemptFor::Guarantee, PreemptFor::FairShare]);
            }
        }
        if !queue.is_leaf() {
            self.fill(queue, &mut config, size, &max);
        } else if is_known && queue.user_factor.is_finite() {
            self.cap_users(queue, &mut config, size, &max);
        }
        config
    }

    fn max(&mut self, queue: &Queue, above: &Vector<Size>) -> Vector<Size> {
        let mut max = above.clone();
        let Some((written, place)) = queue.maxima.get(self.partition) else { return max };
        for (resource, term) in &written.0 {
            match *term {
                Term::Percent(percent) if resource == OTHERS => max = above.times(percent / 100.0),
                Term::Percent(percent) => {
                    if let Some(size) = above.get(resource) {
                        max.0.insert(resource.clone(), size.times(percent / 100.0));
                    }
                }
                // To YARN a zero among amounts is no limit.
                Term::Amount(0.0) => {}
                Term::Amount(amount) => drop(max.0.insert(resource.clone(), Size::Amount(amount))),
                Term::Weight(_) => self.notes.add(place, "cannot be a weight, so it is left out"),
            }
        }
        max
    }

    /// One user may have a multiple of the leaf's guarantee, and by default just that.
    fn cap_users(
        &mut self,
        queue: &Queue,
        config: &mut QueueConfig,
        size: &Vector<Size>,
        max: &Vector<Size>,
    ) {
        // Without a guarantee, only the queue's max bounded a user.
        if config.guaranteed.is_none() {
            return;
        }
        let mut cap = |factor: f64| {
            let cap = size.times(factor);
            let binds = |(resource, own): (&String, &Size)| {
                *own != Size::Part(0.0) && !max.get(resource).is_some_and(|most| own.covers(most))
            };
            let mut quota = cap.quota().filter(|_| cap.0.iter().any(binds))?;
            keep_dominant(&mut quota, &queue.place, self.notes);
            Some(quota)
        };
        config.user_max = cap(queue.user_factor);
        for (user, weight) in &queue.user_weights {
            let own = if *weight > 0.0 {
                cap(queue.user_factor * weight)
            } else {
                Some(Quota::All(percent(0.0)))
            };
            if own != config.user_max {
                let max = Some(own.unwrap_or(Quota::Each(Default::default())));
                let limits = PartyLimits { max, ..PartyLimits::default() };
                config.limits.insert(user.clone(), limits);
            }
        }
    }
}
