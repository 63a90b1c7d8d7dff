//! JSON Schemas of the values that are read from text, and of whole files.
//!
//! A type that derives `Deserialize` derives its schema beside it.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use crate::{
    Hours, JobReference, JobSpec, Memory, NonPreemptible, Party, People, QueuePattern, Quota,
    Resources, Selector, Signal, Span, TaskSet, Time, Weight, When,
};

const NUMBER: &str = r"([0-9]+\.?[0-9]*|\.[0-9]+)";

const SERIES: &str = r"\s*[0-9]+\s*(-\s*[0-9]+\s*)?(:\s*[0-9]+\s*)?";

macro_rules! schemas {
    ($($type:ident: $schema:tt)*) => {$(
        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

schemas! {
    Time: {
        "description": "Seconds: on a live cluster, Unix time.",
        "type": "number",
        "minimum": 0,
    }
    Span: {
        "description": "A duration, such as 250ms, 90s, 1h30m or 2d. A bare number is seconds.",
        "type": ["string", "number"],
        "pattern": format!(r"^\s*({NUMBER}\s*|({NUMBER}\s*([mM][sS]|[dDhHmMsS])\s*)+)$"),
        "minimum": 0,
    }
    Resources: {
        "description": "Amounts by resource, such as {cpu: 2, memory: 4Gi, gpu: 0.5}.",
        "type": "object",
        "properties": {"cpu": amount(""), "memory": amount(""), "gpu": amount("")},
        "additionalProperties": amount(""),
    }
    Quota: {
        "description": "Amounts or percentages by resource, or one percentage of all.",
        "type": ["object", "string"],
        "pattern": format!(r"^\s*{NUMBER}\s*%\s*$"),
        "properties": {"cpu": amount("%"), "memory": amount("%"), "gpu": amount("%")},
        "additionalProperties": amount("%"),
    }
    Weight: {
        "description": "A queue's weight among its siblings, from 0.001 to 1000000.",
        "type": ["number", "string"],
        "pattern": format!(r"^\s*{NUMBER}\s*$"),
        "exclusiveMinimum": 0,
        "maximum": 1_000_000,
    }
    Hours: {
        "description": "Hours of one CPU or GPU.",
        "type": ["number", "string"],
        "pattern": format!(r"^\s*{NUMBER}\s*$"),
        "minimum": 0,
    }
    NonPreemptible: {
        "description": "Whether work that may not be evicted is taken: all, or within the guarantee.",
        "enum": [false, true, "within_guarantee"],
    }
    Selector: {
        "description": "For each label, its value or a list of the values that will do.",
        "type": "object",
        "additionalProperties": {
            "type": ["string", "number", "boolean", "array"],
            "items": {"type": "string"},
            "minItems": 1,
        },
    }
    JobReference: {
        "description": "A job's id or name. A name is first looked for among those submitted with this one.",
        "type": ["string", "number", "boolean"],
        "minLength": 1,
    }
    TaskSet: {
        "description": "Task numbers, such as 3,7-9. With a step, 1-99:2 is every second.",
        "type": ["string", "integer"],
        "pattern": format!(r"^{SERIES}(,{SERIES})*$"),
        "minimum": 0,
    }
    Signal: {
        "description": "A signal, such as USR1.",
        "type": ["string", "integer"],
        "examples": ["USR1", "USR2", "INT"],
    }
    When: {
        "description": "Unix time, a date and time such as 2027-01-31T14:00Z, or a duration from now.",
        "type": ["string", "number"],
        "minimum": 0,
    }
    Memory: {
        "description": "An amount of memory, such as 4Gi.",
        "type": ["number", "string"],
        "pattern": format!(r"^\s*{NUMBER}\s*[A-Za-z]{{0,3}}\s*$"),
        "minimum": 0,
    }
    People: {
        "description": "Users, groups as group:NAME, patterns as /REGEX/, or * for everyone.",
        "type": "array",
        "items": {"type": ["string", "number", "boolean"], "minLength": 1},
    }
    Party: {
        "description": "A user, or a group as group:NAME.",
        "type": "string",
    }
    QueuePattern: {
        "description": "A queue's path, such as research.vision or users.$user.",
        "type": ["string", "number", "boolean"],
        "minLength": 1,
    }
}

fn amount(more_units: &str) -> Value {
    let pattern = format!(r"^\s*{NUMBER}\s*[A-Za-z{more_units}]{{0,3}}\s*$");
    json!({"type": ["number", "string"], "pattern": pattern, "minimum": 0})
}

/// A derived schema knows nothing of an alias.
pub(crate) fn count_is_tasks(group: &mut Schema) {
    if let Some(Value::Object(keys)) = group.get_mut("properties") {
        keys.extend(keys.get("tasks").cloned().map(|tasks| ("count".to_owned(), tasks)));
    }
}

/// Spells out the range of an integer that is known only by a format, which validators ignore.
pub fn bound_integers(schema: &mut Schema) {
    let (least, most) = match schema.get("format").and_then(Value::as_str) {
        Some("int32") => (i32::MIN, json!(i32::MAX)),
        Some("uint32") => (0, json!(u32::MAX)),
        Some("uint64") => (0, json!(u64::MAX)),
        _ => return,
    };
    let keywords = schema.ensure_object();
    keywords.entry("minimum").or_insert(least.into());
    keywords.entry("maximum").or_insert(most);
}

/// The schema of a YAML file that holds a `T`, in the draft that most editors know.
pub fn file_schema<T: JsonSchema>(title: &str) -> Value {
    let settings = SchemaSettings::draft07()
        .with_transform(RecursiveTransform(bound_integers))
        .with_transform(RecursiveTransform(read_as_yaml));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.insert("title".to_owned(), title.into());
    // In a file, an instant is written as the span since the start.
    if let Some(time) = schema.pointer_mut("/definitions/Time") {
        *time = Span::json_schema(&mut SchemaGenerator::default()).into();
    }
    schema.into()
}

pub fn job_file_schema() -> Value {
    /// One job, or a list of them.
    #[derive(JsonSchema)]
    #[schemars(untagged)]
    #[expect(dead_code, reason = "only its schema is used")]
    enum JobFile {
        One(Box<JobSpec>),
        Many(Vec<JobSpec>),
    }
    file_schema::<JobFile>("allot job")
}

/// A file's reader takes any scalar as text, and a key with nothing under it as an empty list.
fn read_as_yaml(schema: &mut Schema) {
    if schema.get("enum").or(schema.get("const")).is_some() {
        return;
    }
    let Some(kind) = schema.get_mut("type") else { return };
    if *kind == "string" || *kind == json!(["string", "null"]) {
        *kind = json!(["string", "number", "boolean", "null"]);
    } else if *kind == "array" {
        *kind = json!(["array", "null"]);
    }
}
