//! The whole GPUs of a node, by the numbers that the server uses for them.
//!
//! A number never passes to another device, since a running task may hold it. So a GPU that fails
//! keeps its seat, and one that comes late gets a new one at the end.

use serde::{Deserialize, Serialize};

use super::listing::{Listed, Listing};
use super::share::Share;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Seats {
    share: Share,
    seats: Vec<Seat>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seat {
    /// What CUDA calls it.
    pub(super) name: String,
    /// What was last known of it. Absent if it is taken on the operator's word.
    pub(super) device: Option<Listed>,
    /// Why it is withdrawn.
    pub(super) fault: Option<String>,
    /// It is of an earlier agent's share, and stays only because a task may hold it.
    pub(super) is_retired: bool,
}

impl Seats {
    /// `earlier` are those under which tasks were started that may still run.
    pub(crate) fn new(share: Share, earlier: Option<Self>) -> Self {
        let mut seats = earlier.unwrap_or_default();
        if !seats.share.is_written_like(&share) {
            seats.share = share;
            seats.seats.iter_mut().for_each(|seat| seat.is_retired = true);
        }
        seats
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.seats.is_empty()
    }

    pub(super) fn share(&self) -> &Share {
        &self.share
    }

    pub(super) fn all(&self) -> &[Seat] {
        &self.seats
    }

    pub(super) fn update(&mut self, listing: &Listing) {
        let absence = match listing {
            Listing::Found(_) => "the driver no longer lists it",
            _ => "the driver does not answer",
        };
        for seat in &mut self.seats {
            seat.fault = Some(absence.to_owned());
        }
        self.share.learn(listing);
        let (share, mut is_miscounted) = (self.share.clone(), false);
        for device in listing.devices() {
            if share.has(device) {
                // CUDA does not count a GPU that it may not open, so later indexes would be off.
                let uuid = device.uuid.clone().filter(|_| is_miscounted);
                self.seat_device(device, uuid.unwrap_or_else(|| device.index.to_string()));
            }
            is_miscounted |= device.is_forbidden;
        }
        let trusted = share.on_trust(listing).into_iter().map(str::to_owned);
        for name in trusted.chain((0..share.numbered(listing)).map(|number| number.to_string())) {
            let seated = self.seats.iter().position(|seat| seat.name == name);
            if seated.is_none_or(|number| self.seats[number].device.is_none()) {
                self.fill(seated, Seat { name, ..Seat::default() });
            }
        }
    }

    /// How many are of the agent's share, sound or not.
    pub(super) fn count(&self) -> usize {
        self.seats.iter().filter(|seat| !seat.is_retired).count()
    }

    fn seat_device(&mut self, device: &Listed, name: String) {
        let by_uuid = |seat: &Seat| device.uuid.is_some() && seat.uuid() == device.uuid.as_deref();
        let by_name = |seat: &Seat| match (seat.uuid(), &device.uuid) {
            (Some(_), Some(_)) => false,
            (None, Some(uuid)) if uuid.starts_with(&seat.name) => true,
            _ => seat.index() == Some(device.index),
        };
        let seated = self.seats.iter().position(by_uuid).or(self.seats.iter().position(by_name));
        let split = device.instances.as_ref().map(|_| "it is now in MIG mode".to_owned());
        let fault = device.fault.clone().or(split);
        match seated.map(|number| &mut self.seats[number]) {
            // What a failed GPU says of itself is less than what is known of it.
            Some(seat) if device.fault.is_some() && seat.uuid().is_some() && !seat.is_retired => {
                seat.fault = fault;
            }
            None if device.instances.is_some() => {}
            _ => {
                let device = Some(device.clone());
                self.fill(seated, Seat { name, device, fault, is_retired: false });
            }
        }
    }

    /// Puts `seat` at its number, or at a new one, unless that would exceed what is declared.
    fn fill(&mut self, number: Option<usize>, seat: Seat) {
        let has_room = self.share.declared().is_none_or(|declared| self.count() < declared);
        match number.map(|number| &mut self.seats[number]) {
            Some(old) if has_room || !old.is_retired => *old = seat,
            None if has_room => self.seats.push(seat),
            _ => {}
        }
    }
}

impl Seat {
    fn index(&self) -> Option<u32> {
        self.device.as_ref().map(|device| device.index).or(self.name.parse().ok())
    }

    pub(super) fn uuid(&self) -> Option<&str> {
        self.device.as_ref()?.uuid.as_deref()
    }
}
