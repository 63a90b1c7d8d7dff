//! A store that is lost, held up, old or full of long names.
//!
//! With `ALLOT_TEST_POSTGRES` set to a PostgreSQL server's URL, each test that is not about files
//! makes a database there and runs on that in place of SQLite.

#![cfg(test)]

mod claims;
mod files;
mod place;
mod series;
mod tables;
mod tail;
mod usage;
