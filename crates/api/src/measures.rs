//! The routes about what tasks are measured to use.

use std::sync::Arc;

use allot_model::api::{JobMeasures, MeasureFilter, Page, Paging, QueueMeasured};
use allot_model::{JobId, Span};
use axum::extract::State;
use axum::{Extension, Json};

use crate::access::{Actor, Lister};
use crate::jobs::check_task;
use crate::page::Window;
use crate::rate_limit::RateLimit;
use crate::request::{Path, Query};
use crate::{Context, Failure, View};

/// What one user's tasks use in one queue and partition, with what only the metrics show.
#[derive(Debug, Clone)]
pub struct QueueReading {
    pub figures: QueueMeasured,
    /// In thousandths: the GPUs of those tasks that use none of theirs.
    pub idle_gpus: u64,
    /// Of any one of those tasks.
    pub longest_idle: Span,
}

pub(crate) async fn get_job_measures<B: View>(
    State(backend): State<Arc<B>>,
    Actor(person): Actor,
    rate: RateLimit,
    Path(id): Path<JobId>,
    Query(MeasureFilter { task }): Query<MeasureFilter>,
) -> Result<Json<JobMeasures>, Failure> {
    rate.admit(&person, 1).await?;
    let job = backend.job(id).await?;
    person.check_sight(&job)?;
    if let Some(task) = task {
        check_task(&*backend, &job, task).await?;
    }
    Ok(Json(backend.job_measures(id, task).await?))
}

pub(crate) async fn list_queue_measures<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    _: Lister,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<QueueMeasured>>, Failure> {
    let window = Window::new(paging.page.as_deref(), paging.limit)?;
    let readings = context.readings.measures(&*backend, window.age()).await?;
    let Page { items, next } = window.cut_by_position(&readings);
    Ok(Json(Page { items: items.into_iter().map(|reading| reading.figures).collect(), next }))
}
