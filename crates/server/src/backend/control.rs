//! The routes of a driver that runs jobs itself.

use std::hash::BuildHasher;

use allot_api::{BodySize, Control, Lines, NodeCommand, Person, Relay, off_runtime};
use allot_model::api::channel::Purpose;
use allot_model::api::{
    Action, Change, Changed, Error, ErrorCode, IssuedToken, JobDetails, JobSummary, LogFilter,
    LogLine, Login, NewLogin, NewStep, NewToken, NewWindow, Page, Role, Step, StepEnd, StepId,
    Submit, Submitted, Token, User, WindowStatus,
};
use allot_model::{Config, DryRun, JobId, Name, TaskSet};

use super::{Backend, KEY_LOCKS};
use crate::logins::{self, Claim};
use crate::scheduler::Scheduler;
use crate::submission::{self, PreparedSubmit};
use crate::term::unreadable;
use crate::{channels, details, logs, retry, secret};

impl Control for Backend {
    async fn submit(
        &self,
        by: Person,
        request: Submit,
        size: BodySize,
    ) -> Result<Submitted, Error> {
        let prepared = size.work(|| PreparedSubmit::new(by, request)).await??;
        let mut key_lock = None;
        if let Some((key, _)) = &prepared.key {
            let lock = self.hasher.hash_one((&prepared.by.user, key)) as usize % KEY_LOCKS;
            key_lock = Some(self.key_locks[lock].clone().lock_owned().await);
        }
        let (term, user) = (self.term()?, prepared.by.user.clone());
        let (submitted, warning) = tokio::join!(
            submission::submit(&term, prepared, key_lock),
            term.accounts.warning(&term, &user)
        );
        let mut submitted = submitted?;
        submitted.jobs.iter_mut().for_each(|job| job.warnings.extend(warning.clone()));
        Ok(submitted)
    }

    async fn dry_run(&self, by: Person, request: Submit) -> Result<Vec<DryRun>, Error> {
        let prepared = off_runtime(|| PreparedSubmit::new(by, request)).await??;
        submission::dry_run(&*self.term()?, prepared).await
    }

    async fn watch(&self, user: Name, jobs: Vec<JobId>) -> Result<Lines<JobSummary>, Error> {
        let (term, permit) = (self.term()?, self.streams.admit(user, jobs.len())?);
        Ok(permit.cover(term.clone(), crate::watch::watch(term, jobs).await?))
    }

    async fn logs(
        &self,
        user: Name,
        job: JobId,
        filter: LogFilter,
    ) -> Result<Lines<LogLine>, Error> {
        let (term, permit) = (self.term()?, self.streams.admit(user, 1)?);
        let lines = logs::logs(term.clone(), job, filter, permit.pages());
        Ok(permit.cover(term, lines))
    }

    async fn unsettled(
        &self,
        user: Option<Name>,
        after: JobId,
        limit: u32,
    ) -> Result<Vec<JobId>, Error> {
        details::unsettled(&*self.term()?, user, after, limit as usize).await
    }

    async fn details(&self, jobs: Vec<JobId>, is_brief: bool) -> Result<Page<JobDetails>, Error> {
        details::of(&*self.term()?, &jobs, is_brief).await
    }

    async fn steps(&self, job: JobId, after: StepId, limit: u32) -> Result<Vec<Step>, Error> {
        self.term()?.store.steps(job, after, limit).await.map_err(unreadable)
    }

    async fn begin_step(&self, job: JobId, step: NewStep) -> Result<Step, Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.begin_step(job, step)).await
    }

    async fn end_step(&self, job: JobId, end: StepEnd) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.end_step(job, end)).await
    }

    async fn cancel(&self, by: Person, job: JobId) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.cancel(&by, job)).await
    }

    async fn jobs_by_id(&self, jobs: Vec<JobId>) -> Result<Vec<JobSummary>, Error> {
        let records = self.term()?.store.jobs_by_id(&jobs).await.map_err(unreadable)?;
        Ok(records.into_iter().map(|record| record.summary.into()).collect())
    }

    async fn change(
        &self,
        by: Person,
        jobs: Vec<JobId>,
        tasks: Option<TaskSet>,
        change: Change,
    ) -> Result<Changed, Error> {
        let term = self.term()?;
        let (changed, refused) = if change == Change::Retry {
            // A task of its own, so that it is finished and audited even if the client hangs up.
            let term = term.clone();
            let retried = tokio::spawn(async move { retry::retry(&term, by, jobs, tasks).await });
            retried
                .await
                .map_err(|error| Error::new(ErrorCode::Unavailable, error.to_string()))??
        } else {
            let decided = term.scheduler.decide(move |scheduler| {
                Ok(scheduler.change_jobs(&by, jobs, tasks.as_ref(), &change))
            });
            decided.await?
        };
        let records = term.store.jobs_by_id(&changed).await.map_err(unreadable)?;
        Ok(Changed { jobs: term.summaries(records).await?, refused })
    }

    async fn open_channel(
        &self,
        by: Person,
        job: JobId,
        task: Option<u32>,
        purpose: Purpose,
    ) -> Result<Relay, Error> {
        let permit = self.streams.admit_channel(by.user.clone())?;
        channels::open(self.term()?, permit, by, (job, task), purpose).await
    }

    async fn scale(&self, by: Person, job: JobId, tasks: u32) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.scale(&by, job, tasks)).await
    }

    async fn change_node(&self, by: Person, node: Name, command: NodeCommand) -> Result<(), Error> {
        let scheduler = &self.term()?.scheduler;
        scheduler.decide(move |scheduler| scheduler.change_node(&by, &node, command)).await
    }

    async fn create_window(&self, by: Person, request: NewWindow) -> Result<WindowStatus, Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.create_window(&by, request)).await
    }

    async fn delete_window(&self, by: Person, name: Name) -> Result<(), Error> {
        self.term()?.scheduler.decide(move |scheduler| scheduler.delete_window(&by, &name)).await
    }

    async fn configure(&self, by: Person, config: Config) -> Result<(), Error> {
        let term = self.term()?;
        let applied = term.scheduler.decide(move |scheduler| {
            scheduler.configure(config)?;
            scheduler.audit(&by, "applied a configuration".to_owned());
            Ok(())
        });
        applied.await
    }

    async fn create_token(&self, by: Person, request: NewToken) -> Result<IssuedToken, Error> {
        let (term, token) = (self.term()?, secret::generate());
        let digest = secret::digest(&token);
        let issued = term.scheduler.decide(move |scheduler| {
            let details = scheduler.issue_token(request, digest);
            scheduler.audit(&by, format!("created {}", describe(&details)));
            Ok(details)
        });
        let token = self.pin.as_ref().map(|pin| allot_tls::pinned(&token, pin)).unwrap_or(token);
        Ok(IssuedToken { details: issued.await?, token })
    }

    async fn revoke_token(&self, by: Person, id: u64) -> Result<(), Error> {
        let found =
            self.tokens(id.saturating_sub(1), 1).await?.pop().filter(|token| token.id == id);
        let missing = || Error::new(ErrorCode::NotFound, format!("there is no token {id}"));
        let (term, token) = (self.term()?, found.ok_or_else(missing)?);
        let revoked = term.scheduler.decide(move |scheduler| {
            scheduler.revoke_token(id);
            scheduler.audit(&by, format!("revoked {}", describe(&token)));
            Ok(())
        });
        revoked.await
    }

    async fn tokens(&self, after: u64, limit: u32) -> Result<Vec<Token>, Error> {
        let records = self.term()?.store.tokens(after, limit).await.map_err(unreadable)?;
        Ok(records.into_iter().map(|record| record.details.into()).collect())
    }

    fn users(&self) -> Result<Vec<User>, Error> {
        Ok(self.term()?.roster.users())
    }

    async fn set_user(&self, by: Person, user: Name, groups: Vec<Name>) -> Result<(), Error> {
        let set = move |scheduler: &mut Scheduler| {
            scheduler.set_user(&by, user, groups);
            Ok(())
        };
        self.term()?.scheduler.decide(set).await
    }

    async fn remove_user(&self, by: Person, user: Name) -> Result<(), Error> {
        let known = self.users()?.into_iter().find(|known| known.name == user);
        let remove = move |scheduler: &mut Scheduler| {
            scheduler.remove_user(&by, user, &known.unwrap_or_default().tokens);
            Ok(())
        };
        self.term()?.scheduler.decide(remove).await
    }

    fn create_login(
        &self,
        voucher: u64,
        NewLogin { user, groups }: NewLogin,
    ) -> Result<Login, Error> {
        let expires = self.term()?.clock.now() + logins::LIFE;
        Ok(Login { token: self.logins.issue(&Claim { user, groups, voucher, expires }), expires })
    }

    async fn audit(&self, after: u64, limit: u32) -> Result<Vec<Action>, Error> {
        let records = self.term()?.store.actions(after, limit).await.map_err(unreadable)?;
        Ok(records.into_iter().map(Action::from).collect())
    }
}

fn describe(token: &Token) -> String {
    match (token.role, &token.user) {
        (Role::Admin, Some(user)) => format!("token {} for the admin {user}", token.id),
        (_, Some(user)) => format!("token {} for the user {user}", token.id),
        (Role::Login, None) => format!("token {} for login machines", token.id),
        (_, None) => format!("token {} for agents", token.id),
    }
}
