//! The routes about windows.

use std::sync::Arc;

use allot_model::WindowEffect;
use allot_model::api::{Page, WindowFilter, WindowStatus};
use axum::extract::State;
use axum::{Extension, Json};

use crate::access::Lister;
use crate::request::Query;
use crate::{Context, Failure, View, page};

pub(crate) async fn list_windows<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    _: Lister,
    Query(filter): Query<WindowFilter>,
) -> Result<Json<Page<WindowStatus>>, Failure> {
    let part = page::Window::new(filter.page.as_deref(), filter.limit)?;
    let mut windows = context.readings.windows(&*backend, part.age()).await?.to_vec();
    if filter.all {
        let ended = backend.ended_windows().await?.into_iter();
        windows
            .extend(ended.map(|window| WindowStatus { window, effect: WindowEffect::default() }));
    }
    windows.sort_by_key(|WindowStatus { window, .. }| (window.from, window.name.clone()));
    // One that has ended between the two readings is in both.
    windows.dedup_by(|left, right| left.window == right.window);
    Ok(Json(part.cut_by_position(&windows)))
}
