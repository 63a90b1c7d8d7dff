//! What is on its way arrives late, in part, out of order or not at all.

use fastrand::Rng;

use super::cluster::Cluster;
use crate::scheduler::News;
use crate::write::{Action, Refusal};

impl Cluster {
    pub(super) fn deliver_some_news(&mut self, random: &mut Rng) {
        let count = random.usize(..=self.changes.len());
        let news = Vec::from_iter(self.changes.drain(..count));
        self.step(news);
    }

    /// One in ten is refused, and one in ten takes effect and loses its answer.
    pub(super) fn perform_some_write(&mut self, random: &mut Rng) {
        if self.writes.is_empty() {
            return;
        }
        let write = self.writes.swap_remove(random.usize(..self.writes.len()));
        let refusal = |is_final| Err(Refusal { is_final, message: "a fault".to_owned() });
        // Binding a pod that is bound gives a conflict, which is not final.
        let pod = self.objects.get(&*write.target.name);
        let is_conflict = matches!(write.action, Action::Bind { .. })
            && pod.is_some_and(|pod| pod["spec"]["nodeName"].is_string());
        let outcome = match random.u32(0..10) {
            0 => refusal(random.bool() && !is_conflict),
            1 => self.perform(&write).and(refusal(false)),
            _ => self.perform(&write),
        };
        self.answers.push(News::Written(Box::new(write), outcome));
    }

    pub(super) fn deliver_some_answer(&mut self, random: &mut Rng) {
        if !self.answers.is_empty() {
            let answer = self.answers.swap_remove(random.usize(..self.answers.len()));
            self.step([answer]);
        }
    }
}
