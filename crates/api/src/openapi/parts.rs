//! What each parameter of a handler, and its answer, adds to the description of its route.

use allot_model::api::ErrorBody;
use allot_model::bound_integers;
use axum::extract::State;
use axum::response::NoContent;
use axum::{Extension, Json};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use super::JSON;
use crate::access::{Actor, Admin, Bearer, Lister};
use crate::channels::{Upgrade, Upgraded};
use crate::rate_limit::{BURST, READS_PER_SECOND, RateLimit};
use crate::request::{Body, Path, Query};
use crate::stream::{NDJSON, Streamed};
use crate::users::Voucher;
use crate::vintage::Vintage;
use crate::{BodySize, Failure, Person};

pub(crate) struct Operation<'a> {
    pub(super) path: &'a str,
    pub(super) fields: Value,
    pub(super) schemas: &'a mut SchemaGenerator,
}

pub(crate) trait Part {
    fn describe(_: &mut Operation<'_>) {}
}

/// A handler whose parameters are `P`.
pub(crate) trait Signature<P> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! signature {
    ($($parameter:ident)*) => {
        impl<H, F, R: Part, $($parameter: Part),*> Signature<($($parameter,)*)> for H
        where
            H: FnOnce($($parameter),*) -> F,
            F: Future<Output = Result<R, Failure>>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $($parameter::describe(operation);)*
                R::describe(operation);
            }
        }
    };
}

signature!(P1 P2);
signature!(P1 P2 P3);
signature!(P1 P2 P3 P4);
signature!(P1 P2 P3 P4 P5);
signature!(P1 P2 P3 P4 P5 P6);

impl Operation<'_> {
    fn parameter(&mut self, name: &str, place: &str, is_required: bool, mut schema: Schema) {
        bound_integers(&mut schema);
        let mut parameter = json!({"name": name, "in": place, "required": is_required});
        if let Some(description) = schema.remove("description") {
            parameter["description"] = description;
        }
        parameter["schema"] = schema.into();
        match &mut self.fields["parameters"] {
            Value::Array(parameters) => parameters.push(parameter),
            none => *none = json!([parameter]),
        }
    }

    fn content<T: JsonSchema>(&mut self, media_type: &str) -> Value {
        json!({media_type: {"schema": self.schemas.subschema_for::<T>()}})
    }
}

impl<T> Part for State<T> {}

impl<T> Part for Extension<T> {}

impl Part for Bearer {}

impl Part for BodySize {}

impl Part for Lister {
    fn describe(operation: &mut Operation<'_>) {
        Person::describe(operation);
    }
}

impl Part for Person {
    fn describe(operation: &mut Operation<'_>) {
        operation.fields["security"] = json!([{"token": []}]);
    }
}

impl Part for Actor {
    fn describe(operation: &mut Operation<'_>) {
        Person::describe(operation);
    }
}

impl Part for Upgrade {}

impl Part for Upgraded {
    fn describe(operation: &mut Operation<'_>) {
        let description = "A WebSocket. The manual's page on the API has its messages";
        operation.fields["responses"]["101"] = json!({"description": description});
    }
}

impl Part for Admin {
    fn describe(operation: &mut Operation<'_>) {
        Person::describe(operation);
        operation.fields["description"] = "Only for admins.".into();
    }
}

impl Part for Voucher {
    fn describe(operation: &mut Operation<'_>) {
        Person::describe(operation);
    }
}

impl Part for Vintage {}

impl Part for RateLimit {
    fn describe(operation: &mut Operation<'_>) {
        let description = format!(
            "A user gets {READS_PER_SECOND} listings, explanations and dry runs a second, after a \
             burst of {BURST}. A dry run counts once for each job, or {READS_PER_SECOND} times for \
             a configuration"
        );
        let seconds = json!({"description": "Seconds to wait", "schema": {"type": "integer"}});
        operation.fields["responses"]["429"] = json!({
            "description": description,
            "headers": {"Retry-After": seconds},
            "content": operation.content::<ErrorBody>(JSON),
        });
    }
}

impl<T: JsonSchema> Part for Path<T> {
    fn describe(operation: &mut Operation<'_>) {
        let name = operation.path.split(['{', '}']).nth(1).unwrap_or_default();
        let schema = T::json_schema(operation.schemas);
        operation.parameter(name, "path", true, schema);
    }
}

impl<T: JsonSchema> Part for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let mut all = T::json_schema(operation.schemas);
        let Some(Value::Object(keys)) = all.remove("properties") else { return };
        let required = all.get("required").and_then(Value::as_array);
        for (name, schema) in keys {
            let schema = Schema::try_from(schema).unwrap_or_default();
            let is_required = required.is_some_and(|names| names.iter().any(|each| *each == name));
            operation.parameter(&name, "query", is_required, without_null(schema));
        }
    }
}

/// A query leaves a key out where JSON would give it null.
fn without_null(mut schema: Schema) -> Schema {
    schema.remove("default");
    if let Some(Value::Array(kinds)) = schema.get_mut("type") {
        kinds.retain(|kind| kind != "null");
    }
    if let Some(Value::Array(mut choices)) = schema.remove("anyOf")
        && let Value::Object(wanted) = choices.swap_remove(0)
    {
        schema.ensure_object().extend(wanted);
    }
    schema
}

impl<T: JsonSchema> Part for Body<T> {
    fn describe(operation: &mut Operation<'_>) {
        let content = operation.content::<T>(JSON);
        operation.fields["requestBody"] = json!({"required": true, "content": content});
    }
}

impl<T: JsonSchema> Part for Option<Body<T>> {
    fn describe(operation: &mut Operation<'_>) {
        Body::<T>::describe(operation);
        operation.fields["requestBody"]["required"] = false.into();
    }
}

impl<T: JsonSchema> Part for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        let content = operation.content::<T>(JSON);
        operation.fields["responses"]["200"] = json!({"description": "Done", "content": content});
    }
}

impl<T: JsonSchema> Part for Streamed<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.fields["responses"]["200"] = json!({
            "description": "One such value a line, and an empty line after five seconds of silence",
            "content": operation.content::<T>(NDJSON),
        });
    }
}

impl Part for NoContent {
    fn describe(operation: &mut Operation<'_>) {
        operation.fields["responses"]["204"] = json!({"description": "Done"});
    }
}
