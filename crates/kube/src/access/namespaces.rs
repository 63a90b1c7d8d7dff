//! In which namespaces a user may list pods.
//!
//! Kubernetes cannot list them, and only answers for one at a time. So each is asked about once,
//! and after that a request waits only for those that it is let into. The others are asked about
//! again beside it, and the more there are, the less often.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use allot_api::Sight;
use allot_model::Name;
use allot_model::api::{Error, ErrorCode};
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::pace::Pace;
use super::recent::Recent;
use super::{TRUSTED_FOR, ask, tenant_of};

/// For all users together, and as many again to renew what they have been let into.
const REVIEWS_PER_SECOND: u32 = 200;
/// How many reviews one user has under way at once, and one tenant in searches.
const AT_ONCE: usize = 8;
const MAX_USERS: usize = 512;
/// A denial holds for this long times the number of namespaces, and for at least `TRUSTED_FOR`.
const DENIED_FOR_EACH: Duration = Duration::from_millis(300);
/// How long a request waits for the answers that it needs.
const PATIENCE: Duration = Duration::from_secs(20);
/// How long it waits for old denials to be reviewed, which it can do without.
const PATIENCE_FOR_DENIALS: Duration = Duration::from_millis(500);
/// To Kubernetes, the namespace with no name means all of them.
const EVERYWHERE: &str = "";
/// These fields differ from token to token. If they were part of the key, each token of one service
/// account would cost a review of every namespace.
const OF_ONE_TOKEN: [&str; 5] = ["credential-id", "pod-name", "pod-uid", "node-name", "node-uid"];

pub(super) struct Namespaces {
    reviewer: Arc<Reviewer>,
    /// By all that an authorizer is told of the user.
    users: Recent<String, Arc<Rights>>,
    /// By tenant.
    places: Recent<String, Arc<Semaphore>>,
}

struct Reviewer {
    api: Api<SubjectAccessReview>,
    searches: Pace,
    renewals: Pace,
}

struct Rights {
    user: Arc<UserInfo>,
    /// Its tenant's places in the line of searches.
    places: Arc<Semaphore>,
    /// Held while a request asks, so that the same user's other requests use its answers.
    asking: tokio::sync::Mutex<()>,
    /// By namespace. They are put here as they come, so a request that gives up loses none.
    verdicts: Mutex<HashMap<Name, Verdict>>,
}

#[derive(Clone, Copy)]
struct Verdict {
    is_allowed: bool,
    asked: Instant,
}

impl Namespaces {
    pub(super) fn new(client: Client) -> Self {
        let [searches, renewals] = [REVIEWS_PER_SECOND; 2].map(Pace::new);
        let reviewer = Arc::new(Reviewer { api: Api::all(client), searches, renewals });
        Self { reviewer, users: Recent::new(MAX_USERS), places: Recent::new(MAX_USERS) }
    }

    pub(super) async fn sight_of(
        &self,
        user: &Arc<UserInfo>,
        all: impl Future<Output = Result<Vec<Name>, Error>>,
    ) -> Result<Sight, Error> {
        let user = Arc::new(without_token(user));
        let rights = self.users.get_or_put(format!("{user:?}"), || {
            let tenant = tenant_of(user.username.as_deref().unwrap_or_default()).to_owned();
            let places = self.places.get_or_put(tenant, || Arc::new(Semaphore::new(AT_ONCE)));
            Arc::new(Rights {
                user,
                places,
                asking: Default::default(),
                verdicts: Mutex::default(),
            })
        });
        timeout(PATIENCE, self.find(&rights, all)).await.unwrap_or_else(|_| {
            let message = "your namespaces are still being looked for; try again";
            Err(Error::new(ErrorCode::Unavailable, message))
        })
    }

    #[cfg(test)]
    pub(super) fn age_by(&self, span: Duration) {
        for rights in self.users.values() {
            rights.verdicts().values_mut().for_each(|verdict| verdict.asked -= span);
        }
    }

    async fn find(
        &self,
        rights: &Arc<Rights>,
        all: impl Future<Output = Result<Vec<Name>, Error>>,
    ) -> Result<Sight, Error> {
        let _asking = rights.asking.lock().await;
        let everywhere = [Name::from(EVERYWHERE)];
        let (unsure, denied) = rights.take_due(&everywhere, TRUSTED_FOR);
        self.reviewer.review(rights, [unsure, denied].concat()).await?;
        if !rights.allowed(&everywhere).is_empty() {
            return Ok(Sight::Everything);
        }
        let all = all.await?;
        rights.forget_all_but(&all);
        let denied_for = TRUSTED_FOR.max(DENIED_FOR_EACH * all.len() as u32);
        let (unsure, denied) = rights.take_due(&all, denied_for);
        self.reviewer.review(rights, unsure).await?;
        if !denied.is_empty() {
            let (reviewer, rights) = (self.reviewer.clone(), rights.clone());
            let beside = tokio::spawn(async move { reviewer.review(&rights, denied).await });
            // Until it has an answer, the denial holds.
            _ = timeout(PATIENCE_FOR_DENIALS, beside).await;
        }
        let own = rights.allowed(&all);
        if own.is_empty() {
            let name = rights.user.username.as_deref().unwrap_or_default();
            let message = format!("{name} may list pods in no namespace, and so sees nothing here");
            return Err(Error::new(ErrorCode::Forbidden, message));
        }
        Ok(Sight::Namespaces(Arc::new(own)))
    }
}

fn without_token(user: &UserInfo) -> UserInfo {
    let mut user = user.clone();
    if let Some(extra) = &mut user.extra {
        for key in OF_ONE_TOKEN {
            extra.remove(&format!("authentication.kubernetes.io/{key}"));
        }
    }
    user
}

impl Rights {
    fn verdicts(&self) -> MutexGuard<'_, HashMap<Name, Verdict>> {
        self.verdicts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn allowed(&self, among: &[Name]) -> BTreeSet<Name> {
        let verdicts = self.verdicts();
        let is_allowed = |name: &&Name| verdicts.get(*name).is_some_and(|it| it.is_allowed);
        among.iter().filter(is_allowed).cloned().collect()
    }

    /// `all` is in order.
    fn forget_all_but(&self, all: &[Name]) {
        self.verdicts().retain(|name, _| **name == *EVERYWHERE || all.binary_search(name).is_ok());
    }

    /// Two lists: the namespaces with no verdict or an old grant, and those with an old denial. The
    /// latter count as asked from now on.
    fn take_due(&self, among: &[Name], denied_for: Duration) -> (Vec<Name>, Vec<Name>) {
        let (mut verdicts, mut unsure, mut denied) = (self.verdicts(), Vec::new(), Vec::new());
        for name in among {
            match verdicts.get_mut(name) {
                Some(Verdict { is_allowed: true, asked }) if asked.elapsed() < TRUSTED_FOR => {}
                Some(Verdict { is_allowed: false, asked }) => {
                    if asked.elapsed() >= denied_for {
                        *asked = Instant::now();
                        denied.push(name.clone());
                    }
                }
                _ => unsure.push(name.clone()),
            }
        }
        (unsure, denied)
    }
}

impl Reviewer {
    async fn review(&self, rights: &Rights, namespaces: Vec<Name>) -> Result<(), Error> {
        let review = |namespace: Name| async move {
            self.turn(rights, &namespace).await;
            let is_allowed = self.may_list_pods(&rights.user, &namespace).await?;
            rights.verdicts().insert(namespace, Verdict { is_allowed, asked: Instant::now() });
            Ok(())
        };
        stream::iter(namespaces).map(Ok).try_for_each_concurrent(AT_ONCE, review).await
    }

    /// Renewing a user's grant does not queue behind anyone's search, since a request waits for it.
    async fn turn(&self, rights: &Rights, namespace: &str) {
        let last = rights.verdicts().get(namespace).copied();
        if last.is_some_and(|last| last.is_allowed || namespace == EVERYWHERE) {
            return self.renewals.turn().await;
        }
        let _place = rights.places.acquire().await;
        self.searches.turn().await;
    }

    async fn may_list_pods(&self, user: &UserInfo, namespace: &str) -> Result<bool, Error> {
        let UserInfo { username, uid, groups, extra } = user.clone();
        let attributes = ResourceAttributes {
            verb: Some("list".to_owned()),
            resource: Some("pods".to_owned()),
            namespace: Some(namespace.to_owned()),
            ..Default::default()
        };
        let spec = SubjectAccessReviewSpec {
            user: username,
            uid,
            groups,
            extra,
            resource_attributes: Some(attributes),
            non_resource_attributes: None,
        };
        let (review, options) =
            (SubjectAccessReview { spec, ..Default::default() }, PostParams::default());
        let answer = ask("subjectaccessreviews", self.api.create(&options, &review)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
