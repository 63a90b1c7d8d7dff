//! Who a token stands for, and which namespaces they see. The API server decides both.
//!
//! Its answers are kept for a short while, and asked for at a bounded rate.

mod namespaces;
mod pace;
mod recent;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use allot_api::{Person, Sight};
use allot_model::Name;
use allot_model::api::{Error, ErrorCode};
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use kube::api::PostParams;
use kube::{Api, Client};
use ring::digest::{SHA256, digest};
use tokio::time::{Instant, timeout};

use namespaces::Namespaces;
use pace::Pace;
use recent::Recent;

/// How long a token or a right that has been taken away may go on working.
const TRUSTED_FOR: Duration = Duration::from_secs(30);
const REFUSED_FOR: Duration = Duration::from_secs(10);
const MAX_TOKENS: usize = 4096;
const MAX_TOKEN_BYTES: usize = 16 << 10;
/// The rate for tokens that have never been valid. Those that have been get as much again.
const TOKEN_REVIEWS_PER_SECOND: u32 = 20;
const TIMEOUT: Duration = Duration::from_secs(10);

type Digest = Vec<u8>;

pub(crate) struct Access {
    client: Client,
    admin_token: String,
    audience: String,
    /// Kept apart from refused tokens, so that a stream of bad ones neither pushes out good ones
    /// nor delays their renewal.
    admitted: Recent<Digest, (Arc<UserInfo>, Instant)>,
    refused: Recent<Digest, (Error, Instant)>,
    renewals: Pace,
    strangers: Pace,
    namespaces: Namespaces,
}

impl Access {
    pub(crate) fn new(client: Client, admin_token: String, audience: String) -> Self {
        Self {
            namespaces: Namespaces::new(client.clone()),
            client,
            admin_token,
            audience,
            admitted: Recent::new(MAX_TOKENS),
            refused: Recent::new(MAX_TOKENS),
            renewals: Pace::new(TOKEN_REVIEWS_PER_SECOND),
            strangers: Pace::new(TOKEN_REVIEWS_PER_SECOND),
        }
    }

    pub(crate) fn admin_token(&self) -> &str {
        &self.admin_token
    }

    /// `namespaces` gives all that the cluster has, and is awaited only if they are needed.
    pub(crate) async fn authenticate(
        &self,
        token: &str,
        namespaces: impl Future<Output = Result<Vec<Name>, Error>>,
    ) -> Result<Person, Error> {
        // Comparing digests takes a time that says nothing of the token.
        let [shown, own] = [token, &self.admin_token].map(|it| digest(&SHA256, it.as_bytes()));
        let person = |user, groups, is_admin, sight| Person {
            token: 0,
            user,
            groups,
            is_admin,
            task: None,
            sight,
        };
        if shown.as_ref() == own.as_ref() {
            return Ok(person("admin".into(), Vec::new(), true, Sight::Everything));
        }
        let user = self.identify(token, shown.as_ref().to_vec()).await?;
        let sight = self.namespaces.sight_of(&user, namespaces).await?;
        let groups = user.groups.iter().flatten().map(|group| group.as_str().into()).collect();
        Ok(person(user.username.as_deref().unwrap_or_default().into(), groups, false, sight))
    }

    async fn identify(&self, token: &str, key: Digest) -> Result<Arc<UserInfo>, Error> {
        let pace = match (self.admitted.get(&key), self.refused.get(&key)) {
            (Some((user, at)), _) if at.elapsed() < TRUSTED_FOR => return Ok(user),
            (_, Some((error, at))) if at.elapsed() < REFUSED_FOR => return Err(error),
            (Some(_), _) => &self.renewals,
            (None, _) if token.is_empty() || token.len() > MAX_TOKEN_BYTES => {
                return Err(self.refusal("this token is not valid"));
            }
            (None, _) => &self.strangers,
        };
        if !pace.admits() {
            let message = "too many tokens are being checked; try again in a second";
            return Err(Error::new(ErrorCode::Unavailable, message));
        }
        let outcome = self.review(token).await;
        match &outcome {
            Ok(user) => self.admitted.put(key, (user.clone(), Instant::now())),
            Err(error) if error.code == ErrorCode::Unauthenticated => {
                self.admitted.remove(&key);
                self.refused.put(key, (error.clone(), Instant::now()));
            }
            Err(_) => {}
        }
        outcome
    }

    async fn review(&self, token: &str) -> Result<Arc<UserInfo>, Error> {
        let (audiences, token) = (Some(vec![self.audience.clone()]), Some(token.to_owned()));
        let review =
            TokenReview { spec: TokenReviewSpec { audiences, token }, ..Default::default() };
        let (api, options) = (Api::<TokenReview>::all(self.client.clone()), PostParams::default());
        let status = ask("tokenreviews", api.create(&options, &review)).await?.status;
        // An authenticator that knows no audiences admits a token without naming any.
        let valid = status.filter(|status| {
            status.authenticated == Some(true)
                && status.audiences.iter().flatten().any(|audience| *audience == self.audience)
        });
        valid.and_then(|status| status.user).map(Arc::new).ok_or_else(|| {
            self.refusal("this token is not valid, has expired, or is for another audience")
        })
    }

    fn refusal(&self, cause: &str) -> Error {
        let audience = &self.audience;
        let advice = format!("make one with `kubectl create token NAME --audience {audience}`");
        Error::new(ErrorCode::Unauthenticated, format!("{cause}; {advice}"))
    }
}

/// Whoever may edit a namespace can make any number of service accounts, so those share limits.
pub(crate) fn tenant_of(user: &str) -> &str {
    let account = user.rsplit_once(':').filter(|_| user.starts_with("system:serviceaccount:"));
    account.map_or(user, |(namespace, _)| namespace)
}

/// `reviews` is the resource that the request creates.
async fn ask<T>(reviews: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    let cause = match timeout(TIMEOUT, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) if status.code == 403 => {
            let message = format!(
                "this is not the admin's token, and to check any other allot lacks the right to \
                 create {reviews}, which the chart gives"
            );
            return Err(Error::new(ErrorCode::Unauthenticated, message));
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "no answer came".to_owned(),
    };
    // The caller may be anybody, so the cause goes only to the log.
    tracing::warn!("cannot create {reviews}: {cause:?}");
    Err(Error::new(ErrorCode::Unavailable, "the API server cannot check this token now"))
}
