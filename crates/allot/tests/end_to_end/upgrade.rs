//! Today's allot against earlier releases: what they stored, what they said, and their binaries.
//!
//! The fixtures are in `tests/fixtures`, one folder for each release. `.ci/upgrade` runs the tests
//! that need PostgreSQL or the last release's binary.

mod database;
mod live;
mod messages;
mod question;
mod recorded;
mod stores;
