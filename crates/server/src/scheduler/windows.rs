//! Makes, lists and deletes windows.

use allot_api::Person;
use allot_engine::Input;
use allot_model::api::{Error, ErrorCode, NewWindow, WindowStatus};
use allot_model::{Invalid, Name, Span, Window, no_such};
use allot_store::{Damage, Subject};

use super::{Scheduler, refusal};

impl Scheduler {
    /// Those that have not ended.
    pub(crate) fn windows(&self) -> Vec<Window> {
        self.engine.windows(self.now).cloned().collect()
    }

    pub(crate) fn window_status(&self, window: Window) -> WindowStatus {
        WindowStatus { effect: self.engine.window_effect(&window), window }
    }

    pub(crate) fn create_window(
        &mut self,
        by: &Person,
        request: NewWindow,
    ) -> Result<WindowStatus, Error> {
        let (is_dry_run, window) = (request.dry_run, request.at(self.now)?);
        self.engine.check_window(&window)?;
        self.check_nodes_of(&window).map_err(|error| error.at("nodes"))?;
        self.check_queues_of(&window).map_err(|error| error.at("queues"))?;
        let status = self.window_status(window.clone());
        if !is_dry_run {
            self.input(Input::AddWindow(&window)).map_err(refusal)?;
            self.recall_ranges_under(&window);
            self.audit(by, format!("created window {}, {}", window.name, self.terms_of(&status)));
            self.round.changes.windows.insert((window.name.clone(), window.from), Some(window));
        }
        Ok(status)
    }

    /// One that is open stays on record, as having ended now.
    pub(crate) fn delete_window(&mut self, by: &Person, name: &Name) -> Result<(), Error> {
        let windows = || self.engine.windows(self.now);
        let Some(window) = windows().find(|window| window.name == *name).cloned() else {
            let known = windows().map(|window| &*window.name);
            return Err(Error::new(ErrorCode::NotFound, no_such("window", name, known)));
        };
        self.inform(Input::RemoveWindow(name));
        self.audit(by, format!("deleted window {name}"));
        let from = window.from;
        let ended = (from < self.now).then_some(Window { until: self.now, ..window });
        self.round.changes.windows.insert((name.clone(), from), ended);
        Ok(())
    }

    pub(super) fn restore_windows(&mut self, windows: Vec<Window>, damage: &mut Vec<Damage>) {
        for window in windows.into_iter().filter(|window| self.now < window.until) {
            if let Err(rejection) = self.engine.handle(self.now, Input::AddWindow(&window)) {
                damage.push(Damage::new(Subject::Window(window.name, window.from), rejection));
            }
        }
    }

    fn check_nodes_of(&self, window: &Window) -> Result<(), Invalid> {
        match window.nodes.iter().find(|name| !self.nodes.contains_key(*name)) {
            Some(name) => Err(Invalid::new(self.no_such_node(name).message)),
            None => Ok(()),
        }
    }

    /// A queue that is made on demand need not exist yet.
    fn check_queues_of(&self, window: &Window) -> Result<(), Invalid> {
        let others =
            Vec::from_iter(window.queues.iter().filter(|path| !self.config.provides_for(path)));
        if others.is_empty() {
            return Ok(());
        }
        let queues = self.queues();
        let known = || queues.iter().map(|queue| &*queue.name);
        match others.into_iter().find(|path| !known().any(|name| name == *path)) {
            Some(path) => Err(Invalid::new(no_such("queue", path, known()))),
            None => Ok(()),
        }
    }

    fn recall_ranges_under(&mut self, window: &Window) {
        let busy = self.nodes.iter().filter(|(_, node)| !node.attempts.is_empty());
        let kept = busy
            .filter(|(_, node)| window.keeps(&node.record.change.applied_to(&node.record.spec)));
        for name in Vec::from_iter(kept.map(|(name, _)| name.clone())) {
            self.give_way();
            self.recall_ranges_on(&name);
        }
    }

    fn terms_of(&self, WindowStatus { window, effect }: &WindowStatus) -> String {
        let nodes =
            if effect.nodes == 1 { "1 node".into() } else { format!("{} nodes", effect.nodes) };
        let whom =
            if window.queues.is_empty() { "nobody".into() } else { window.queues.join(", ") };
        let wait = Span::from_seconds((window.from - self.now).milliseconds().div_ceil(1000));
        let length = window.until - window.from;
        format!("which opens in {wait} and keeps {nodes} for {whom} for {length}")
    }
}
