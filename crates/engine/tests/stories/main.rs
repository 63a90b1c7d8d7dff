//! One rule a test, told as a story on a few nodes.

#![cfg(test)]

mod budgets;
mod changes;
mod checks;
mod cluster;
mod evictions;
mod explanations;
mod fairness;
mod jobs;
mod packing;
mod queues;
mod ranges;
mod reservations;
mod retries;
mod shortcuts;
mod trials;
mod windows;
mod work;
