//! Slurm's commands, as clients of allot's API. Internal to allot.
//!
//! A job of Slurm's is a job of allot's with one task for each node. Here such a task is called a
//! *room*, and "task" has Slurm's meaning: one process of a step.
//!
//! | Module | Job |
//! |---|---|
//! | `syntax` | Reads options, values, host lists and file name patterns |
//! | `request` | Turns options into jobs |
//! | `plan`, `allocation` | What a job asked for in Slurm's terms, and what it has once it runs |
//! | `step` | Lays a step out, starts it and follows it |
//! | `node` | What runs on the nodes: a script's wrapper, and a step's daemon |
//! | `roles` | The command lines that start those |
//! | `link`, `way` | Messages between `srun` and a node, and their way there across restarts of the server |
//! | `view` | Jobs and nodes as Slurm shows them |
//! | `commands` | One module for each command |
//!
//! An option that allot cannot honour is an error if it would change what the job gets, and
//! otherwise a warning. None is dropped in silence.

mod allocation;
mod commands;
mod exit;
mod fault;
mod install;
mod link;
mod native;
mod node;
mod plan;
mod request;
mod roles;
mod say;
mod signals;
mod site;
mod step;
mod syntax;
mod view;
mod way;

pub use self::commands::Command;
pub use self::install::install;
pub use self::native::read_directives;
pub use self::node::run_on_node;
pub use self::roles::ON_NODE;
pub use self::syntax::Remark;
pub use self::syntax::directives::MARK;

#[cfg(test)]
mod tests;
