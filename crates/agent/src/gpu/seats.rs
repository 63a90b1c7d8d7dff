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
}

impl Seats {
    /// Those of an earlier agent stand if it had the same share.
    pub(crate) fn new(share: Share, earlier: Option<Self>) -> Self {
        earlier
            .filter(|earlier| earlier.share == share)
            .unwrap_or(Self { share, seats: Vec::new() })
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
        let share = self.share.clone();
        for device in listing.devices().iter().filter(|device| share.has(device)) {
            self.seat_device(device);
        }
        let trusted = share.on_trust(listing).into_iter().map(str::to_owned);
        for name in trusted.chain((0..share.numbered(listing)).map(|number| number.to_string())) {
            match self.seats.iter_mut().find(|seat| seat.name == name) {
                Some(seat @ Seat { device: None, .. }) => seat.fault = None,
                Some(_) => {}
                None => self.add(Seat { name, device: None, fault: None }),
            }
        }
    }

    fn seat_device(&mut self, device: &Listed) {
        let name = device.index.to_string();
        let by_uuid = |seat: &Seat| device.uuid.is_some() && seat.uuid() == device.uuid.as_deref();
        let by_name = |seat: &Seat| match (seat.uuid(), &device.uuid) {
            (Some(_), Some(_)) => false,
            (None, Some(uuid)) if uuid.starts_with(&seat.name) => true,
            _ => seat.name == name,
        };
        let seated = self.seats.iter().position(by_uuid).or(self.seats.iter().position(by_name));
        let split = device.instances.as_ref().map(|_| "it is now in MIG mode".to_owned());
        let fault = device.fault.clone().or(split);
        match seated.map(|index| &mut self.seats[index]) {
            // What a failed GPU says of itself is less than what is known of it.
            Some(seat) if device.fault.is_some() && seat.uuid().is_some() => seat.fault = fault,
            Some(seat) => *seat = Seat { name, device: Some(device.clone()), fault },
            None if device.instances.is_some() => {}
            None => self.add(Seat { name, device: Some(device.clone()), fault }),
        }
    }

    fn add(&mut self, seat: Seat) {
        if self.share.declared().is_none_or(|declared| self.seats.len() < declared) {
            self.seats.push(seat);
        }
    }
}

impl Seat {
    fn uuid(&self) -> Option<&str> {
        self.device.as_ref()?.uuid.as_deref()
    }
}
