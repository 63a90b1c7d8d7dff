//! The routes about queues, nodes, the configuration and tokens.

use std::sync::Arc;

use allot_model::api::{
    Action, IssuedToken, NewDrain, NewToken, Node, NodeChange, NodeFilter, Page, Paging, Token,
};
use allot_model::{Config, ConfigDryRun, Name, QueueStatus, UserStatus};
use axum::extract::State;
use axum::response::NoContent;
use axum::{Extension, Json};

use crate::access::{Admin, Lister, forbidden};
use crate::page::Cursor;
use crate::rate_limit::{READS_PER_SECOND, RateLimit};
use crate::request::{Body, Path, Query};
use crate::vintage::Vintage;
use crate::{Context, Control, Failure, NodeCommand, View};

pub(crate) async fn list_queues<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    _: Lister,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<QueueStatus>>, Failure> {
    let cursor = Cursor::new(paging.page.as_deref(), paging.limit)?;
    let queues = context.readings.queues(&*backend, cursor.age()).await?;
    Ok(Json(cursor.cut_by_position(&queues)))
}

pub(crate) async fn list_queue_users<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    Lister(sight): Lister,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<UserStatus>>, Failure> {
    let cursor = Cursor::new(paging.page.as_deref(), paging.limit)?;
    let mut users = context.readings.users(&*backend, cursor.age()).await?;
    if sight.is_limited() {
        let own = backend.belongings(&sight).await?.users;
        users = users.iter().filter(|status| own.contains(&status.user)).cloned().collect();
    }
    Ok(Json(cursor.cut_by_position(&users)))
}

pub(crate) async fn list_nodes<B: View>(
    State(backend): State<Arc<B>>,
    Extension(context): Extension<Arc<Context>>,
    _: Lister,
    Query(filter): Query<NodeFilter>,
) -> Result<Json<Page<Node>>, Failure> {
    let cursor = Cursor::<String>::new(filter.page.as_deref(), filter.limit)?;
    let nodes = context.readings.nodes(&*backend, cursor.age()).await?;
    let is_wanted =
        |node: &&Node| filter.name.as_deref().is_none_or(|name| *node.status.spec.name == *name);
    let first =
        nodes.partition_point(|node| Some(&*node.status.spec.name) <= cursor.after.as_deref());
    let nodes = nodes[first..].iter().filter(is_wanted);
    let nodes = nodes.take(cursor.reach() as usize).cloned().collect();
    Ok(Json(cursor.cut(nodes, |node| node.status.spec.name.to_string())))
}

pub(crate) async fn change_node<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(node): Path<Name>,
    Body(change): Body<NodeChange>,
) -> Result<NoContent, Failure> {
    change.validate()?;
    backend.change_node(admin, node, NodeCommand::Set(change)).await?;
    Ok(NoContent)
}

pub(crate) async fn drain_node<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(node): Path<Name>,
    body: Option<Body<NewDrain>>,
) -> Result<NoContent, Failure> {
    let drain = body.map(|Body(drain)| drain).unwrap_or_default();
    drain.validate()?;
    backend.change_node(admin, node, NodeCommand::Drain(drain)).await?;
    Ok(NoContent)
}

pub(crate) async fn resume_node<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(node): Path<Name>,
) -> Result<NoContent, Failure> {
    backend.change_node(admin, node, NodeCommand::Resume).await?;
    Ok(NoContent)
}

pub(crate) async fn remove_node<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(node): Path<Name>,
) -> Result<NoContent, Failure> {
    backend.change_node(admin, node, NodeCommand::Remove).await?;
    Ok(NoContent)
}

pub(crate) async fn get_config<B: View>(
    State(backend): State<Arc<B>>,
    Lister(sight): Lister,
) -> Result<Json<Arc<Config>>, Failure> {
    if sight.is_limited() {
        let message = "the configuration names other tenants' users, so it is only for those who \
            may list pods in all namespaces; `allot queues` shows the limits";
        return Err(forbidden(message).into());
    }
    Ok(Json(backend.config()?))
}

pub(crate) async fn replace_config<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Body(config): Body<Config>,
) -> Result<NoContent, Failure> {
    config.validate()?;
    backend.configure(admin, config).await?;
    Ok(NoContent)
}

pub(crate) async fn dry_run_config<B: View>(
    State(backend): State<Arc<B>>,
    Admin(person): Admin,
    rate: RateLimit,
    vintage: Vintage,
    Body(config): Body<Config>,
) -> Result<Json<ConfigDryRun>, Failure> {
    config.validate()?;
    // It copies the whole cluster, so it costs a second's worth.
    rate.admit(&person, READS_PER_SECOND).await?;
    Ok(Json(vintage.suit(backend.dry_run_config(config).await?)))
}

pub(crate) async fn list_tokens<B: Control>(
    State(backend): State<Arc<B>>,
    _: Admin,
    vintage: Vintage,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Token>>, Failure> {
    let cursor = Cursor::new(paging.page.as_deref(), paging.limit)?;
    let tokens = backend.tokens(cursor.after.unwrap_or(0), cursor.reach()).await?;
    Ok(Json(cursor.cut(vintage.suit(tokens), |token| token.id)))
}

pub(crate) async fn create_token<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Body(request): Body<NewToken>,
) -> Result<Json<IssuedToken>, Failure> {
    request.validate()?;
    Ok(Json(backend.create_token(admin, request).await?))
}

pub(crate) async fn revoke_token<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(id): Path<u64>,
) -> Result<NoContent, Failure> {
    backend.revoke_token(admin, id).await?;
    Ok(NoContent)
}

pub(crate) async fn list_actions<B: Control>(
    State(backend): State<Arc<B>>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Action>>, Failure> {
    let cursor = Cursor::new(paging.page.as_deref(), paging.limit)?;
    let actions = backend.audit(cursor.after.unwrap_or(0), cursor.reach()).await?;
    Ok(Json(cursor.cut(actions, |action| action.id)))
}
