//! Chooses the node and the device on which a task leaves the most GPU capacity usable.

use super::search::{Candidates, Search};
use crate::base::room::Room;
use crate::state::nodes::Reach;
use crate::state::nodes::mix::ALL_WEIGHT;
use crate::state::shape::Seat;

/// The search ends after this many of the fullest nodes that fit, so its cost has a bound.
const ENOUGH_NODES: u32 = 2000;
/// Losses within a fiftieth of a device are noise, and then the fuller node is the better guess.
const TOLERANCE: i64 = 20 * ALL_WEIGHT;

impl Search<'_> {
    pub(super) fn least_fragmenting(&self, scope: &Candidates<'_>, group: usize) -> Option<Seat> {
        let (state, ask) = (self.state, &self.shape.asks[group]);
        let mix = &state.nodes.partition(self.partition).mix;
        let (mut best, mut least, mut seen) = (None, i64::MAX, 0);
        // Like nodes are neighbours in the index, and the first of them stands for the rest.
        let mut judged = (Room::default(), 0);
        self.walk(scope, (group, Reach::All), &mut |node| {
            let room = self.way().room(state, self.job, node);
            let kinds = mix.kinds_on(&state.nodes[node].labels);
            if (&*room, kinds) != (&judged.0, judged.1) && room.fits(ask) {
                let (worth, mut after) = (mix.worth(&room, kinds), room.clone().into_owned());
                let losses = room.ways_to_seat(ask).map(|devices| {
                    after.take(ask, &devices);
                    let loss = worth - mix.worth(&after, kinds);
                    after.give(ask, &devices);
                    (loss, devices)
                });
                let (loss, devices) = losses.min_by_key(|(loss, _)| *loss)?;
                let loss = (loss + TOLERANCE / 2) / TOLERANCE;
                if loss < least {
                    if !self.way().may_seat(state, self.job, group, node) {
                        return None;
                    }
                    (best, least) = (Some(Seat { group, node, devices }), loss);
                }
                judged = (after, kinds);
            }
            seen += u32::from(best.is_some());
            (least <= 0 || seen >= ENOUGH_NODES).then_some(())
        });
        best
    }
}
