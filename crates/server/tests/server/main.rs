//! A real server, driven over HTTP and by stand-ins that speak the agents' protocol.
//!
//! With `ALLOT_TEST_POSTGRES` set to a PostgreSQL server's URL, each test makes a database there
//! and runs on that in place of SQLite.

#![cfg(test)]
#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

mod access;
mod agent;
mod blame;
mod cluster;
mod damage;
mod draining;
mod failover;
mod jobs;
mod limits;
mod load;
mod logs;
mod measures;
mod monitoring;
mod nodes;
mod past;
mod postgres;
mod restarts;
mod retries;
mod scheduling;
mod sessions;
mod stores;
mod trials;
mod twins;
mod versions;
mod waste;
mod windows;
