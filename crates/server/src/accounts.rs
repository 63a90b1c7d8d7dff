//! Finds out whether any node could run a user's tasks, so that they hear at submission if not.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_model::Name;
use futures_util::{StreamExt, stream};
use tokio::time::{Instant, timeout};

use crate::scheduler::Connection;
use crate::term::Term;

const NODES_AT_ONCE: usize = 16;
/// A slow directory must not hold a submission up.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long it is remembered that a user needs no warning.
const ALL_CLEAR_KEPT: Duration = Duration::from_secs(600);
/// Short, since whoever is warned will have it put right and try again.
const WARNING_KEPT: Duration = Duration::from_secs(5);

/// For each user who has been asked about: until when the answer holds, and the warning.
#[derive(Default)]
pub(crate) struct Accounts(Mutex<HashMap<Name, (Instant, Option<String>)>>);

impl Accounts {
    pub(crate) async fn warning(&self, term: &Term, user: &Name) -> Option<String> {
        let now = Instant::now();
        if let Some((_, warning)) = self.answers().get(user).filter(|(until, _)| now < *until) {
            return warning.clone();
        }
        // Noted before asking, so that submissions which come meanwhile do not ask too.
        self.answers().insert(user.clone(), (now + WARNING_KEPT, None));
        let nodes = term.scheduler.read(|scheduler| scheduler.nodes_to_ask()).await.ok()??;
        let warning = timeout(PATIENCE, ask(term, user, nodes)).await.ok().flatten();
        let kept = if warning.is_some() { WARNING_KEPT } else { ALL_CLEAR_KEPT };
        let mut answers = self.answers();
        answers.retain(|_, (until, _)| now < *until);
        answers.insert(user.clone(), (now + kept, warning.clone()));
        warning
    }

    fn answers(&self) -> MutexGuard<'_, HashMap<Name, (Instant, Option<String>)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// It stops at the first node that has the account, or does not answer.
async fn ask(term: &Term, user: &Name, nodes: Vec<Connection>) -> Option<String> {
    let question = async |node| term.switchboard.link(node)?.fault_of_user(user.clone()).await;
    let mut answers = stream::iter(nodes).map(question).buffer_unordered(NODES_AT_ONCE);
    let mut last = None;
    while let Some(fault) = answers.next().await {
        last = Some(fault?);
    }
    Some(format!("no connected node can run the tasks of {user} ({})", last?))
}
