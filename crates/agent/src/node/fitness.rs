//! What the node can do just now: by its own checks, the operator's, and the GPU driver's word.

use std::sync::Arc;
use std::time::Duration;

use allot_model::NodeSpec;
use tokio::time::timeout;
use tracing::{info, warn};

use crate::Options;
use crate::checkup::{self, Findings};
use crate::gpu::{self, Gpus, Listing, Seats, Share};
use crate::health::{self, Verdict};
use crate::machine::Machine;
use crate::monitor::Monitor;
use crate::slot::Preparer;

/// The server gives up on the tasks of a node that stays away.
const PATIENCE_WITH_TASKS: Duration = Duration::from_secs(3);

pub(super) struct Fitness {
    machine: Arc<Machine>,
    checkup: Monitor<Findings>,
    health: Monitor<Verdict>,
    driver: Monitor<Listing>,
    gpus: Gpus,
    /// Each is logged when it arises, and not again.
    problems: Vec<String>,
}

impl Fitness {
    /// Waits for the driver's first word. With `has_tasks`, GPUs keep the numbers that they had.
    pub(super) async fn start(
        options: &Options,
        machine: Arc<Machine>,
        preparer: Arc<Preparer>,
        has_tasks: bool,
    ) -> Self {
        let checkup = checkup::monitor(machine.clone(), preparer);
        let health = health::monitor(options.health.clone(), machine.spec.name.clone());
        let mut driver = gpu::monitor(options.gpu_subcommand);
        let earlier = machine.folder.seats().filter(|_| has_tasks);
        let seats = Seats::new(Share::of_this_process(&options.node.resources), earlier);
        let patience = if has_tasks { PATIENCE_WITH_TASKS } else { Duration::MAX };
        let _ = timeout(patience, driver.changed()).await;
        let gpus = Gpus::new(seats, driver.latest(), machine.is_fenced);
        let mut fitness = Self { machine, checkup, health, driver, gpus, problems: Vec::new() };
        fitness.keep_seats();
        fitness.gather_problems();
        fitness
    }

    /// It is safe to cancel.
    pub(super) async fn changed(&mut self) {
        tokio::select! {
            () = self.checkup.changed() => {}
            () = self.health.changed() => {}
            () = self.driver.changed() => {
                self.gpus.update(self.driver.latest());
                self.keep_seats();
            }
        }
        self.gather_problems();
    }

    /// Something has gone wrong, so the node's own checks run now.
    pub(super) fn doubt(&self) {
        self.checkup.doubt();
    }

    /// A task with a GPU has failed, so the next should not get that GPU unchecked for long.
    pub(super) fn doubt_gpus(&self) {
        self.driver.doubt();
    }

    pub(super) fn gpus(&self) -> &Gpus {
        &self.gpus
    }

    pub(super) fn spec(&self) -> NodeSpec {
        self.gpus.describe(self.machine.spec.clone())
    }

    pub(super) fn takes_work(&self) -> bool {
        self.checkup.latest().unfit.is_none() && self.health.latest() == Verdict::Sound
    }

    /// The gravest first.
    pub(super) fn problems(&self) -> Vec<String> {
        self.problems.clone()
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = [self.machine.notes.clone(), self.gpus.notes()].concat();
        if self.health.latest() == Verdict::Awaited {
            notes.push("waits for its first health check".into());
        }
        notes
    }

    fn gather_problems(&mut self) {
        let Findings { unfit, warnings } = self.checkup.latest();
        let mut problems = Vec::from_iter(unfit);
        if let Verdict::Unsound(message) = self.health.latest() {
            problems.push(message);
        }
        problems.extend(self.gpus.problems().into_iter().chain(warnings));
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            warn!(problem, "this node has a problem");
        }
        if problems.is_empty() && !self.problems.is_empty() {
            info!("this node has no problem any more");
        }
        self.problems = problems;
    }

    fn keep_seats(&self) {
        let (folder, seats) = (&self.machine.folder, self.gpus.seats());
        if folder.seats().map_or(!seats.is_empty(), |kept| kept != *seats)
            && let Err(error) = folder.keep_seats(seats)
        {
            warn!(%error, "cannot note the GPUs' numbers, which the next agent would need");
        }
    }
}
