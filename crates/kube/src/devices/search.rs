//! Finds devices for several claims at once.
//!
//! Only real choices are searched: a request's alternative, and the values of the attributes that
//! have to match. Which request then gets which device is a bipartite matching, so that a node with
//! one device too few is refused without a look at every order of its devices.

use std::collections::{HashMap, VecDeque};

use allot_model::Name;

use super::catalog::{Catalog, Item};
use super::claims::Availability;
use super::counting::Counts;
use super::demand::{MAX_DEVICES, Request, Spec, Way};
use crate::object::{Attribute, DeviceId, Meta};

/// After so many dead ends the claims count as not fitting.
const MAX_RETREATS: usize = 500;

/// A claim to allocate.
pub(super) struct Task<'a> {
    pub(super) spec: &'a Spec,
    /// All of these have to reach its devices. There is at least one.
    pub(super) nodes: Vec<&'a Meta>,
    /// The tasks of one payer are consecutive, and share its budget if it has one.
    pub(super) payer: usize,
    pub(super) budget: Option<&'a Counts>,
}

/// For each request of a claim, the index of its alternative and its devices.
pub(super) type Grant<'a> = Vec<(usize, Vec<Item<'a>>)>;

pub(super) enum Shortage<'a> {
    /// This request could not be served even on its own.
    Of(&'a Name),
    Together,
}

/// One request, and the ways to serve it.
struct Step<'a> {
    task: usize,
    branches: Vec<Branch<'a>>,
}

struct Branch<'a> {
    way: usize,
    count: usize,
    cost: Counts,
    /// For each constraint that applies, the value that all the candidates have.
    values: Vec<(usize, &'a Attribute)>,
    /// Those that are free come first.
    candidates: Vec<(Slot<'a>, Item<'a>)>,
    is_free_now: bool,
}

/// A device. With `adminAccess` each claim, by its task, sees a copy of its own.
type Slot<'a> = (&'a DeviceId, Option<usize>);

struct Search<'s, 'a> {
    tasks: &'s [Task<'a>],
    steps: &'s [Step<'a>],
    /// The branch of each step so far.
    chosen: Vec<usize>,
    /// Each of those steps owns as many of its branch's candidates as it needs.
    owners: HashMap<Slot<'a>, usize>,
}

/// One grant for each task.
pub(super) fn search<'a>(
    catalog: &'a Catalog,
    tasks: &[Task<'a>],
    availability: &dyn Fn(&DeviceId) -> Availability,
) -> Result<Vec<Grant<'a>>, Shortage<'a>> {
    let mut steps = Vec::new();
    for (at, task) in tasks.iter().enumerate() {
        for Request { name, ways } in &task.spec.requests {
            let of_way = |way| branches(catalog, (at, task), way, availability);
            let branches = Vec::from_iter(ways.iter().enumerate().flat_map(of_way));
            if branches.is_empty() {
                return Err(Shortage::Of(name));
            }
            steps.push(Step { task: at, branches });
        }
    }
    let mut search = Search { tasks, steps: &steps, chosen: Vec::new(), owners: HashMap::new() };
    if search.run() { Ok(search.grants()) } else { Err(Shortage::Together) }
}

/// The devices of one branch count as the same resource, unless it is for all that match.
fn branches<'a>(
    catalog: &'a Catalog,
    (task_index, task): (usize, &Task<'a>),
    (way_index, way): (usize, &Way),
    availability: &dyn Fn(&DeviceId) -> Availability,
) -> Vec<Branch<'a>> {
    let values_of = |Item { device, .. }: Item<'a>| -> Option<Vec<_>> {
        let value = |at: &usize| Some((*at, device.attribute(&task.spec.matched[*at])?));
        way.constraints.iter().map(value).collect()
    };
    let mut groups: Vec<(_, Vec<(Availability, Item<'a>)>)> = Vec::new();
    for shelf in catalog.shelves_of(task.nodes[0]) {
        // The slices that are still to come may have more that match.
        if way.count.is_none() && !shelf.is_pool_complete() {
            return Vec::new();
        }
        let is_in_reach = task.nodes[1..].iter().all(|node| shelf.slice.reach.includes(node));
        for item in way.selection.picks(shelf) {
            let state = match way.is_for_admin {
                _ if item.device.is_left_alone || !is_in_reach => Availability::Taken,
                true => Availability::Free,
                false => availability(&item.device.id),
            };
            match values_of(item).filter(|_| state != Availability::Taken) {
                Some(values) => {
                    let kind = (values, way.count.and(item.resource));
                    match groups.iter_mut().find(|(known, _)| *known == kind) {
                        Some((_, items)) => items.push((state, item)),
                        None => groups.push((kind, vec![(state, item)])),
                    }
                }
                None if way.count.is_none() => return Vec::new(),
                None => {}
            }
        }
    }
    if way.count.is_none() && groups.len() > 1 {
        return Vec::new();
    }
    let copy = way.is_for_admin.then_some(task_index);
    let mut branches = Vec::new();
    for ((values, _), mut items) in groups {
        items.sort_by_key(|(state, _)| *state);
        let count = way.count.unwrap_or(items.len());
        let Some(first) = items.get(..count) else { continue };
        let charged = first.iter().filter(|_| !way.is_for_admin);
        branches.push(Branch {
            way: way_index,
            count,
            cost: charged.filter_map(|(_, item)| item.resource).collect(),
            values,
            is_free_now: first.iter().all(|(state, _)| *state == Availability::Free),
            candidates: items.iter().map(|(_, item)| ((&item.device.id, copy), *item)).collect(),
        });
    }
    // The tightest fit leaves larger groups of matching devices whole.
    branches.sort_by_key(|branch| (!branch.is_free_now, branch.candidates.len()));
    branches
}

impl<'s, 'a> Search<'s, 'a> {
    fn run(&mut self) -> bool {
        let (mut next, mut retreats) = (0, 0);
        while let Some(step) = self.steps.get(self.chosen.len()) {
            if next < step.branches.len() {
                self.chosen.push(next);
                if self.is_consistent() && self.match_last() {
                    next = 0;
                    continue;
                }
            }
            let Some(last) = self.chosen.len().checked_sub(1) else { return false };
            self.owners.retain(|_, owner| *owner != last);
            next = self.chosen.remove(last) + 1;
            retreats += 1;
            // A wide search has a dead end or two for each step in any case.
            if retreats > MAX_RETREATS + 4 * self.steps.len() {
                return false;
            }
        }
        true
    }

    fn branch(&self, step: usize) -> &'s Branch<'a> {
        &self.steps[step].branches[self.chosen[step]]
    }

    /// Whether the last choice agrees with its claim's earlier ones, and is within the budget.
    fn is_consistent(&self) -> bool {
        let last = self.chosen.len() - 1;
        let (own, task) = (self.branch(last), self.steps[last].task);
        let Task { payer, budget, .. } = self.tasks[task];
        let latest = || (0..=last).rev().map(|step| (self.steps[step].task, self.branch(step)));
        let of_claim = || latest().take_while(|(its, _)| *its == task).map(|(_, branch)| branch);
        let of_payer = || latest().take_while(|(its, _)| self.tasks[*its].payer == payer);
        let agrees = |(constraint, value): &(usize, &Attribute)| {
            own.values.iter().all(|(own, wanted)| own != constraint || wanted == value)
        };
        let is_paid = |resource: &Name| {
            let spent: usize = of_payer().map(|(_, branch)| branch.cost.get(resource)).sum();
            budget.is_none_or(|budget| spent <= budget.get(resource))
        };
        of_claim().map(|branch| branch.count).sum::<usize>() <= MAX_DEVICES
            && of_claim().flat_map(|branch| &branch.values).all(agrees)
            && own.cost.resources().all(is_paid)
    }

    fn match_last(&mut self) -> bool {
        let last = self.chosen.len() - 1;
        (0..self.branch(last).count).all(|_| self.give_one_more(last))
    }

    /// Looks for a chain of steps that each pass a device on, and whose last takes a spare one.
    fn give_one_more(&mut self, first: usize) -> bool {
        // For each step that has been reached: the step that wants a device of it, and which.
        let mut wanted_by = HashMap::new();
        let mut queue = VecDeque::from([first]);
        while let Some(step) = queue.pop_front() {
            for (slot, _) in &self.branch(step).candidates {
                let Some(&owner) = self.owners.get(slot) else {
                    let mut link = Some((step, *slot));
                    while let Some((taker, slot)) = link {
                        self.owners.insert(slot, taker);
                        link = wanted_by.get(&taker).copied();
                    }
                    return true;
                };
                if owner != first && !wanted_by.contains_key(&owner) {
                    wanted_by.insert(owner, (step, *slot));
                    queue.push_back(owner);
                }
            }
        }
        false
    }

    fn grants(&self) -> Vec<Grant<'a>> {
        let mut grants = vec![Grant::new(); self.tasks.len()];
        for (at, step) in self.steps.iter().enumerate() {
            let Branch { way, candidates, .. } = self.branch(at);
            let own = candidates.iter().filter(|(slot, _)| self.owners.get(slot) == Some(&at));
            grants[step.task].push((*way, own.map(|(_, item)| *item).collect()));
        }
        grants
    }
}
