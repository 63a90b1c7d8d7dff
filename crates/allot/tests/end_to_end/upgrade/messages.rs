//! The frames that a release's servers and agents sent each other.

use allot_model::protocol::{Order, Report};

use super::recorded::assert_messages_survive;

#[test]
fn reports_of_a_release_are_read_and_written_as_they_were() {
    assert_messages_survive::<Vec<Report>>("messages/reports.jsonl");
}

#[test]
fn orders_of_a_release_are_read_and_written_as_they_were() {
    assert_messages_survive::<Vec<Order>>("messages/orders.jsonl");
}
