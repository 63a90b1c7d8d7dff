//! Recent use: the mean of an account's dominant share over the past, which fades by half-lives.

use std::collections::{BTreeMap, BTreeSet};

use allot_model::{Name, PastFigures, PastUse, Scheduling, Span, Time};
use slotmap::{DefaultKey, SecondaryMap, SlotMap};

use super::unsaved::Unsaved;
use crate::state::AccountKey;
use crate::state::queues::Queues;

/// The order of queues follows the passing of time in so many steps for each half-life.
const EPOCHS_PER_HALF_LIFE: u64 = 1024;
const SHORTEST_EPOCH: Span = Span::from_milliseconds(10);
/// Once there are many entries, those of queues that have gone are dropped below this mean.
const NEGLIGIBLE: f64 = 1e-6;
const MANY: usize = 10_000;

/// A queue's path, the user if it is one user's, and the partition.
type Whose = (Name, Option<Name>, Name);

/// It computes in floating point, with only such operations as give the same bits on every machine.
#[derive(Debug, Clone)]
pub(crate) struct Recent {
    entries: SlotMap<DefaultKey, Fading>,
    keys: BTreeMap<Whose, DefaultKey>,
    names: SecondaryMap<DefaultKey, Whose>,
    by_account: SecondaryMap<AccountKey, DefaultKey>,
    unsaved: Unsaved<DefaultKey>,
    half_life: Span,
    /// The time at which all ranks are taken.
    epoch: Time,
    next_sweep: usize,
}

/// The mean at `since`, and the share that it has been moving toward from then on.
#[derive(Debug, Clone, Copy, Default)]
struct Fading {
    mean: f64,
    share: f64,
    since: Time,
}

impl Default for Recent {
    fn default() -> Self {
        let (entries, keys, names, by_account, unsaved, epoch) = Default::default();
        let half_life = Scheduling::default().usage_half_life;
        Self { entries, keys, names, by_account, unsaved, half_life, epoch, next_sweep: MANY }
    }
}

impl Recent {
    pub(crate) fn set_half_life(&mut self, half_life: Span, now: Time) {
        if half_life != self.half_life {
            for key in self.keys.values().copied().collect::<Vec<_>>() {
                self.set_share(key, self.entries[key].share, now);
            }
            (self.half_life, self.epoch) = (half_life, now);
        }
    }

    /// Returns whether a new epoch has begun, in which every rank has to be taken anew.
    pub(crate) fn pass_time(&mut self, now: Time) -> bool {
        let length = Span::from_milliseconds(self.half_life.milliseconds() / EPOCHS_PER_HALF_LIFE);
        let is_new = now >= self.epoch + length.max(SHORTEST_EPOCH);
        if is_new {
            self.epoch = now;
        }
        is_new
    }

    /// Links an account, and those above it, to the recent use that is on record under their names.
    pub(crate) fn attach(
        &mut self,
        leaf: AccountKey,
        partition: &Name,
        queues: &Queues,
        now: Time,
    ) {
        for (at, account) in queues.lineage(leaf) {
            if self.by_account.contains_key(at) {
                break;
            }
            let key =
                self.key_of((queues.path_of(at).clone(), account.user.clone(), partition.clone()));
            self.by_account.insert(at, key);
        }
        if self.entries.len() >= self.next_sweep {
            self.sweep(queues, now);
        }
    }

    fn key_of(&mut self, whose: Whose) -> DefaultKey {
        *self.keys.entry(whose).or_insert_with_key(|whose| {
            let key = self.entries.insert(Fading::default());
            self.names.insert(key, whose.clone());
            key
        })
    }

    fn sweep(&mut self, queues: &Queues, now: Time) {
        self.by_account.retain(|account, _| queues.get_account(account).is_some());
        let attached = BTreeSet::from_iter(self.by_account.values().copied());
        for (key, whose) in std::mem::take(&mut self.names) {
            if attached.contains(&key) || self.mean(&self.entries[key], now) >= NEGLIGIBLE {
                self.names.insert(key, whose);
            } else {
                self.keys.remove(&whose);
                self.entries.remove(key);
            }
        }
        self.unsaved.retain(|key| self.entries.contains_key(key));
        self.next_sweep = MANY.max(2 * self.entries.len());
    }

    /// Notes the dominant share, from 0 to 1, that an account has from now on.
    pub(crate) fn follow(&mut self, account: AccountKey, share: f64, now: Time) {
        if let Some(&key) = self.by_account.get(account)
            && self.entries[key].share != share
        {
            self.set_share(key, share, now);
        }
    }

    fn set_share(&mut self, key: DefaultKey, share: f64, now: Time) {
        self.entries[key] = Fading { mean: self.mean(&self.entries[key], now), share, since: now };
        self.unsaved.note(key);
    }

    fn mean(&self, &Fading { mean, share, since }: &Fading, time: Time) -> f64 {
        if time <= since { mean } else { share + (mean - share) / self.growth(time - since) }
    }

    /// Two to the power of the half-lives in `span`.
    fn growth(&self, span: Span) -> f64 {
        libm::exp2(span.milliseconds() as f64 / self.half_life.milliseconds() as f64)
    }

    /// An account's `present` standing plus its recent use over `divisor`, as of the epoch.
    ///
    /// Accounts are ranked at different times, and their means move meanwhile. But those with the
    /// same `present` all move toward it by the same factor. Undoing that factor since the epoch
    /// gives figures that compare as the means do at any later time.
    pub(crate) fn added_to(&self, present: f64, account: AccountKey, divisor: f64) -> f64 {
        let Some(key) = self.by_account.get(account) else { return present };
        let fading = &self.entries[*key];
        let recent = self.mean(fading, self.epoch) / divisor;
        let at_epoch = match fading.since > self.epoch {
            true => present + (recent - present) * self.growth(fading.since - self.epoch),
            false => recent,
        };
        present + at_epoch
    }

    /// Of the queue at `path`, or of a user there.
    pub(crate) fn of(&self, whose: &Whose, now: Time) -> f64 {
        self.keys.get(whose).map_or(0.0, |key| self.mean(&self.entries[*key], now))
    }

    /// Each user's: the queue's path, the user, the partition and the mean.
    pub(crate) fn of_users(&self, now: Time) -> impl Iterator<Item = (&Name, &Name, &Name, f64)> {
        self.keys.iter().filter_map(move |((path, user, partition), key)| {
            Some((path, user.as_ref()?, partition, self.mean(&self.entries[*key], now)))
        })
    }

    /// Brings back a stored entry. Its share counts until now, and from then on that of the
    /// restored work does.
    pub(super) fn recall(
        &mut self,
        whose: Whose,
        (mean, share, since): (f64, f64, Time),
        now: Time,
    ) {
        let key = self.key_of(whose);
        self.entries[key] =
            Fading { mean: mean.clamp(0.0, 1.0), share: share.clamp(0.0, 1.0), since };
        if share > 0.0 {
            self.set_share(key, 0.0, now);
        }
    }

    pub(super) fn all(&self, now: Time) -> impl Iterator<Item = PastUse> {
        let used = self.entries.iter().filter(|(_, it)| it.mean > 0.0 || it.share > 0.0);
        used.map(move |(key, _)| self.stored(key, now))
    }

    pub(super) fn take_unsaved(&mut self, now: Time) -> Vec<PastUse> {
        self.unsaved.take(now).into_iter().map(|key| self.stored(key, now)).collect()
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    fn stored(&self, key: DefaultKey, time: Time) -> PastUse {
        let ((queue, user, partition), fading) = (self.names[key].clone(), &self.entries[key]);
        let (mean, share) = (self.mean(fading, time), fading.share);
        PastUse { queue, user, time, figures: PastFigures::Recent { partition, mean, share } }
    }

    /// The share that the account's mean is moving toward.
    pub(crate) fn share_of(&self, account: AccountKey) -> Option<f64> {
        Some(self.entries[*self.by_account.get(account)?].share)
    }
}
