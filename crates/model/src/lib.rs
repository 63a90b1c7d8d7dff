//! The words that every other crate speaks: resources, jobs, nodes, configuration and events.
//!
//! Internal to allot. Its Rust API may change in any release; the formats that it reads and
//! writes do not.

pub mod api;
mod capability;
mod command;
mod config;
mod decimal;
mod dependency;
mod escape;
mod event;
mod file;
mod history;
mod inheritance;
mod invalid;
mod job;
mod name;
mod node;
mod past;
mod people;
mod placeholder;
pub mod protocol;
mod quota;
mod resources;
mod scalar;
mod schema;
mod script;
mod search;
mod selector;
mod signal;
mod status;
mod task_set;
mod time;
mod when;
mod window;

pub use capability::{Capabilities, Capability};
pub use config::{
    Applicant, Backfill, Budget, Config, DEFAULT, Fairness, Hours, MAX_QUEUES, NonPreemptible,
    Obstacle, Order, PartitionConfig, PartitionQuotas, PartyLimits, Period, Placement,
    PlacementRule, PreemptFor, QueueConfig, QueuePattern, Scheduling, Weight, check_queue_path,
    queue_path,
};
pub use dependency::{Awaited, Dependency};
pub use escape::{printable, printable_json};
pub use event::{Event, EventKind, EvictionReason};
pub use file::{FileError, YamlFile, open_input};
pub use history::{Sample, SampleRow};
pub use inheritance::{
    LIMITS, STOOD_IN_FOR, TASK_HOST_PREFIX, TASK_SERVER, TASK_TOKEN, UMASK, disinherit,
    is_for_launchers,
};
pub use invalid::{Invalid, nearest, no_such};
pub use job::{
    AttemptId, DEFAULT_DETACHED_LIMIT, GroupSpec, JobId, JobReference, JobSpec, JobState,
    MAX_GANG_TASKS, MAX_INDEX_WITH_ID, MAX_TASKS, Milestone, OnDisconnect,
};
pub use name::Name;
pub use node::{NodeSpec, NodeState};
pub use past::{PastFigures, PastUse};
pub use people::{Party, People, Who};
pub use placeholder::fill_number;
pub use quota::{Percent, Portion, Quota};
pub use resources::{
    CPU, GPU, MAX_AMOUNT, MEMORY, Memory, Resources, WHOLE, format_amount, parse_amount,
};
pub use schema::{bound_integers, file_schema, job_file_schema};
pub use script::read_script;
pub use search::Search;
pub use selector::{Labels, Selector};
pub use signal::{Audience, Signal};
pub use status::{
    Allowance, BudgetStatus, ConfigDryRun, DryRun, Entitlement, NodeStatus, PlannedEviction,
    PlannedStart, PlannedTasks, QueueChange, QueueStatus, Reason, ReasonCode, StrandedJob,
    TaskCounts, UserStatus, Why, WindowEffect, WindowedJob,
};
pub use task_set::TaskSet;
pub use time::{Span, Time};
pub use when::When;
pub use window::{MAX_WINDOWS, Window};
