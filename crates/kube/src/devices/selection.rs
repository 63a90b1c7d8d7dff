//! Which devices a class and a request's own selectors pick, worked out once for each device.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};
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
const STEPS_PER_SHELF: u64 = 10;
/// How long a selection is kept though no pod has it, since like pods tend to follow.
const KEPT_SECONDS: u64 = 600;
/// An error may quote a value, which a selector can make large.
const MAX_ERROR_BYTES: usize = 200;

/// Equal expressions share one selection, so two selections are compared by their addresses.
#[derive(Debug)]
pub(super) struct Selection {
    selectors: Vec<Selector>,
    findings: Mutex<Findings>,
}

#[derive(Debug, Default)]
struct Findings {
    /// By a shelf's serial.
    verdicts: HashMap<u64, Verdicts>,
    /// The serial of the last shelf that `witnesses` takes in.
    surveyed: u64,
    /// The serials of the shelves of which each fact is true. Some of those may have gone.
    witnesses: BTreeMap<Fact, Vec<u64>>,
    /// With the version of the catalog that it is of.
    overview: Option<(u64, Arc<Overview>)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fact {
    Picks(Option<Name>),
    PicksNetworked,
    Fails,
}

#[derive(Debug, Default)]
struct Verdicts {
    /// For each device of the shelf that has been tried, whether it is picked.
    are_picked: Vec<bool>,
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

    /// It looks only at the shelves that are new to it.
    fn survey(&self, catalog: &Catalog, share: &mut Share) -> Result<Arc<Overview>, Hindrance> {
        let findings = &mut *self.findings();
        if let Some((version, overview)) = &findings.overview
            && *version == catalog.version()
        {
            return Ok(overview.clone());
        }
        let steps = STEPS_PER_DEVICE + self.selectors.iter().map(Selector::steps).sum::<u64>();
        for shelf in catalog.shelves_after(findings.surveyed) {
            share.spend(STEPS_PER_SHELF)?;
            let verdicts = findings.verdicts.entry(shelf.serial()).or_default();
            for item in shelf.items().skip(verdicts.are_picked.len()) {
                share.spend(steps)?;
                self.judge(item, verdicts);
            }
            for fact in verdicts.facts(shelf) {
                findings.witnesses.entry(fact).or_default().push(shelf.serial());
            }
            findings.surveyed = shelf.serial();
        }
        let overview = Arc::new(findings.sum_up(catalog));
        findings.overview = Some((catalog.version(), overview.clone()));
        Ok(overview)
    }

    pub(super) fn picks<'a>(&self, shelf: Shelf<'a>) -> Vec<Item<'a>> {
        let mut findings = self.findings();
        let verdicts = findings.verdicts.entry(shelf.serial()).or_default();
        for item in shelf.items().skip(verdicts.are_picked.len()) {
            self.judge(item, verdicts);
        }
        verdicts.picked(shelf).collect()
    }

    fn judge(
        &self,
        Item { device, .. }: Item<'_>,
        Verdicts { are_picked, failure }: &mut Verdicts,
    ) {
        let subject = Subject::new(device);
        // The class's come first, so a request's own meet only devices of their class.
        are_picked.push(self.selectors.iter().all(|selector| {
            selector.selects(&subject).unwrap_or_else(|error| {
                let error = &error[..error.floor_char_boundary(MAX_ERROR_BYTES)];
                failure.get_or_insert_with(|| format!("fails on device {}: {error}", device.id));
                false
            })
        }));
    }
}

impl Verdicts {
    fn picked<'a>(&self, shelf: Shelf<'a>) -> impl Iterator<Item = Item<'a>> {
        shelf
            .items()
            .zip(&self.are_picked)
            .filter_map(|(item, is_picked)| is_picked.then_some(item))
    }

    fn facts(&self, shelf: Shelf<'_>) -> BTreeSet<Fact> {
        let mut facts = BTreeSet::new();
        if self.failure.is_some() {
            facts.insert(Fact::Fails);
        }
        for item in self.picked(shelf).filter(|item| !item.device.is_left_alone) {
            facts.insert(Fact::Picks(item.resource.cloned()));
            if shelf.is_networked() {
                facts.insert(Fact::PicksNetworked);
            }
        }
        facts
    }
}

impl Findings {
    /// One witness of a fact is enough, so shelves that have gone are swept out only now and then.
    fn sum_up(&mut self, catalog: &Catalog) -> Overview {
        if self.verdicts.len() > 2 * catalog.shelf_count() {
            self.verdicts.retain(|serial, _| catalog.has_shelf(*serial));
            for serials in self.witnesses.values_mut() {
                serials.retain(|serial| catalog.has_shelf(*serial));
            }
        }
        let mut overview = Overview::default();
        for (fact, serials) in &mut self.witnesses {
            while serials.pop_if(|serial| !catalog.has_shelf(*serial)).is_some() {}
            let Some(verdicts) = serials.last().and_then(|it| self.verdicts.get(it)) else {
                continue;
            };
            match fact {
                Fact::Picks(resource) => _ = overview.resources.insert(resource.clone()),
                Fact::PicksNetworked => overview.has_networked = true,
                Fact::Fails => overview.failure.clone_from(&verdicts.failure),
            }
        }
        overview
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::object::{Change, Slice};

    fn slice(name: &str, driver: &str, devices: usize) -> Box<Slice> {
        let devices = Vec::from_iter((0..devices).map(|at| json!({"name": at.to_string()})));
        let spec =
            json!({"driver": driver, "nodeName": name, "pool": {"name": name}, "devices": devices});
        from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap()
    }

    #[test]
    fn a_share_may_end_within_a_slice() {
        let mut catalog = Catalog::default();
        catalog.change(Change::Put(slice("a", "one", 128)));
        let twenty = format!("{:?}", Vec::from_iter(0..20));
        let costly = format!("true || {twenty}.exists(a, {twenty}.exists(b, a + b == 0))");
        let selection = Selection::compile(&vec![costly.into(); 32]).unwrap();
        let has_finished = || selection.survey(&catalog, &mut Share::default()).is_ok();
        assert!(!has_finished());
        assert!((0..9).any(|_| has_finished()));
    }

    #[test]
    fn a_survey_follows_the_slices_that_change_and_looks_at_no_other() {
        let (mut catalog, mut share) = (Catalog::default(), Share::default());
        let selection = Selection::compile(&[]).unwrap();
        let mut resources_after = |change| {
            catalog.change(change);
            selection.survey(&catalog, &mut share).unwrap().resources.len()
        };
        // To look at all of them each time would take more than the share.
        for number in 0..2000 {
            assert_eq!(resources_after(Change::Put(slice(&number.to_string(), "one", 1))), 1);
        }
        assert_eq!(resources_after(Change::Put(slice("a", "two", 1))), 2);
        assert_eq!(resources_after(Change::Put(slice("b", "two", 1))), 2);
        assert_eq!(resources_after(Change::Gone(slice("b", "two", 1))), 2);
        assert_eq!(resources_after(Change::Gone(slice("a", "two", 1))), 1);
        assert_eq!(resources_after(Change::All(Vec::new())), 0);
        assert!(selection.findings().verdicts.is_empty());
    }
}
