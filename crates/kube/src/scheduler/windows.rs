//! Gives the engine the windows that are declared, and says what each new one means.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use allot_engine::Input;
use allot_model::{Name, Time, Window, WindowedJob};
use k8s_openapi::jiff::Timestamp;

use super::Scheduler;
use super::report::MAX_MESSAGE;
use crate::write::Event;

/// How many jobs or nodes a notice names of each sort.
const NAMED: usize = 10;

#[derive(Default)]
pub(super) struct Windows {
    /// Those that the engine has been given.
    applied: BTreeMap<Name, Arc<Window>>,
    /// What it is to be given next.
    declared: Option<Vec<Window>>,
    /// The last leader's, which it has announced already.
    recalled: Vec<Window>,
    notices: Vec<Event>,
}

impl Windows {
    /// They hold until a valid list is declared.
    pub(super) fn recalled(recalled: Vec<Window>) -> Self {
        Self { declared: Some(recalled.clone()), recalled, ..Self::default() }
    }

    pub(super) fn declare(&mut self, windows: Option<Vec<Window>>) {
        self.declared = windows.or(self.declared.take());
    }

    pub(super) fn is_empty(&self) -> bool {
        self.applied.is_empty()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Arc<Window>> {
        self.applied.get(name)
    }
}

impl Scheduler {
    /// Call this once nodes and pods have been attended to, since a notice names them.
    pub(super) fn attend_to_windows(&mut self) {
        let Some(declared) = self.windows.declared.take() else { return };
        let to_come = declared.into_iter().filter(|window| self.now < window.until);
        let wanted = BTreeMap::from_iter(to_come.map(|it| (it.name.clone(), Arc::new(it))));
        let recalled = take(&mut self.windows.recalled);
        if wanted == self.windows.applied {
            self.has_news_of_past |= !recalled.is_empty();
            return;
        }
        let before = std::mem::replace(&mut self.windows.applied, wanted.clone());
        self.has_news_of_past = true;
        self.doubt_restarts();
        self.attend();
        for (name, _) in before.iter().filter(|(name, old)| wanted.get(*name) != Some(old)) {
            self.tell(Input::RemoveWindow(name));
        }
        for (_, window) in wanted.iter().filter(|(name, new)| before.get(*name) != Some(new)) {
            self.tell(Input::AddWindow(window));
            if !recalled.contains(window) {
                self.announce(window);
            }
        }
    }

    /// Events about new windows.
    pub(crate) fn take_notices(&mut self) -> Vec<Event> {
        take(&mut self.windows.notices)
    }

    fn announce(&mut self, window: &Window) {
        let effect = self.engine.window_effect(window);
        let (name, from, until) = (&window.name, date(window.from), date(window.until));
        let nodes = format!("{} node{}", effect.nodes, if effect.nodes == 1 { "" } else { "s" });
        let mut message = format!("window {name} keeps {nodes} from {from} until {until}");
        let names = |jobs: &[WindowedJob]| {
            Vec::from_iter(jobs.iter().filter_map(|it| Some(self.jobs.get(&it.job)?.name.clone())))
        };
        let is_unknown = |node: &&Name| !self.rules.lock().nodes.contains_key(*node);
        let unknown = Vec::from_iter(window.nodes.iter().filter(is_unknown).cloned());
        let is_warning = effect.nodes == 0 || !unknown.is_empty() || !effect.cannot_move.is_empty();
        for (words, names) in [
            ("there is no node", unknown),
            ("it cannot move", names(&effect.cannot_move)),
            ("it will evict", names(&effect.evicts)),
        ] {
            if !names.is_empty() {
                message += &format!("; {words} {}", names[..names.len().min(NAMED)].join(", "));
            }
            if names.len() > NAMED {
                message += &format!(" and {} more", names.len() - NAMED);
            }
        }
        tracing::info!("{message}");
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        self.windows.notices.push(Event { is_warning, reason: "WindowAdded", message });
    }
}

pub(super) fn date(time: Time) -> Timestamp {
    let milliseconds = time.milliseconds().try_into().unwrap_or(i64::MAX);
    Timestamp::from_millisecond(milliseconds).unwrap_or(Timestamp::MAX)
}
