//! Kubernetes' rules on where a pod may run and whether it may be evicted: the engine's check.

mod budgets;
mod devices;
mod preferences;
mod profile;
mod residents;
mod survey;
mod ties;
mod volumes;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use allot_engine::{Check, Class, Supposition};
use allot_model::{AttemptId, JobId, Name};

use crate::devices::{Devices, Ended};
use crate::object::{Budget, Namespace, Node, Table, Taint};
use preferences::Neighbours;
use profile::Profiles;
pub(crate) use profile::{ClassRef, Presence, Profile};
use residents::Residents;
pub(crate) use residents::{Guard, Occupant};
use survey::Survey;
use ties::Ties;
pub(crate) use volumes::{Provision, Readiness, Storage};

/// Shared by the engine and its driver, on one thread. Neither holds it while calling the other.
#[derive(Debug, Default)]
pub(crate) struct SharedRules(Mutex<Rules>);

#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub(crate) nodes: Table<Node>,
    pub(crate) namespaces: Table<Namespace>,
    pub(crate) budgets: Table<Budget>,
    pub(crate) storage: Storage,
    pub(crate) devices: Devices,
    pub(crate) profiles: Profiles,
    pub(crate) ties: Ties,
    residents: Residents,
    /// Cached for the class that was last asked about. Any change to what it counts must clear it.
    survey: Option<(Class, Survey)>,
    /// The same for the class that was last weighed, except that it follows pods as they come and go.
    neighbours: Option<Neighbours>,
}

/// A pod that a supposition adds (1) or takes away (-1), and its node.
type SupposedChange<'a> = (&'a Presence, &'a str, i64);

impl SharedRules {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Rules> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Rules {
    /// Call this when the labels or taints of nodes or namespaces have changed.
    pub(crate) fn forget_survey(&mut self) {
        (self.survey, self.neighbours) = (None, None);
    }

    /// Records who is on a node, or replaces what was recorded. Returns whether that is news.
    pub(crate) fn record(&mut self, who: Occupant, node: &Name, presence: Arc<Presence>) -> bool {
        let known = self.residents.get(who);
        if known.is_some_and(|known| (&known.node, &known.presence) == (node, &presence)) {
            return false;
        }
        let guard = known.map_or(Guard::None, |known| known.guard);
        self.remove(who);
        self.recount_neighbours(&presence, node, 1);
        self.residents.add(who, node, presence, guard);
        true
    }

    pub(crate) fn remove(&mut self, who: Occupant) {
        if let Some(gone) = self.residents.remove(who) {
            self.recount_neighbours(&gone.presence, &gone.node, -1);
        }
        self.survey = None;
    }

    /// Sets what protects a pod from eviction. Returns whether that has changed.
    pub(crate) fn guard(&mut self, attempt: AttemptId, guard: Guard) -> bool {
        self.residents.guard(Occupant::Attempt(attempt), guard)
    }

    /// The class and the node are known for as long as the engine asks about them.
    fn look_up(&self, class: Class, node: &str) -> Result<(&Profile, &Node), Name> {
        self.profiles.get(class).zip(self.nodes.get(node)).ok_or_else(|| "gone".into())
    }

    fn admits(&self, class: Class, node: &str) -> Result<(), Name> {
        let (profile @ Profile { constraints, .. }, node) = self.look_up(class, node)?;
        match constraints.untolerated(&node.taints) {
            Some(taint) if taint.key == Taint::CORDON => Err("cordoned".into()),
            Some(taint) => Err(format!("tainted {}", taint.key).into()),
            None if constraints.selects(&node.metadata) => self.admits_devices(profile, node),
            None => Err("outside its node selector or affinity".into()),
        }
    }

    fn allows(&mut self, class: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name> {
        let mut survey = self.survey.take().filter(|(surveyed, _)| *surveyed == class);
        let verdict = self.judge(class, node, supposed, &mut survey);
        self.survey = survey;
        verdict
    }

    fn judge(
        &self,
        class: Class,
        name: &str,
        supposed: Supposition<'_>,
        survey: &mut Option<(Class, Survey)>,
    ) -> Result<(), Name> {
        let (profile, node) = self.look_up(class, name)?;
        let own = &profile.presence;
        let is_holder = !own.ports.is_empty() || !own.claims.is_empty();
        let depends_on_others =
            is_holder || profile.constraints.required_selectors().next().is_some();
        // In most gangs no rule relates one pod to another, so whole groups can be skipped.
        let added = supposed.added.chunk_by(|one, next| one.0 == next.0).filter_map(|alike| {
            let other = &*self.profiles.get(alike[0].0)?.presence;
            let matters = depends_on_others || !other.anti_affinity.is_empty();
            matters.then(|| alike.iter().map(move |(_, node)| (other, *node, 1)))
        });
        let removed = supposed.removed.iter().filter_map(|attempt| {
            let resident = self.residents.get(Occupant::Attempt(*attempt))?;
            Some((&*resident.presence, &*resident.node, -1))
        });
        let changes: Vec<SupposedChange<'_>> = added.flatten().chain(removed).collect();
        if is_holder {
            let mut neighbours: Vec<_> =
                self.residents.holders_on(name, supposed.removed).collect();
            let joining = changes.iter().filter(|(_, at, sign)| *at == name && *sign > 0);
            neighbours.extend(joining.map(|(presence, ..)| *presence));
            let mut taken = neighbours.iter().flat_map(|neighbour| &neighbour.ports);
            if let Some(port) = taken.find(|port| own.ports.iter().any(|it| it.clashes_with(port)))
            {
                return Err(format!("with port {} taken", port.number).into());
            }
            self.judge_volumes(own, node, &neighbours, &changes)?;
        }
        let (_, survey) = survey.get_or_insert_with(|| (class, Survey::take(self, profile)));
        survey.judge(self, profile, node, &changes)
    }
}

impl Check for SharedRules {
    fn admits(&self, class: Class, node: &str) -> Result<(), Name> {
        self.lock().admits(class, node)
    }

    fn allows(&self, class: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name> {
        let mut rules = self.lock();
        rules.allows(class, node, supposed)?;
        rules.allows_devices(class, node, supposed, Ended::These(supposed.removed))
    }

    fn will_allow(&self, class: Class, node: &str, supposed: Supposition<'_>) -> Result<(), Name> {
        let mut rules = self.lock();
        rules.allows(class, node, supposed)?;
        rules.allows_devices(class, node, supposed, Ended::All)
    }

    fn lets_go(&self, attempts: &[AttemptId]) -> bool {
        self.lock().lets_go(attempts)
    }

    fn dislikes(&self, class: Class, nodes: &[&str], supposed: Supposition<'_>) -> Vec<u32> {
        self.lock().dislikes(class, nodes, supposed)
    }

    fn may_force(&self, attempt: AttemptId) -> bool {
        self.lock().may_force(attempt)
    }

    fn may_try(&self, class: Class) -> bool {
        self.lock().may_try(class)
    }

    fn goes_singly(&self, job: JobId) -> bool {
        self.lock().ties.goes_singly(job)
    }

    fn dependents(&self, attempt: AttemptId) -> Vec<AttemptId> {
        self.lock().ties.dependents(attempt)
    }

    fn entered(&self, attempt: AttemptId, class: Class, node: &Name) {
        let rules = &mut *self.lock();
        if let Some(Profile { presence, constraints }) = rules.profiles.get(class) {
            rules.devices.enter(attempt, constraints.devices.as_ref(), node);
            let presence = presence.clone();
            rules.record(Occupant::Attempt(attempt), node, presence);
        }
    }

    fn left(&self, attempt: AttemptId) {
        let mut rules = self.lock();
        rules.devices.leave(attempt);
        rules.ties.remove(attempt);
        rules.remove(Occupant::Attempt(attempt));
    }
}
