//! The lines that a release's agents and keepers sent each other. Its keepers outlive an upgrade.

#[path = "../../../allot/tests/end_to_end/upgrade/recorded.rs"]
mod fixtures;

use self::fixtures::assert_messages_survive;
use super::message::{Command, Notice};

#[test]
fn commands_of_a_release_are_read_and_written_as_they_were() {
    assert_messages_survive::<Command>("messages/commands.jsonl");
}

#[test]
fn notices_of_a_release_are_read_and_written_as_they_were() {
    assert_messages_survive::<Notice>("messages/notices.jsonl");
}
