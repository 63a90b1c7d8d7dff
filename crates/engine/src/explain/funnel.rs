//! How each node is ruled out for one task.

use std::collections::BTreeMap;

use allot_model::{JobId, Name};

use super::count;
use crate::base::amounts::Resource;
use crate::base::labels::Word;
use crate::check::Purpose;
use crate::place::Way;
use crate::state::holds::{Asker, Usable};
use crate::state::nodes::Reach;
use crate::state::{JobKey, NodeKey};
use crate::{Engine, place};

/// Where a node drops out, in the order of the checks.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage<'a> {
    OtherPartition,
    Down,
    Draining,
    Unselected,
    Unnamed,
    Tainted(&'a Word),
    Incapable,
    Avoided,
    Unadmitted(Name),
    TooSmall(Resource),
    AtMaxPerNode,
    Short(Resource),
    NoSlot,
    Window(&'a Name),
    Claimed(JobId),
    Reserved(JobId),
    Refused(Name),
    NotPreferred,
    Fits,
}

pub(super) struct Funnel<'a> {
    pub(super) stages: BTreeMap<Stage<'a>, u32>,
    /// How many such tasks the nodes that are left have room for.
    pub(super) seats: u64,
    /// How many more there would be without `max_per_node`.
    pub(super) seats_past_cap: u64,
}

/// More holders than this are named together.
const NAMED_HOLDERS: usize = 3;

impl Engine {
    pub(super) fn funnel(&self, job: JobKey, group: usize) -> Funnel<'_> {
        self.funnel_of(job, group, self.state.nodes.iter().map(|(key, _)| key))
    }

    /// A cheaper funnel, over only the nodes that the index says may have the resources free.
    pub(super) fn funnel_tip(&self, job: JobKey, group: usize) -> Funnel<'_> {
        let mut ask = self.state.jobs[job].shape.asks[group].clone();
        ask.set(&Resource::SLOT, 0);
        let mut nodes = Vec::new();
        for partition in place::partitions_for(&self.state, job) {
            self.state.nodes.partition(partition).index.find(
                &[],
                (&ask.outline(), Reach::All),
                &mut |node| {
                    nodes.push(node);
                    None::<()>
                },
            );
        }
        // An open window is a more telling reason than a lack of room, so include one of its nodes.
        let is_kept = |node: &NodeKey| self.stage(job, group, *node).window().is_some();
        nodes
            .extend(self.state.nodes_closed_to(job).find(is_kept).filter(|it| !nodes.contains(it)));
        self.funnel_of(job, group, nodes.into_iter())
    }

    fn funnel_of(
        &self,
        job: JobKey,
        group: usize,
        nodes: impl Iterator<Item = NodeKey>,
    ) -> Funnel<'_> {
        let mut funnel = Funnel { stages: BTreeMap::new(), seats: 0, seats_past_cap: 0 };
        for node in nodes {
            let stage = self.stage(job, group, node);
            if matches!(stage, Stage::Fits | Stage::AtMaxPerNode) {
                let ask = &self.state.jobs[job].shape.asks[group];
                let count = Way::Ordinary.room(&self.state, job, node).count(ask);
                let seats = count.min(place::seats_left(&self.state, job, node));
                funnel.seats += u64::from(seats);
                funnel.seats_past_cap += u64::from(count - seats);
            }
            *funnel.stages.entry(stage).or_default() += 1;
        }
        funnel
    }

    fn stage(&self, job: JobKey, group: usize, key: NodeKey) -> Stage<'_> {
        let (shape, node) = (&self.state.jobs[job].shape, &self.state.nodes[key]);
        let (ask, free) = (&shape.asks[group], &self.state.ledger.on_node(key).free);
        let now = self.state.now;
        let window = self.state.window_in_the_way(job, key, (now, now));
        if place::partitions_for(&self.state, job).all(|partition| partition != node.partition) {
            Stage::OtherPartition
        } else if !node.is_open() {
            if node.up { Stage::Draining } else { Stage::Down }
        } else if !shape.constraints.select(node) {
            Stage::Unselected
        } else if !shape.constraints.allow_name(node) {
            Stage::Unnamed
        } else if let Some(taint) = shape.constraints.untolerated(node) {
            Stage::Tainted(taint)
        } else if !node.capabilities.covers(shape.constraints.needs) {
            Stage::Incapable
        } else if shape.constraints.avoid(node) {
            Stage::Avoided
        } else if let Err(refusal) = self.state.check_admits(shape, (group, key)) {
            Stage::Unadmitted(refusal)
        } else if let Some(resource) = node.capacity.lacks(ask).next() {
            Stage::TooSmall(resource)
        } else if let Some(window) = window.filter(|window| window.from <= now) {
            Stage::Window(&window.name)
        } else if place::seats_left(&self.state, job, key) == 0 {
            Stage::AtMaxPerNode
        } else if !free.fits(ask) {
            free.lacks(ask).find(|r| *r != Resource::SLOT).map_or(Stage::NoSlot, Stage::Short)
        } else if let Some(window) = window {
            Stage::Window(&window.name)
        } else if !Way::Ordinary.room(&self.state, job, key).fits(ask) {
            let id = |holder: JobKey| self.state.jobs[holder].id;
            let is_claimed = !Usable::on(&self.state, key, Asker::Anyone).now().fits(ask);
            let calendar = self.state.holds.calendar(key);
            match calendar.claimed().first().filter(|_| is_claimed) {
                Some(seat) => Stage::Claimed(id(seat.job)),
                None => Stage::Reserved(id(calendar.reserved_by().unwrap_or(job))),
            }
        } else if let Err(refusal) = self.state.check_allows(job, (group, key), [], Purpose::Start)
        {
            Stage::Refused(refusal)
        } else if place::locality_wait_of(&self.state, job).is_some()
            && !shape.prefer.matches(&node.labels)
        {
            Stage::NotPreferred
        } else {
            Stage::Fits
        }
    }

    /// Such as `120 nodes: 100 in another partition, 16 without 2 gpu free, 4 reserved for job 17`.
    pub(super) fn describe_funnel(&self, job: JobKey, group: usize, funnel: &Funnel<'_>) -> String {
        let total = count(funnel.count(|_| true), "node");
        match self.describe_stages(job, group, funnel, |_| true) {
            parts if parts.is_empty() => total,
            parts => format!("{total}: {parts}"),
        }
    }

    pub(super) fn describe_stages(
        &self,
        job: JobKey,
        group: usize,
        funnel: &Funnel<'_>,
        wanted: impl Fn(&Stage<'_>) -> bool,
    ) -> String {
        let shape = &self.state.jobs[job].shape;
        let asked = |resource: &Resource| resource.describe(shape.asks[group].get(resource));
        let (mut parts, mut holders, mut held) = (Vec::new(), 0, 0);
        for (stage, nodes) in funnel.stages.iter().filter(|(stage, _)| wanted(stage)) {
            holders += usize::from(stage.is_held());
            if stage.is_held() && holders > NAMED_HOLDERS {
                held += nodes;
                continue;
            }
            let what = match stage {
                Stage::OtherPartition => "in another partition".to_owned(),
                Stage::Down => "down".to_owned(),
                Stage::Draining => "draining".to_owned(),
                Stage::Unselected => {
                    let selector = (!shape.constraints.selector.is_empty())
                        .then(|| shape.constraints.selector.to_string());
                    let same =
                        shape.constraints.same.as_ref().map(|label| format!("a {label} label"));
                    format!(
                        "without {}",
                        Vec::from_iter(selector.into_iter().chain(same)).join(" and ")
                    )
                }
                Stage::Unnamed => "ruled out by name".to_owned(),
                Stage::Tainted(taint) => format!("tainted {taint}"),
                Stage::Incapable => format!("without support for {}", shape.constraints.needs),
                Stage::Avoided => "where it could not start".to_owned(),
                Stage::Unadmitted(refusal) | Stage::Refused(refusal) => refusal.to_string(),
                Stage::TooSmall(Resource::SLOT) => "without slots".to_owned(),
                Stage::TooSmall(resource) => format!("too small for {}", asked(resource)),
                Stage::AtMaxPerNode => "at its max_per_node".to_owned(),
                Stage::Short(Resource::TENANCY)
                    if shape.asks[group].get(&Resource::TENANCY) > 1 =>
                {
                    "not empty".to_owned()
                }
                Stage::Short(Resource::TENANCY) => "taken whole by another task".to_owned(),
                Stage::Short(resource) => format!("without {} free", asked(resource)),
                Stage::NoSlot => "without a ready slot".to_owned(),
                Stage::Window(name) => format!("kept by the window {name}"),
                Stage::Claimed(holder) => format!("claimed for job {holder}"),
                Stage::Reserved(holder) => format!("reserved for job {holder}"),
                Stage::NotPreferred => format!("without the preferred {}", shape.prefer),
                Stage::Fits if shape.is_gang() => {
                    format!("with room for {}", count(funnel.seats, "task"))
                }
                Stage::Fits => "with room".to_owned(),
            };
            parts.push(format!("{nodes} {what}"));
        }
        if held > 0 {
            parts.push(format!("{held} held for other jobs"));
        }
        parts.join(", ")
    }
}

impl<'a> Stage<'a> {
    pub(super) fn window(&self) -> Option<&'a Name> {
        if let Self::Window(name) = self { Some(name) } else { None }
    }

    pub(super) fn is_held(&self) -> bool {
        matches!(self, Self::Claimed(_) | Self::Reserved(_))
    }

    pub(super) fn is_unmatched(&self) -> bool {
        matches!(
            self,
            Self::OtherPartition
                | Self::Down
                | Self::Draining
                | Self::Unselected
                | Self::Unnamed
                | Self::Tainted(_)
                | Self::Incapable
                | Self::Avoided
                | Self::Unadmitted(_)
        )
    }
}

impl Funnel<'_> {
    pub(super) fn count(&self, wanted: impl Fn(&Stage<'_>) -> bool) -> u32 {
        self.stages.iter().filter(|(stage, _)| wanted(stage)).map(|(_, nodes)| nodes).sum()
    }
}
