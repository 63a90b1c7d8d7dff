//! The routes about users.

use std::sync::Arc;

use allot_model::Name;
use allot_model::api::{Login, NewLogin, Page, Paging, User, UserGroups};
use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::response::NoContent;

use crate::access::{Admin, forbidden};
use crate::page::Cursor;
use crate::request::{Body, Path, Query};
use crate::{Caller, Control, Failure, Person};

/// A login machine, or an admin in its place, by the id of its token.
pub(crate) struct Voucher(u64);

pub(crate) async fn list_users<B: Control>(
    State(backend): State<Arc<B>>,
    _: Admin,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<User>>, Failure> {
    let cursor = Cursor::new(paging.page.as_deref(), paging.limit)?;
    Ok(Json(cursor.cut_by_position(&backend.users()?)))
}

pub(crate) async fn set_user<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(user): Path<Name>,
    Body(request): Body<UserGroups>,
) -> Result<NoContent, Failure> {
    request.validate(&user)?;
    backend.set_user(admin, user, request.groups).await?;
    Ok(NoContent)
}

pub(crate) async fn remove_user<B: Control>(
    State(backend): State<Arc<B>>,
    Admin(admin): Admin,
    Path(user): Path<Name>,
) -> Result<NoContent, Failure> {
    UserGroups { groups: Vec::new() }.validate(&user)?;
    if user == admin.user {
        return Err(forbidden("you cannot remove yourself; another admin can").into());
    }
    backend.remove_user(admin, user).await?;
    Ok(NoContent)
}

pub(crate) async fn create_login<B: Control>(
    State(backend): State<Arc<B>>,
    Voucher(token): Voucher,
    Body(request): Body<NewLogin>,
) -> Result<Json<Login>, Failure> {
    request.validate()?;
    Ok(Json(backend.create_login(token, request)?))
}

impl<B: Control> FromRequestParts<Arc<B>> for Voucher {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, backend: &Arc<B>) -> Result<Self, Failure> {
        match Caller::from_request_parts(parts, backend).await? {
            Caller::LoginMachine(token) | Caller::Person(Person { token, is_admin: true, .. }) => {
                Ok(Self(token))
            }
            _ => Err(forbidden("this needs a token from `allot token create --login`").into()),
        }
    }
}
