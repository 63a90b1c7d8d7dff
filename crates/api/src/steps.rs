//! The routes by which a job's launcher records its steps, and anybody reads them.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;
use std::sync::Arc;

use allot_model::JobId;
use allot_model::api::{NewStep, Page, Paging, Step, StepEnd, StepId};
use axum::Json;
use axum::extract::State;
use axum::response::NoContent;

use crate::access::Actor;
use crate::page::Cursor;
use crate::request::{Body, Path, Query};
use crate::{Control, Failure};

pub(crate) async fn list_steps<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Step>>, Failure> {
    let cursor = Cursor::<Key>::new(paging.page.as_deref(), paging.limit)?;
    person.check_sight(&backend.job(id).await?)?;
    let after = cursor.after.as_ref().map(|Key(id)| *id).unwrap_or_default();
    Ok(Json(cursor.cut(backend.steps(id, after, cursor.reach()).await?, |last| Key(last.id))))
}

pub(crate) async fn begin_step<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Body(step): Body<NewStep>,
) -> Result<Json<Step>, Failure> {
    step.validate()?;
    person.check_entry(&backend.job(id).await?)?;
    Ok(Json(backend.begin_step(id, step).await?))
}

pub(crate) async fn end_step<B: Control>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    Path(id): Path<JobId>,
    Body(end): Body<StepEnd>,
) -> Result<NoContent, Failure> {
    person.check_entry(&backend.job(id).await?)?;
    backend.end_step(id, end).await?;
    Ok(NoContent)
}

struct Key(StepId);

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(StepId { task, attempt, number }) = self;
        write!(formatter, "{task}.{attempt}.{number}")
    }
}

impl FromStr for Key {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let mut parts = text.splitn(3, '.');
        let mut next = || parts.next().unwrap_or_default().parse();
        Ok(Self(StepId { task: next()?, attempt: next()?, number: next()? }))
    }
}
