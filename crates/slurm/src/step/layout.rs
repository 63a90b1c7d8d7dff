//! Which rooms a step uses, what it takes of each, and which ranks run there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::allocation::Room;
use crate::request::gpus::Gpus;

/// What a step asks of its job's rooms.
#[derive(Debug, Clone, Default)]
pub(crate) struct Wish {
    pub(crate) tasks: Option<u32>,
    /// The least and the most. Absent: all that it may use.
    pub(crate) nodes: Option<(u32, u32)>,
    pub(crate) tasks_per_node: Option<u32>,
    /// At least 1.
    pub(crate) cpus_per_task: u32,
    pub(crate) gpus: Gpus,
    /// Places among the job's rooms, in the order in which they were named.
    pub(crate) required: Vec<usize>,
    pub(crate) excluded: BTreeSet<usize>,
    pub(crate) distribution: Distribution,
    /// It takes only its tasks' CPUs, and not all that its rooms have.
    pub(crate) is_exact: bool,
    pub(crate) overcommits: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Distribution {
    #[default]
    Block,
    /// So many consecutive ranks go to each node in turn.
    Plane(u32),
    /// Each rank goes to the next of the required nodes.
    Arbitrary,
}

/// What a step has of one room.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Part {
    pub(crate) room: usize,
    pub(crate) ranks: Vec<u32>,
    pub(crate) cpus: u32,
    /// Places among the room's GPUs. Absent if it asked for none: it then sees all and takes none.
    pub(crate) gpus: Option<Vec<u32>>,
}

/// What other steps have left of a room.
struct Free {
    room: usize,
    cpus: u32,
    is_untouched: bool,
    gpus: Vec<u32>,
}

impl Wish {
    /// The error says what is short. With nothing `taken`, that will never change.
    pub(crate) fn lay_out(
        &self,
        rooms: &[Room],
        taken: &[Part],
    ) -> Result<Vec<Part>, &'static str> {
        let allowed = rooms.len() - self.excluded.len();
        let required = BTreeSet::from_iter(self.required.iter().copied());
        let (least, most) = match self.nodes {
            _ if self.distribution == Distribution::Arbitrary => (required.len(), required.len()),
            Some((least, most)) => (least as usize, allowed.min(most as usize)),
            None => (allowed, allowed),
        };
        let most_tasks = self.tasks.map_or(usize::MAX, |tasks| tasks as usize);
        let (least, most) = (least.min(most_tasks).max(1), most.min(most_tasks));
        if least > most || required.len() > most || !required.is_disjoint(&self.excluded) {
            return Err("Requested node configuration is not available");
        }

        let mut free = Vec::from_iter(free(rooms, taken).filter(|room| {
            !self.excluded.contains(&room.room) && self.capacity(room, most as u32) > 0
        }));
        let is_required = |room: &Free| required.contains(&room.room);
        // Try the nodes in their order first. If those cannot hold the tasks, the largest may.
        free.sort_by_key(|room| !is_required(room));
        let count = most.min(free.len());
        if count < least || free.iter().filter(|room| is_required(room)).count() < required.len() {
            return Err(self.shortage());
        }
        self.fill(&free[..count]).or_else(|_| {
            let size = |room: &Free| std::cmp::Reverse(self.capacity(room, count as u32));
            free.sort_by_key(|room| (!is_required(room), size(room)));
            self.fill(&free[..count])
        })
    }

    fn shortage(&self) -> &'static str {
        match self.gpus.on_node(0, 1, 1) {
            Some(1..) => "More processors or GPUs requested than permitted",
            _ => "More processors requested than permitted",
        }
    }

    /// How many tasks the room could take, as one of so many `nodes`.
    fn capacity(&self, room: &Free, nodes: u32) -> u32 {
        let gpus = room.gpus.len() as u32;
        let has_gpus = self.gpus.on_node(nodes - 1, nodes, 1).is_none_or(|needed| needed <= gpus);
        let by_cpus = match room.cpus / self.cpus_per_task {
            _ if !has_gpus || !self.is_exact && !room.is_untouched => 0,
            1.. if self.overcommits => u32::MAX,
            tasks => tasks,
        };
        let by_gpus = self.gpus.per_task.and_then(|each| gpus.checked_div(each));
        by_cpus.min(by_gpus.unwrap_or(u32::MAX)).min(self.tasks_per_node.unwrap_or(u32::MAX))
    }

    fn fill(&self, chosen: &[Free]) -> Result<Vec<Part>, &'static str> {
        let (mut chosen, nodes) = (Vec::from_iter(chosen), chosen.len() as u32);
        chosen.sort_by_key(|room| room.room);
        let capacities = Vec::from_iter(chosen.iter().map(|room| self.capacity(room, nodes)));
        let tasks = self.tasks.unwrap_or(nodes.saturating_mul(self.tasks_per_node.unwrap_or(1)));
        if capacities.iter().map(|it| u64::from(*it)).sum::<u64>() < tasks.into() {
            return Err(self.shortage());
        }
        let ranks = match self.distribution {
            Distribution::Block => in_blocks(&deal(tasks, 1, &capacities)),
            Distribution::Plane(size) => deal(tasks, size, &capacities),
            Distribution::Arbitrary => {
                let named = || self.required.iter().zip(0..tasks);
                let of =
                    |room: &&Free| named().filter(|it| *it.0 == room.room).map(|it| it.1).collect();
                chosen.iter().map(of).collect()
            }
        };
        let used = chosen.iter().zip(ranks).filter(|(_, ranks)| !ranks.is_empty());
        let part = |((room, ranks), place): ((&&Free, Vec<u32>), u32)| {
            let needed = self.cpus_per_task.saturating_mul(ranks.len() as u32);
            let cpus = if self.is_exact { needed.min(room.cpus) } else { room.cpus };
            let gpus = self.gpus.on_node(place, nodes, ranks.len() as u32);
            let gpus = gpus.map(|count| room.gpus.get(..count as usize).ok_or(self.shortage()));
            Ok(Part { room: room.room, ranks, cpus, gpus: gpus.transpose()?.map(<[_]>::to_vec) })
        };
        used.zip(0..).map(part).collect()
    }
}

fn free(rooms: &[Room], taken: &[Part]) -> impl Iterator<Item = Free> {
    let whole = |(room, Room { cpus, gpus, .. }): (usize, &Room)| Free {
        room,
        cpus: *cpus,
        is_untouched: true,
        gpus: (0..*gpus).collect(),
    };
    let mut all = Vec::from_iter(rooms.iter().enumerate().map(whole));
    for part in taken {
        if let Some(room) = all.get_mut(part.room) {
            (room.cpus, room.is_untouched) = (room.cpus.saturating_sub(part.cpus), false);
            room.gpus.retain(|gpu| !part.gpus.iter().flatten().any(|own| own == gpu));
        }
    }
    all.into_iter()
}

/// Gives each node `size` ranks in turn, as long as it has the capacity. They must all fit.
pub(super) fn deal(tasks: u32, size: u32, capacities: &[u32]) -> Vec<Vec<u32>> {
    let (mut dealt, mut ranks) = (vec![Vec::new(); capacities.len()], 0..tasks);
    while !ranks.is_empty() {
        for (own, capacity) in dealt.iter_mut().zip(capacities) {
            let count = size.min(capacity - own.len() as u32);
            own.extend(ranks.by_ref().take(count as usize));
        }
    }
    dealt
}

/// As many for each node, but consecutive.
pub(super) fn in_blocks(dealt: &[Vec<u32>]) -> Vec<Vec<u32>> {
    let mut ranks = 0..;
    dealt.iter().map(|own| ranks.by_ref().take(own.len()).collect()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rooms(cpus: &[u32]) -> Vec<Room> {
        cpus.iter().map(|&cpus| Room { node: "n".into(), tasks: cpus, cpus, gpus: 2 }).collect()
    }

    fn wish(tasks: u32) -> Wish {
        Wish { tasks: Some(tasks), cpus_per_task: 1, ..Wish::default() }
    }

    fn ranks(wish: Wish, cpus: &[u32]) -> Vec<Vec<u32>> {
        wish.lay_out(&rooms(cpus), &[]).unwrap().into_iter().map(|part| part.ranks).collect()
    }

    #[test]
    fn ranks_are_spread_as_evenly_as_the_rooms_allow() {
        assert_eq!(ranks(wish(5), &[4, 4]), [vec![0, 1, 2], vec![3, 4]]);
        assert_eq!(ranks(wish(5), &[1, 4]), [vec![0], vec![1, 2, 3, 4]]);
        let plane = |size| Wish { distribution: Distribution::Plane(size), ..wish(5) };
        assert_eq!(ranks(plane(1), &[4, 4]), [vec![0, 2, 4], vec![1, 3]]);
        assert_eq!(ranks(plane(2), &[4, 4]), [vec![0, 1, 4], vec![2, 3]]);
        assert_eq!(ranks(Wish { nodes: Some((1, 1)), ..wish(3) }, &[1, 4]), [vec![0, 1, 2]]);
        assert!(wish(9).lay_out(&rooms(&[4, 4]), &[]).is_err());
    }

    #[test]
    fn exact_steps_share_no_cpu_and_no_gpu_and_a_whole_one_shares_no_room() {
        let gpus = Gpus { per_node: Some(1), ..Gpus::default() };
        let (small, rooms) = (Wish { is_exact: true, gpus, ..wish(1) }, rooms(&[4, 1]));
        let mut taken = Vec::new();
        while let Ok(parts) = small.lay_out(&rooms, &taken) {
            taken.extend(parts);
        }
        let got =
            Vec::from_iter(taken.iter().map(|part| (part.room, part.gpus.clone().unwrap()[0])));
        assert_eq!(got, [(0, 0), (0, 1), (1, 0)]);
        assert_eq!(wish(1).lay_out(&rooms, &taken[..1]).unwrap()[0].room, 1);
        assert!(wish(1).lay_out(&rooms, &taken).is_err());
    }
}
