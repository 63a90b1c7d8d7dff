//! Finds the best nodes for a request through a partition's index.

use std::collections::BTreeSet;

use allot_model::Placement;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::smallvec;

use super::{Arrangement, Bin, Supposing, Way, seats_left};
use crate::base::labels::Word;
use crate::check::places_of;
use crate::order::Offered;
use crate::state::State;
use crate::state::holds::{Asker, Usable};
use crate::state::nodes::{Reach, Scope};
use crate::state::shape::{Request, Seat, Seats, Shape};
use crate::state::{JobKey, NodeKey, PartitionKey};

pub(super) struct Search<'a> {
    pub(super) state: &'a State,
    pub(super) job: JobKey,
    pub(super) shape: &'a Shape,
    pub(super) partition: PartitionKey,
    narrowing: Narrowing<'a>,
}

/// The nodes that a search looks at.
pub(super) enum Candidates<'a> {
    Indexed(Scope),
    Offered(Offered<'a>),
}

/// What narrows a search that can be made again more widely.
#[derive(Clone, Copy, Default)]
pub(crate) struct Narrowing<'a> {
    /// Only nodes that match `prefer` will do.
    pub(super) preferred: bool,
    pub(super) shunned: &'a [NodeKey],
    pub(super) way: Way,
}

impl From<Way> for Narrowing<'_> {
    fn from(way: Way) -> Self {
        Self { way, ..Self::default() }
    }
}

pub(crate) fn search(
    state: &State,
    job: JobKey,
    request: &Request,
    partition: PartitionKey,
    narrowing: Narrowing<'_>,
    offered: Option<Offered<'_>>,
) -> Option<Seats> {
    let shape = &state.jobs[job].shape;
    let search = Search { state, job, shape, partition, narrowing };
    let scope = || offered.map_or_else(|| search.scope(), Candidates::Offered);
    // A gang may also need room that was too little on its own, and is no longer on offer.
    match (&request.parts[..], &shape.constraints.same) {
        ([(group, 1)], _) => search.one_task(&scope(), *group).map(|seat| smallvec![seat]),
        (_, None) => search.many_tasks(&search.scope(), request, &search.arrangement(request)),
        // Like tasks can newly fit only in a domain that has an offer for one of them.
        ([_], Some(label)) => search.in_one_domain(&scope(), request, label),
        (_, Some(label)) => search.in_one_domain(&search.scope(), request, label),
    }
    .or_else(|| search.on_reserved_nodes())
}

/// The seats that a search has found, or others in their partition that the driver's check prefers.
pub(super) fn weighed(
    state: &State,
    job: JobKey,
    found: Seats,
    narrowing: Narrowing<'_>,
    offered: Option<Offered<'_>>,
) -> Seats {
    let shape = &state.jobs[job].shape;
    // After trials, other seats could mean more victims.
    if narrowing.way == Way::AfterTrials || state.check_is_content(shape, places_of(&found)) {
        return found;
    }
    let partition = state.nodes[found[0].node].partition;
    let search = Search { state, job, shape, partition, narrowing };
    let scope = match offered {
        Some(offered) if !shape.is_gang() => Candidates::Offered(offered),
        _ => search.scope(),
    };
    search.better_seats(&scope, &found).unwrap_or(found)
}

/// Whether each group of a gang, taken alone, would find enough room. This is for a gang that holds
/// nothing, and that no window is for.
pub(crate) fn has_seats_for(state: &State, shape: &Shape, partition: PartitionKey) -> bool {
    let search =
        Search { state, job: JobKey::default(), shape, partition, narrowing: Narrowing::default() };
    let scope = search.scope();
    shape.gang.iter().flatten().enumerate().all(|(group, tasks)| {
        let mut by_domain = IndexMap::<_, _, FxBuildHasher>::default();
        let mut is_enough = |key: NodeKey| {
            let count = Usable::on(state, key, Asker::Anyone)
                .for_task_ending(shape.deadline(state.now))
                .count(&shape.asks[group]);
            let domain = shape.domain_of(&state.nodes[key]);
            let seats: &mut u32 = by_domain.entry(domain).or_default();
            *seats = seats.saturating_add(count.min(shape.max_per_node.unwrap_or(u32::MAX)));
            *seats >= *tasks
        };
        search
            .walk(&scope, (group, Reach::Spare), &mut |node| {
                (state.is_open_to(shape, node) && is_enough(node)).then_some(())
            })
            .is_some()
    })
}

impl Search<'_> {
    pub(super) fn way(&self) -> Way {
        self.narrowing.way
    }

    pub(super) fn placement(&self) -> Placement {
        self.state.nodes.partition(self.partition).placement
    }

    fn scope(&self) -> Candidates<'static> {
        let selectors = [&self.shape.constraints.selector, &self.shape.prefer];
        let selectors = &selectors[..if self.narrowing.preferred { 2 } else { 1 }];
        let index = &self.state.nodes.partition(self.partition).index;
        if let only @ [_, ..] = &self.shape.constraints.only[..] {
            let named = only.iter().filter_map(|name| self.state.nodes.named(name).ok());
            let members = named.filter(|node| index.members().contains(node));
            return Candidates::Indexed(Scope::Listed(members.collect()));
        }
        Candidates::Indexed(index.scope(selectors, !self.shape.constraints.tolerate.is_empty()))
    }

    /// Most work has to leave every hold alone, and so need not look at nodes that are held whole.
    pub(super) fn reach(&self) -> Reach {
        let State { holds, jobs, .. } = self.state;
        let may_pass = self.way() == Way::OnTrial
            || self.shape.goes_first
            || holds.holds_anything(self.job)
            || holds.in_partition(self.partition).has_lower_than(&jobs[self.job])
            || self.state.is_booked(self.job);
        if may_pass { Reach::All } else { Reach::Spare }
    }

    fn one_task(&self, scope: &Candidates<'_>, group: usize) -> Option<Seat> {
        if self.placement() == Placement::LeastFragmentation {
            return self.least_fragmenting(scope, group);
        }
        self.walk(scope, (group, self.reach()), &mut |node| {
            self.way().seat(self.state, self.job, group, node)
        })
    }

    fn arrangement<'r>(&'r self, request: &'r Request) -> Arrangement<'r> {
        Arrangement::new(
            self.state,
            self.shape,
            request,
            Supposing::For(self.job, self.way().purpose()),
        )
    }

    fn many_tasks(
        &self,
        scope: &Candidates<'_>,
        request: &Request,
        arrangement: &Arrangement<'_>,
    ) -> Option<Seats> {
        let placement = self.placement();
        let mut gathered = Gathered::new(request, placement);
        // No count of nodes is enough where a check may refuse them.
        let is_checked = self.state.is_checked(self.shape);
        for (group, _) in &request.parts {
            let mut add = |node| gathered.add(self.shape, *group, self.bin(node)) && !is_checked;
            self.walk(scope, (*group, self.reach()), &mut |node| add(node).then_some(()));
        }
        arrangement.seats_in(gathered.bins, placement)
    }

    /// Tries the whole domain of each node in `scope`, that of the best node first.
    fn in_one_domain(
        &self,
        scope: &Candidates<'_>,
        request: &Request,
        label: &Word,
    ) -> Option<Seats> {
        let index = &self.state.nodes.partition(self.partition).index;
        let arrangement = self.arrangement(request);
        let mut seen = IndexSet::<_, FxBuildHasher>::default();
        self.walk(scope, (request.parts.first()?.0, Reach::All), &mut |node| {
            let value = self.state.nodes[node].labels.get(label).filter(|v| seen.insert(*v))?;
            let nodes = Vec::from_iter(index.domain(label, value)?.iter().copied());
            if !arrangement.may_fit_in(nodes.iter().map(|it| &self.state.ledger.on_node(*it).free))
            {
                return None;
            }
            self.many_tasks(&Candidates::Indexed(Scope::Listed(nodes)), request, &arrangement)
        })
    }

    /// A gang of unlike groups may fit as it reserved, in a way that the search does not find.
    fn on_reserved_nodes(&self) -> Option<Seats> {
        let reservation = self.state.holds.reservation(self.job)?;
        let is_narrowed = self.narrowing.preferred || !self.narrowing.shunned.is_empty();
        if reservation.request.parts.len() < 2 || reservation.nodes.is_empty() || is_narrowed {
            return None;
        }
        let mut seats = Seats::new();
        for (node, groups) in &reservation.nodes {
            let mut bin = self.bin(*node);
            for group in groups {
                seats.push(bin.fits(self.shape, *group).then(|| bin.seat(self.shape, *group))?);
            }
        }
        self.state
            .check_allows_all(self.job, places_of(&seats), self.way().purpose())
            .then_some(seats)
    }

    pub(super) fn bin(&self, node: NodeKey) -> Bin {
        let room = self.way().room(self.state, self.job, node).into_owned();
        Bin { node, room, seats: seats_left(self.state, self.job, node) }
    }

    /// Visits the matching nodes that may have room for a task of `group`, best first.
    pub(super) fn walk<T>(
        &self,
        scope: &Candidates<'_>,
        (group, reach): (usize, Reach),
        visit: &mut impl FnMut(NodeKey) -> Option<T>,
    ) -> Option<T> {
        let (nodes, ask) = (&self.state.nodes, &self.shape.asks[group]);
        let mut visit_if_matching = |key: NodeKey| {
            let (node, Narrowing { preferred, shunned, .. }) = (&nodes[key], self.narrowing);
            let wanted = !preferred || self.shape.prefer.matches(&node.labels);
            if wanted && !shunned.contains(&key) && self.shape.admits(node) {
                visit(key)
            } else {
                None
            }
        };
        match scope {
            Candidates::Indexed(Scope::Masked(masks)) => {
                let index = &self.state.nodes.partition(self.partition).index;
                index.find(masks, (&ask.outline(), reach), &mut visit_if_matching)
            }
            Candidates::Offered(offered) => {
                let mut visit = |key: NodeKey| {
                    if nodes[key].partition == self.partition {
                        visit_if_matching(key)
                    } else {
                        None
                    }
                };
                offered.find(&ask.outline(), &mut visit)
            }
            Candidates::Indexed(Scope::Listed(listed)) => {
                let fitting =
                    listed.iter().filter(|key| self.state.ledger.on_node(**key).free.fits(ask));
                let mut fitting: Vec<_> = fitting.copied().collect();
                fitting.sort_unstable_by_key(|key| nodes[*key].order);
                fitting.into_iter().find_map(visit_if_matching)
            }
        }
    }
}

/// Collects candidates for one group after another, and no more than the request could need.
pub(super) struct Gathered {
    pub(super) bins: Vec<Bin>,
    seen: BTreeSet<NodeKey>,
    tasks: u64,
    placement: Placement,
    /// The group in hand, and the seats found for it.
    found: (usize, u64),
}

impl Gathered {
    pub(super) fn new(request: &Request, placement: Placement) -> Self {
        let tasks = request.task_count().into();
        Self { bins: Vec::new(), seen: BTreeSet::new(), tasks, placement, found: (0, 0) }
    }

    /// Returns whether the group has enough, even if each other task takes one of its seats.
    pub(super) fn add(&mut self, shape: &Shape, group: usize, bin: Bin) -> bool {
        if self.found.0 != group {
            self.found = (group, 0);
        }
        let count = bin.count(shape, group);
        let is_simple = self.placement != Placement::Spread && shape.asks.len() == 1;
        self.found.1 += u64::from(if is_simple { count } else { count.min(1) });
        if count > 0 && self.seen.insert(bin.node) {
            self.bins.push(bin);
        }
        self.found.1 >= self.tasks
    }
}
