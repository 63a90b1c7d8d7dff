//! What the scheduler hears, and who takes note of it.

use std::mem::{discriminant, take};
use std::sync::Arc;

use allot_model::{Name, Window};
use strum::EnumCount;

use super::gang_shape::GroupApi;
use super::{Phase, Scheduler};
use crate::config::Parsed;
use crate::object::{
    BatchJob, Budget, Change, CsiNode, DeviceClaim, DeviceClass, LeaderWorkerSet, Namespace, Node,
    Pod, PodGroup, PriorityClass, Slice, StorageClass, Volume, VolumeClaim,
};
use crate::rules::Storage;
use crate::write::{Refusal, Subject, Write};

/// The kinds of [`News`] that have to come before anything is decided: all but `Written` and `Ran`.
pub(super) const SOURCES: usize = News::COUNT - 2;

#[derive(EnumCount)]
pub(crate) enum News {
    Pods(Change<Pod>),
    Nodes(Change<Node>),
    Namespaces(Change<Namespace>),
    Budgets(Change<Budget>),
    PodGroups(Change<PodGroup>),
    OlderPodGroups(Change<PodGroup>),
    VolcanoGroups(Change<PodGroup>),
    LeaderWorkerSets(Change<LeaderWorkerSet>),
    PriorityClasses(Change<PriorityClass>),
    Claims(Change<VolumeClaim>),
    Volumes(Change<Volume>),
    StorageClasses(Change<StorageClass>),
    CsiNodes(Change<CsiNode>),
    BatchJobs(Change<BatchJob>),
    Slices(Change<Slice>),
    DeviceClasses(Change<DeviceClass>),
    DeviceClaims(Change<DeviceClaim>),
    Config(Arc<Parsed>),
    /// Absent while there has been no valid list.
    Windows(Option<Vec<Window>>),
    Written(Box<Write>, Result<(), Refusal>),
    Ran(Subject, Result<(), Refusal>),
}

/// What the scheduler's thread is sent.
pub(crate) enum Message {
    News(News),
    Question(Box<dyn FnOnce(&mut Scheduler) + Send>),
}

impl Scheduler {
    pub(crate) fn handle(&mut self, news: News) {
        if self.phase == Phase::Listing {
            self.heard.insert(discriminant(&news));
        }
        let changed = match news {
            News::Pods(change) => return self.hear_of_pods(change),
            News::Written(write, outcome) => return self.hear_of_write(*write, outcome),
            News::Ran(subject, outcome) => return self.hear_of_errand(subject, outcome),
            News::BatchJobs(change) => return self.hear_of_batch_jobs(change),
            News::Slices(change) => return self.hear_of_slices(change),
            News::DeviceClasses(change) => return self.hear_of_device_classes(change),
            News::DeviceClaims(change) => return self.hear_of_device_claims(change),
            News::Windows(declared) => return self.windows.declare(declared),
            News::Config(config) => return self.configure(&config),
            News::Nodes(change) => {
                let changed = change.apply(&mut self.rules.lock().nodes);
                self.agenda.nodes.extend(changed.iter().cloned());
                for node in &changed {
                    self.errands.review(Subject::Node(node.clone()));
                }
                changed
            }
            News::Namespaces(change) => {
                let changed = change.apply(&mut self.rules.lock().namespaces);
                if !changed.is_empty() && self.is_ready() {
                    self.resubmit(|pod| changed.contains(&pod.metadata.namespace));
                    self.leave_recovery(|pod| changed.contains(&pod.metadata.namespace));
                }
                changed
            }
            News::Budgets(change) => {
                let rules = &mut *self.rules.lock();
                let changed = change.apply(&mut rules.budgets);
                let budgets = changed.iter().filter_map(|key| rules.budgets.get(key));
                rules.profiles.track_keys_of(budgets.filter_map(Budget::selector));
                changed
            }
            News::PodGroups(change) => self.hear_of_pod_groups(GroupApi::Coscheduling, change),
            News::OlderPodGroups(change) => {
                self.hear_of_pod_groups(GroupApi::OlderCoscheduling, change)
            }
            News::VolcanoGroups(change) => self.hear_of_pod_groups(GroupApi::Volcano, change),
            News::LeaderWorkerSets(change) => change.apply(&mut self.leader_worker_sets),
            News::PriorityClasses(change) => change.apply(&mut self.priority_classes),
            News::Claims(change) => self.change_storage(|all| change.apply(&mut all.claims)),
            News::Volumes(change) => self.change_storage(|all| change.apply(&mut all.volumes)),
            News::StorageClasses(change) => {
                self.change_storage(|all| change.apply(&mut all.classes))
            }
            News::CsiNodes(change) => self.change_storage(|all| change.apply(&mut all.csi_nodes)),
        };
        if !changed.is_empty() {
            self.rules.lock().forget_survey();
            self.agenda.recheck = true;
            self.wake_awaiting_objects();
        }
    }

    fn change_storage(&mut self, change: impl FnOnce(&mut Storage) -> Vec<Name>) -> Vec<Name> {
        let storage = &mut self.rules.lock().storage;
        let changed = change(storage);
        storage.drop_shown();
        changed
    }

    pub(super) fn wake_awaiting_objects(&mut self) {
        self.agenda.pods.extend(take(&mut self.awaiting_objects));
    }
}
