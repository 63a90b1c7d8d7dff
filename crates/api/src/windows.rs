//! The routes about windows.

use std::sync::Arc;

use allot_model::api::{Error, ErrorCode, NewWindow, PREFIX, Page, WindowFilter, WindowStatus};
use allot_model::{Name, WindowEffect};
use axum::extract::State;
use axum::response::NoContent;
use axum::routing::{delete, post};
use axum::{Extension, Json, Router};

use crate::access::{Admin, Lister};
use crate::page::Cursor;
use crate::request::{Body, Path, Query};
use crate::{Context, Control, Failure, View};

pub(crate) async fn list_windows<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    Lister(sight): Lister,
    Query(filter): Query<WindowFilter>,
) -> Result<Json<Page<WindowStatus>>, Failure> {
    let cursor = Cursor::new(filter.page.as_deref(), filter.limit)?;
    let mut windows = context.readings.windows(&*backend, cursor.age()).await?.to_vec();
    if sight.is_limited() {
        let own = backend.belongings(&sight).await?.jobs;
        for WindowStatus { effect, .. } in &mut windows {
            effect.evicts.retain(|work| own.contains(&work.job));
            effect.cannot_move.retain(|work| own.contains(&work.job));
        }
    }
    if filter.all {
        let ended = backend.ended_windows().await?.into_iter();
        windows
            .extend(ended.map(|window| WindowStatus { window, effect: WindowEffect::default() }));
    }
    windows.sort_by_key(|WindowStatus { window, .. }| (window.from, window.name.clone()));
    // One that has ended between the two readings is in both.
    windows.dedup_by(|left, right| left.window == right.window);
    Ok(Json(cursor.cut_by_position(&windows)))
}

pub(crate) async fn create_window<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Body(request): Body<NewWindow>,
) -> Result<Json<WindowStatus>, Failure> {
    Ok(Json(backend.create_window(admin, request).await?))
}

pub(crate) async fn delete_window<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(name): Path<Name>,
) -> Result<NoContent, Failure> {
    backend.delete_window(admin, name).await?;
    Ok(NoContent)
}

/// What a driver that only reads answers in place of making or deleting a window.
pub(crate) fn refusals<B: View>() -> Router<Arc<B>> {
    let refuse = async || {
        let message = "under Kubernetes, windows are declared in the scheduler's ConfigMap; \
            add or remove them there";
        Failure::from(Error::new(ErrorCode::MethodNotAllowed, message))
    };
    Router::new()
        .route(&format!("{PREFIX}/windows"), post(refuse))
        .route(&format!("{PREFIX}/windows/{{name}}"), delete(refuse))
}
