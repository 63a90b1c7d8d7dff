//! Which pods may be evicted without their gang, and which would take others with them.

use std::collections::{BTreeSet, HashMap};

use allot_model::{AttemptId, JobId, Name};

use crate::object::Meta;

#[derive(Debug, Default)]
pub(crate) struct Ties {
    /// The gangs that go singly.
    parted: HashMap<JobId, Parted>,
    pods: HashMap<AttemptId, Kin>,
    /// By the uid of a pod, those that it owns. No set is empty.
    owned: HashMap<Name, BTreeSet<AttemptId>>,
}

#[derive(Debug)]
struct Parted {
    /// The pod that began the gang, such as a driver. The others are of no use without it.
    first: Option<AttemptId>,
    all: Vec<AttemptId>,
}

#[derive(Debug, PartialEq)]
struct Kin {
    uid: Name,
    owner: Option<Name>,
}

impl Ties {
    /// Records the pod that has a seat. Kubernetes deletes it with the pod that owns it.
    pub(crate) fn record(&mut self, attempt: AttemptId, pod: &Meta) {
        let owner = pod.controller.as_ref().filter(|owner| &*owner.kind == "Pod");
        let kin = Kin { uid: pod.uid.clone(), owner: owner.map(|owner| owner.uid.clone()) };
        if self.pods.get(&attempt) != Some(&kin) {
            self.remove(attempt);
            if let Some(owner) = &kin.owner {
                self.owned.entry(owner.clone()).or_default().insert(attempt);
            }
            self.pods.insert(attempt, kin);
        }
    }

    pub(super) fn remove(&mut self, attempt: AttemptId) {
        if let Some(Kin { owner: Some(owner), .. }) = self.pods.remove(&attempt)
            && let Some(owned) = self.owned.get_mut(&owner)
            && owned.remove(&attempt)
            && owned.is_empty()
        {
            self.owned.remove(&owner);
        }
    }

    /// Lets a gang's attempts go singly.
    pub(crate) fn part(&mut self, job: JobId, first: Option<AttemptId>, all: Vec<AttemptId>) {
        self.parted.insert(job, Parted { first, all });
    }

    pub(crate) fn forget(&mut self, job: JobId) {
        self.parted.remove(&job);
    }

    pub(crate) fn goes_singly(&self, job: JobId) -> bool {
        self.parted.contains_key(&job)
    }

    pub(super) fn dependents(&self, attempt: AttemptId) -> Vec<AttemptId> {
        let owned = self.pods.get(&attempt).and_then(|kin| self.owned.get(&kin.uid));
        let mut dependents = owned.cloned().unwrap_or_default();
        if let Some(gang) = self.parted.get(&attempt.job).filter(|it| it.first == Some(attempt)) {
            dependents.extend(&gang.all);
        }
        dependents.remove(&attempt);
        dependents.into_iter().collect()
    }
}
