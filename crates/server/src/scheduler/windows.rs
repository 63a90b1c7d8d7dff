//! Makes, lists and deletes windows.

use allot_model::Window;
use allot_model::api::WindowStatus;

use super::Scheduler;

impl Scheduler {
    /// Those that have not ended.
    pub(crate) fn windows(&self) -> Vec<Window> {
        self.engine.windows(self.now).cloned().collect()
    }

    pub(crate) fn window_status(&self, window: Window) -> WindowStatus {
        WindowStatus { effect: self.engine.window_effect(&window), window }
    }
}
