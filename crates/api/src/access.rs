//! Who is asking, and what they may do.
//!
//! A handler states its least privilege by taking a [`Caller`], an [`Actor`], a [`Lister`], a
//! [`Person`] or an [`Admin`].

use std::sync::Arc;

use allot_model::api::{Change, Error, ErrorCode, JobSummary, PREFIX};
use allot_model::{Config, JobId, Name};
use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use crate::rate_limit::RateLimit;
use crate::session::is_session;
use crate::{Context, Failure, Sight, View, no_such_job, now};

/// The bearer of a valid token.
#[derive(Debug, Clone)]
pub enum Caller {
    Person(Person),
    /// May join a node under a name that is not taken.
    Agent,
    /// May connect as this node.
    Node(Name),
    /// May vouch for users, with the token of this id.
    LoginMachine(u64),
}

#[derive(Debug, Clone)]
pub struct Person {
    /// The id of the token that they showed.
    pub token: u64,
    pub user: Name,
    pub groups: Vec<Name>,
    pub is_admin: bool,
    /// Present if it is one of their tasks that asks, with its own token.
    pub task: Option<TaskRights>,
    pub sight: Sight,
}

/// A task sees its own job, and those that tasks of that job have submitted.
#[derive(Debug, Clone, Copy)]
pub struct TaskRights {
    pub job: JobId,
    pub may_submit: bool,
    /// It sees every job, node and queue too, though it may look inside no more jobs.
    pub may_list: bool,
}

/// A person, or one of their tasks. A handler that takes this must keep a task to its rights.
pub(crate) struct Actor(pub(crate) Person);

/// A person, or a task with `may_list`.
pub(crate) struct Lister(pub(crate) Sight);

pub(crate) struct Admin(pub(crate) Person);

/// The token as it was shown, and not yet checked.
pub struct Bearer(pub String);

impl Person {
    pub(crate) fn may_see(&self, job: &JobSummary) -> bool {
        self.sight.covers_job(&job.name)
            && self.task.is_none_or(|task| task.may_list || task.is_or_has_submitted(job))
    }

    pub(crate) fn sees_all_jobs(&self) -> bool {
        !self.sight.is_limited() && self.task.is_none_or(|task| task.may_list)
    }

    pub(crate) fn check_sight(&self, job: &JobSummary) -> Result<(), Error> {
        if self.may_see(job) {
            Ok(())
        } else if self.task.is_some() {
            Err(beyond_a_task())
        } else {
            Err(no_such_job(job.id))
        }
    }

    /// Output and environments can hold secrets, so even a queue's admins do not see them.
    pub(crate) fn may_look_inside(&self, job: &JobSummary) -> bool {
        self.task.is_none_or(|task| task.is_or_has_submitted(job))
            && (self.is_admin || self.user == job.user)
    }

    pub(crate) fn check_entry(&self, job: &JobSummary) -> Result<(), Error> {
        self.check_sight(job)?;
        if self.may_look_inside(job) {
            Ok(())
        } else if self.task.is_some() {
            Err(beyond_a_task())
        } else {
            Err(forbidden(format!("only {} and admins may enter job {}", job.user, job.id)))
        }
    }

    pub(crate) fn may_manage(&self, job: &JobSummary, config: &Config) -> bool {
        match self.task {
            Some(task) => task.may_submit && task.is_or_has_submitted(job),
            None => self.may_look_inside(job) || self.administers(&job.queue, config),
        }
    }

    pub(crate) fn check_change(
        &self,
        job: &JobSummary,
        change: &Change,
        config: &Config,
    ) -> Result<(), Error> {
        let is_its_own = self.task.is_some_and(|task| task.job == job.id);
        if self.may_manage(job, config) || is_its_own && *change == Change::Requeue {
            Ok(())
        } else if self.task.is_some() {
            Err(beyond_a_task())
        } else {
            Err(forbidden(format!("job {} belongs to {}", job.id, job.user)))
        }
    }

    /// A task has none of its user's rights over a queue.
    pub fn administers(&self, queue: &str, config: &Config) -> bool {
        let is_named =
            || config.lineage(queue).any(|queue| queue.admins.include(&self.user, &self.groups));
        self.is_admin || self.task.is_none() && is_named()
    }
}

impl TaskRights {
    fn is_or_has_submitted(self, job: &JobSummary) -> bool {
        self.job == job.id || self.may_submit && job.parent == Some(self.job)
    }
}

pub(crate) fn beyond_a_task() -> Error {
    forbidden(
        "with no token but its own, a task can read, requeue and exec within its own job; with \
         `may_submit` it can also submit jobs, and manage those and its own",
    )
}

pub(crate) fn beyond_a_session() -> Error {
    forbidden("a browser's session can only read, and cancel, hold, release and retry jobs")
}

pub(crate) fn forbidden(message: impl Into<String>) -> Error {
    Error::new(ErrorCode::Forbidden, message)
}

impl<S: Sync> FromRequestParts<S> for Bearer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let header = parts.headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok());
        match header.and_then(|header| header.split_once(' ')) {
            Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => {
                Ok(Self(token.trim().to_owned()))
            }
            _ => {
                let message = "this needs a token, as `Authorization: Bearer TOKEN`";
                Err(Error::new(ErrorCode::Unauthenticated, message).into())
            }
        }
    }
}

impl<B: View> FromRequestParts<Arc<B>> for Caller {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, backend: &Arc<B>) -> Result<Self, Failure> {
        let Bearer(mut token) = Bearer::from_request_parts(parts, backend).await?;
        // A route of the driver's own has no context, and so takes no session.
        if is_session(&token)
            && let Some(context) = parts.extensions.get::<Arc<Context>>()
        {
            token = context.sessions.token(&token, now())?;
            let route = parts.uri.path().strip_prefix(PREFIX).unwrap_or_default();
            let cancels = route.starts_with("/jobs/") && route.ends_with("/cancel");
            // The handler of `/jobs/change` itself refuses the changes that a session may not make.
            if !parts.method.is_safe() && !cancels && route != "/jobs/change" {
                return Err(beyond_a_session().into());
            }
        }
        let caller = backend.authenticate(&token).await?;
        // With a limited sight every read is a search for the tenant's part, so each is charged.
        if let Caller::Person(person) = &caller
            && person.sight.is_limited()
            && let Ok(rate) = RateLimit::from_request_parts(parts, backend).await
        {
            rate.admit(person, 1).await?;
        }
        Ok(caller)
    }
}

impl<B: View> FromRequestParts<Arc<B>> for Actor {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, backend: &Arc<B>) -> Result<Self, Failure> {
        match Caller::from_request_parts(parts, backend).await? {
            Caller::Person(person) => Ok(Self(person)),
            Caller::LoginMachine(_) => {
                Err(forbidden("a login machine's token can only vouch for users").into())
            }
            _ => Err(forbidden("an agent's token can only join a node").into()),
        }
    }
}

impl<B: View> FromRequestParts<Arc<B>> for Person {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, backend: &Arc<B>) -> Result<Self, Failure> {
        match Actor::from_request_parts(parts, backend).await? {
            Actor(person) if person.task.is_none() => Ok(person),
            _ => Err(beyond_a_task().into()),
        }
    }
}

impl<B: View> FromRequestParts<Arc<B>> for Lister {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, backend: &Arc<B>) -> Result<Self, Failure> {
        match Actor::from_request_parts(parts, backend).await? {
            Actor(person) if person.task.is_none_or(|task| task.may_list) => Ok(Self(person.sight)),
            _ => Err(beyond_a_task().into()),
        }
    }
}

impl<B: View> FromRequestParts<Arc<B>> for Admin {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, backend: &Arc<B>) -> Result<Self, Failure> {
        match Person::from_request_parts(parts, backend).await? {
            person if person.is_admin => Ok(Self(person)),
            _ => Err(forbidden("this needs an admin's token").into()),
        }
    }
}
