//! Which devices a class and a request's own selectors pick, worked out once for each device.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allot_model::{Name, Time};

use super::catalog::{Catalog, Item, Shelf};
use super::demand::Hindrance;
use super::selector::{Selector, Subject};
use super::share::Share;

/// Reading a selector, and showing it a device, in steps of its evaluation.
const STEPS_PER_BYTE: u64 = 200;
const STEPS_PER_DEVICE: u64 = 50;
/// How long a selection is kept though no pod has it, since like pods tend to follow.
const KEPT_SECONDS: u64 = 600;
/// An error may quote a value, which a selector can make large.
const MAX_ERROR_BYTES: usize = 200;

/// Equal expressions share one, so selections are equal only if they are the same.
#[derive(Debug)]
pub(super) struct Selection {
    selectors: Vec<Selector>,
    findings: Mutex<Findings>,
}

#[derive(Debug, Default)]
struct Findings {
    /// By a shelf's serial.
    verdicts: HashMap<u64, Verdicts>,
    /// With the version of the catalog that it is of.
    overview: Option<(u64, Arc<Overview>)>,
}

#[derive(Debug)]
struct Verdicts {
    /// For each device of the shelf, whether it is picked.
    are_picked: Box<[bool]>,
    failure: Option<String>,
}

/// What a selection picks in the whole cluster.
#[derive(Debug, Default)]
pub(super) struct Overview {
    /// What those devices count as. Empty if there are none.
    pub(super) resources: BTreeSet<Option<Name>>,
    pub(super) has_networked: bool,
    /// How a selector has failed on some device, which then counts as not picked.
    pub(super) failure: Option<String>,
}

#[derive(Debug, Default)]
pub(super) struct Selections {
    by_expressions: HashMap<Vec<Name>, Compiled>,
    /// The second in which it was last swept.
    swept: u64,
}

#[derive(Debug)]
struct Compiled {
    selection: Result<Arc<Selection>, String>,
    last_second: u64,
}

impl Selections {
    /// Tries the expressions on every device that they have not met, within the namespace's share.
    pub(super) fn prepare(
        &mut self,
        expressions: Vec<Name>,
        catalog: &Catalog,
        (share, now): (&mut Share, Time),
    ) -> Result<(Arc<Selection>, Arc<Overview>), Hindrance> {
        let second = now.milliseconds() / 1000;
        if std::mem::replace(&mut self.swept, second) != second {
            self.by_expressions.retain(|_, Compiled { selection, last_second }| {
                second < *last_second + KEPT_SECONDS
                    || selection.as_ref().is_ok_and(|it| Arc::strong_count(it) > 1)
            });
        }
        let compiled = match self.by_expressions.entry(expressions) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let bytes: usize = new.key().iter().map(|text| text.len()).sum();
                share.spend(bytes as u64 * STEPS_PER_BYTE)?;
                let selection = Selection::compile(new.key());
                new.insert(Compiled { selection, last_second: second })
            }
        };
        compiled.last_second = second;
        let selection = compiled.selection.clone().map_err(Hindrance::Unsupported)?;
        let overview = selection.survey(catalog, share)?;
        Ok((selection, overview))
    }
}

impl Selection {
    fn compile(expressions: &[Name]) -> Result<Arc<Self>, String> {
        let selectors = expressions.iter().map(|text| Selector::compile(text));
        let selectors = selectors.collect::<Result<_, _>>()?;
        Ok(Arc::new(Self { selectors, findings: Mutex::default() }))
    }

    fn findings(&self) -> MutexGuard<'_, Findings> {
        self.findings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn survey(&self, catalog: &Catalog, share: &mut Share) -> Result<Arc<Overview>, Hindrance> {
        if let Some((version, overview)) = &self.findings().overview
            && *version == catalog.version()
        {
            return Ok(overview.clone());
        }
        let steps = STEPS_PER_DEVICE + self.selectors.iter().map(Selector::steps).sum::<u64>();
        let (mut overview, mut serials) = (Overview::default(), HashSet::new());
        for shelf in catalog.shelves() {
            if !self.findings().verdicts.contains_key(&shelf.serial()) {
                share.spend(steps * shelf.slice.devices.len() as u64)?;
            }
            serials.insert(shelf.serial());
            for item in self.picks(shelf).into_iter().filter(|item| !item.device.is_left_alone) {
                overview.resources.insert(item.resource.cloned());
                overview.has_networked |= shelf.is_networked();
            }
            let failure = || self.findings().verdicts.get(&shelf.serial())?.failure.clone();
            overview.failure = overview.failure.or_else(failure);
        }
        let findings = &mut *self.findings();
        findings.verdicts.retain(|serial, _| serials.contains(serial));
        let overview = Arc::new(overview);
        findings.overview = Some((catalog.version(), overview.clone()));
        Ok(overview)
    }

    pub(super) fn picks<'a>(&self, shelf: Shelf<'a>) -> Vec<Item<'a>> {
        let verdicts = &mut self.findings().verdicts;
        let verdicts = verdicts.entry(shelf.serial()).or_insert_with(|| self.judge(shelf));
        let picked = shelf.items().zip(&verdicts.are_picked).filter(|(_, is_picked)| **is_picked);
        picked.map(|(item, _)| item).collect()
    }

    fn judge(&self, shelf: Shelf<'_>) -> Verdicts {
        let mut failure = None;
        let is_picked = |Item { device, .. }: Item<'_>| {
            let subject = Subject::new(device);
            // The class's come first, so a request's own meet only devices of their class.
            self.selectors.iter().all(|selector| {
                selector.selects(&subject).unwrap_or_else(|error| {
                    let error = &error[..error.floor_char_boundary(MAX_ERROR_BYTES)];
                    failure
                        .get_or_insert_with(|| format!("fails on device {}: {error}", device.id));
                    false
                })
            })
        };
        Verdicts { are_picked: shelf.items().map(is_picked).collect(), failure }
    }
}

impl PartialEq for Selection {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Selection {}

impl Hash for Selection {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        std::ptr::hash(self, hasher);
    }
}
