//! The routes about what tasks are measured to use.

use std::sync::Arc;

use allot_model::api::{Gauge, JobMeasures, MeasureFilter, Measured, Page, Paging, QueueMeasured};
use allot_model::{JobId, Span};
use axum::extract::State;
use axum::{Extension, Json};

use crate::access::{Actor, Lister};
use crate::jobs::check_task;
use crate::page::Cursor;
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
    let cursor = Cursor::new(paging.page.as_deref(), paging.limit)?;
    let readings = context.readings.measures(&*backend, cursor.age()).await?;
    let Page { items, next } = cursor.cut_by_position(&readings);
    Ok(Json(Page { items: items.into_iter().map(|reading| reading.figures).collect(), next }))
}

/// What two sets of tasks use together. `so_far` is absent for the first. The sum is never idle,
/// since neither set tells of GPUs that could not be measured.
pub(crate) fn sum(so_far: Option<Measured>, more: Measured) -> Measured {
    let so_far = so_far.unwrap_or_default();
    let add = |left: Gauge, right: Gauge| Gauge {
        busy: left.busy.saturating_add(right.busy),
        held: left.held.saturating_add(right.held),
    };
    let both = [so_far, more];
    let with_gpu_memory = both.iter().filter(|it| it.gpu_memory.is_some());
    Measured {
        tasks: so_far.tasks.saturating_add(more.tasks),
        cpu: add(so_far.cpu, more.cpu),
        memory: add(so_far.memory, more.memory),
        gpu: both.iter().filter_map(|it| it.gpu).reduce(add),
        gpu_memory: both.iter().filter_map(|it| it.gpu_memory).reduce(u64::saturating_add),
        gpu_memory_held: with_gpu_memory
            .map(|it| it.gpu_memory_held)
            .reduce(|one, two| Some(one?.saturating_add(two?)))
            .flatten(),
        gpus_idle_for: None,
    }
}
