//! Drives the engine through a workload in virtual time.
//!
//! A [`Workload`] is read from a scenario or a log. A [`Simulation`] plays the nodes and the users
//! for it, one step at a time, and ends in a [`Summary`] and, for charts, a [`Timeline`].
//!
//! Internal to allot. Its Rust API may change in any release.

mod machines;
mod obstacles;
mod record;
mod series;
mod shortfall;
mod simulation;
mod summary;
mod timeline;
mod workload;

pub use obstacles::NeverStarted;
pub use record::Stage;
pub use series::{Grid, Series};
pub use simulation::{Simulation, SimulationError};
pub use summary::{Figures, QueueFigures, Rejected, Summary, Waits};
pub use timeline::{QueueTimeline, Timeline};
pub use workload::{Cluster, Load, Workload, scenario_schema};
