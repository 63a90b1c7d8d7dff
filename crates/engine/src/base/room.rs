//! Room on one node, with its GPUs as devices.

use allot_model::WHOLE;
use smallvec::SmallVec;

use super::amounts::{Amounts, Resource};
use super::outline::Outline;
use crate::Devices;

pub(crate) const DEVICE: i64 = WHOLE as i64;

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Room {
    pub(crate) amounts: Amounts,
    /// Thousandths left of each device.
    devices: SmallVec<[i32; 8]>,
}

/// Searches copy rooms all the time, and the derived way copies devices one by one.
impl Clone for Room {
    fn clone(&self) -> Self {
        Self { amounts: self.amounts.clone(), devices: SmallVec::from_slice(&self.devices) }
    }
}

/// How many devices a task needs, and how much of each.
fn gpu_need(ask: &Amounts) -> (usize, i32) {
    let gpus = ask.get(&Resource::GPU);
    (gpus.unsigned_abs().div_ceil(WHOLE) as usize, gpus.min(DEVICE) as i32)
}

impl Room {
    /// `withdrawn` devices have no room, and are not among the `amounts`.
    pub(crate) fn new(amounts: Amounts, withdrawn: &[u16]) -> Self {
        let count = (amounts.get(&Resource::GPU) / DEVICE) as usize + withdrawn.len();
        let mut devices: SmallVec<_> = smallvec::smallvec![DEVICE as i32; count];
        for device in withdrawn {
            devices[usize::from(*device)] = 0;
        }
        Self { amounts, devices }
    }

    pub(crate) fn fits(&self, ask: &Amounts) -> bool {
        self.amounts.covers_besides_gpus(ask) && self.fits_gpus(ask)
    }

    fn fits_gpus(&self, ask: &Amounts) -> bool {
        let (count, each) = gpu_need(ask);
        count == 0 || self.devices.iter().filter(|left| **left >= each).count() >= count
    }

    /// Whether a task fits on exactly these devices.
    pub(crate) fn fits_on(&self, ask: &Amounts, devices: &Devices) -> bool {
        self.amounts.covers_besides_gpus(ask) && self.has_devices(ask, devices)
    }

    pub(crate) fn has_devices(&self, ask: &Amounts, devices: &Devices) -> bool {
        let (count, each) = gpu_need(ask);
        let has = |device: &u16| self.devices.get(usize::from(*device)) >= Some(&each);
        devices.len() == count && devices.iter().all(has)
    }

    /// The resources of which there is too little for `ask`.
    pub(crate) fn lacks<'a>(&'a self, ask: &'a Amounts) -> impl Iterator<Item = Resource> {
        ask.iter().filter_map(|(resource, amount)| {
            let lacking = match resource {
                Resource::GPU => !self.fits_gpus(ask),
                _ => self.amounts.get(&resource) < amount,
            };
            lacking.then_some(resource)
        })
    }

    /// How many tasks like `ask` fit.
    pub(crate) fn count(&self, ask: &Amounts) -> u32 {
        let (devices, each) = gpu_need(ask);
        let fitting = ask.iter().map(|(resource, amount)| match resource {
            Resource::GPU => {
                let shares = self.devices.iter().map(|left| i64::from((left / each).max(0)));
                shares.sum::<i64>() / devices as i64
            }
            _ => self.amounts.get(&resource) / amount,
        });
        fitting.min().unwrap_or(0).clamp(0, u32::MAX.into()) as u32
    }

    /// The fullest devices that fit, which keeps whole ones free; failing that, the emptiest.
    pub(crate) fn choose_devices(&self, ask: &Amounts) -> Devices {
        self.choose_devices_by(ask, self)
    }

    /// As `choose_devices`, for room that will come free later. Among equal devices it takes those
    /// that are busy in the `present`, so that free ones stay usable meanwhile.
    pub(crate) fn choose_devices_by(&self, ask: &Amounts, present: &Self) -> Devices {
        let (count, each) = gpu_need(ask);
        if count == 0 {
            return Devices::new();
        }
        let standing = |(&left, device): (&i32, u16)| {
            // Lower is better, and one that is too full comes after all that fit.
            let fit = if left >= each { i64::from(left) } else { 2 * DEVICE - i64::from(left) };
            (fit, present.devices.get(usize::from(device)).copied().unwrap_or(i32::MIN), device)
        };
        let mut best: SmallVec<[_; 8]> = self.devices.iter().zip(0..).map(standing).collect();
        if count < best.len() {
            best.select_nth_unstable(count - 1);
        }
        let mut devices: Devices = best.iter().take(count).map(|(.., device)| *device).collect();
        devices.sort_unstable();
        devices
    }

    /// The choices of devices that leave different room, for a task that fits. The fullest is first.
    pub(crate) fn ways_to_seat(&self, ask: &Amounts) -> impl Iterator<Item = Devices> {
        let (count, each) = gpu_need(ask);
        let is_share = count == 1 && i64::from(each) < DEVICE;
        std::iter::successors(Some(self.choose_devices(ask)), move |last| {
            let last = self.devices[usize::from(*last.first().filter(|_| is_share)?)];
            let emptier = self.devices.iter().zip(0..).filter(|(left, _)| **left > last);
            emptier.min().map(|(_, device)| smallvec::smallvec![device])
        })
    }

    /// Thousandths left of each device.
    pub(crate) fn devices(&self) -> impl Iterator<Item = i64> {
        self.devices.iter().map(|left| i64::from(*left).max(0))
    }

    /// Takes a task's room on the devices that suit it best, whether or not it fits.
    pub(crate) fn seat(&mut self, ask: &Amounts) -> Devices {
        let devices = self.choose_devices(ask);
        self.take(ask, &devices);
        devices
    }

    pub(crate) fn take(&mut self, ask: &Amounts, devices: &Devices) {
        self.shift(ask, devices, -1);
    }

    pub(crate) fn give(&mut self, ask: &Amounts, devices: &Devices) {
        self.shift(ask, devices, 1);
    }

    fn shift(&mut self, ask: &Amounts, devices: &Devices, sign: i32) {
        self.amounts.add_times(ask, sign.into());
        let (_, each) = gpu_need(ask);
        for device in devices {
            // A node may lose a device under a running task.
            if let Some(left) = self.devices.get_mut(usize::from(*device)) {
                *left += sign * each;
            }
        }
    }

    /// Keeps only what is also in `other`.
    pub(crate) fn meet(&mut self, other: &Self) {
        self.amounts.meet(&other.amounts);
        for (own, other) in self.devices.iter_mut().zip(&other.devices) {
            *own = (*own).min(*other);
        }
    }

    /// The outline's `gpu` is the largest request that fits: all whole devices, or else the largest
    /// share.
    pub(crate) fn outline(&self) -> Outline {
        let whole = self.devices.iter().filter(|left| i64::from(**left) >= DEVICE).count() as i64;
        let share = self.devices.iter().copied().max().unwrap_or(0);
        self.amounts.outline().with_gpus((whole * DEVICE).max(share.into()))
    }
}
