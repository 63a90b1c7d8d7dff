//! Reads what a later release may say. What is not understood costs only itself.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Ended, Exit, Printed, Usage};
use crate::{AttemptId, Span, Time};

/// A message that this version does not understand.
#[derive(Debug, thiserror::Error)]
#[error("allot {} cannot read the message: {cause}", env!("CARGO_PKG_VERSION"))]
pub struct Unreadable {
    message: Value,
    cause: serde_json::Error,
}

impl Unreadable {
    /// The part at a JSON pointer, which may be enough to refuse the message.
    pub fn part<T: DeserializeOwned>(&self, pointer: &str) -> Option<T> {
        T::deserialize(self.message.pointer(pointer)?).ok()
    }
}

/// Fails only if `frame` is no JSON array.
pub fn read_frame<T: DeserializeOwned>(
    frame: &str,
) -> serde_json::Result<Vec<Result<T, Unreadable>>> {
    let messages: Vec<&RawValue> = serde_json::from_str(frame)?;
    Ok(messages.into_iter().map(|message| read_message(message.get())).collect())
}

pub fn read_message<T: DeserializeOwned>(text: &str) -> Result<T, Unreadable> {
    serde_json::from_str(text)
        .map_err(|cause| Unreadable { message: text.parse().unwrap_or_default(), cause })
}

/// An end of any kind. Skipping one would leave its attempt running for ever.
#[derive(Deserialize)]
pub(super) struct AnyEnded {
    attempt: AttemptId,
    time: Time,
    exit: Value,
    #[serde(default)]
    interruption: Value,
    usage: Usage,
    ran_for: Option<Span>,
    printed: Option<Printed>,
    follower: Option<u32>,
}

impl From<AnyEnded> for Ended {
    /// An end that is not understood is a failure, since nobody has seen a success.
    fn from(any: AnyEnded) -> Self {
        let AnyEnded { attempt, time, exit, interruption, usage, ran_for, printed, follower } = any;
        let known =
            Self { usage, ran_for, printed, follower, ..Self::new(attempt, time, Exit::Code(0)) };
        match (Exit::deserialize(&exit), Option::deserialize(&interruption)) {
            (Ok(exit), Ok(interruption)) => Self { exit, interruption, ..known },
            (read, _) => {
                let how = if read.is_ok() { interruption } else { exit };
                let exit = Exit::JobFault(format!("only a later allot knows this end: {how}"));
                Self { exit, ran_for: ran_for.or(Some(Span::ZERO)), ..known }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::Report;

    #[test]
    fn an_unknown_message_costs_its_neighbours_nothing() {
        let frame = r#"[{"sample": {"request": 4}}, {"heartbeat": {"sequence": 1, "new": 2}}]"#;
        let [unknown, known] = read_frame::<Report>(frame).unwrap().try_into().unwrap();
        assert_eq!(unknown.unwrap_err().part("/sample/request"), Some(4));
        assert_eq!(known.unwrap(), Report::Heartbeat { sequence: 1 });
    }

    #[test]
    fn an_end_of_an_unknown_kind_is_no_success() {
        for (exit, interruption) in
            [(json!("novel"), json!(null)), (json!({"code": 0}), json!("novel"))]
        {
            let ended = json!({"attempt": {"job": 1, "task": 0, "attempt": 1}, "time": 0,
                "exit": exit, "interruption": interruption, "usage": Usage::default()});
            let expected = Exit::JobFault(r#"only a later allot knows this end: "novel""#.into());
            assert_eq!(Ended::deserialize(ended).unwrap().exit, expected);
        }
    }
}
