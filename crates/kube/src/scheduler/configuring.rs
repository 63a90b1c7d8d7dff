//! What follows from a new configuration, and what would.

use std::sync::Arc;

use allot_engine::Input;
use allot_model::api::{Error, ErrorCode};
use allot_model::{Config, ConfigDryRun};

use super::Scheduler;

impl Scheduler {
    pub(super) fn configure(&mut self, config: Arc<Config>) {
        self.tell(Input::Configure(&config));
        self.config = config;
        self.doubt_restarts();
        self.wake_awaiting_objects();
    }

    /// Gives the work to be done, on a copy of the engine and away from the scheduler's thread.
    pub(crate) fn dry_run_config(
        &self,
        config: Config,
    ) -> impl FnOnce() -> Result<ConfigDryRun, Error> + use<> {
        let (engine, now) = (self.engine.clone(), self.now);
        move || {
            let changes = engine.dry_run_config(now, &config);
            changes.map_err(|rejection| Error::new(ErrorCode::Invalid, rejection.to_string()))
        }
    }
}
