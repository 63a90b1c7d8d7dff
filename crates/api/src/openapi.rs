//! Builds the router and its OpenAPI document together, from the types of the handlers.

mod parts;

use std::sync::Arc;

use allot_model::api::{ErrorBody, PREFIX};
use allot_model::bound_integers;
use axum::Router;
use axum::body::Bytes;
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{self, MethodRouter};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use self::parts::{Operation, Signature};
use crate::View;

const JSON: &str = "application/json";

pub(crate) struct Routes<B> {
    router: Router<Arc<B>>,
    paths: Value,
    schemas: SchemaGenerator,
}

macro_rules! methods {
    ($($method:ident)*) => {$(
        pub(crate) fn $method<H, T: 'static, P>(self, path: &str, handler: H, does: &str) -> Self
        where
            H: Handler<T, Arc<B>> + Signature<P>,
        {
            let (name, handler) = (std::any::type_name::<H>(), routing::$method(handler));
            self.add(stringify!($method), path, handler, name, does, H::describe)
        }
    )*};
}

impl<B: View> Routes<B> {
    pub(crate) fn new() -> Self {
        let settings = SchemaSettings::draft2020_12()
            .with(|settings| settings.definitions_path = "/components/schemas".into())
            .with_transform(RecursiveTransform(bound_integers));
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }

    methods!(get post put patch delete);

    /// Not generic in the handler, or it would be compiled once for each route.
    fn add(
        mut self,
        method: &str,
        path: &str,
        handler: MethodRouter<Arc<B>>,
        handlers_name: &str,
        does: &str,
        describe: fn(&mut Operation),
    ) -> Self {
        let function = handlers_name.split('<').next().unwrap_or_default();
        let fields = json!({
            "operationId": function.rsplit("::").next(),
            "summary": does,
            "tags": [path.split('/').nth(1)],
            "responses": {"default": {"$ref": "#/components/responses/Error"}},
        });
        let mut operation = Operation { path, fields, schemas: &mut self.schemas };
        describe(&mut operation);
        let path = format!("{PREFIX}{path}");
        self.paths[&path][method] = operation.fields;
        self.router = self.router.route(&path, handler);
        self
    }

    /// With one more route, which serves the document.
    pub(crate) fn into_router(mut self) -> Router<Arc<B>> {
        let error = json!({
            "description": "The request failed, and `error.code` says how",
            "content": {JSON: {"schema": self.schemas.subschema_for::<ErrorBody>()}},
        });
        let document = json!({
            "openapi": "3.1.0",
            "info": {
                "title": "allot",
                "version": env!("CARGO_PKG_VERSION"),
                "description": "An unknown field in a request is an error. Answers may gain fields.",
                "license": {"name": "Apache 2.0", "identifier": env!("CARGO_PKG_LICENSE")},
            },
            "paths": self.paths,
            "components": {
                "schemas": self.schemas.take_definitions(true),
                "responses": {"Error": error},
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
            },
        });
        let answer = ([(CONTENT_TYPE, JSON)], Bytes::from(document.to_string()));
        self.router.route(&format!("{PREFIX}/openapi.json"), routing::get(answer))
    }
}
