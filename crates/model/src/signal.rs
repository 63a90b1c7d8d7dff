//! Signals, by name, since their numbers differ among processors.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use crate::scalar::deserialize_from_text;
use crate::{Invalid, nearest};

/// In the order of their numbers on x86 and Arm, from 1.
const NAMES: [&str; 31] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS",
];

/// Written as `USR1`. `SIGUSR1`, `usr1` and `10` are read too.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Signal(&'static str);

/// Which of a task's processes get a signal.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    All,
    /// The one that runs its command.
    Main,
    /// Those that do not descend from the main one, as `srun` and `exec` start them.
    Steps,
}

impl Audience {
    pub fn main_or_all(is_main_only: bool) -> Self {
        if is_main_only { Self::Main } else { Self::All }
    }
}

impl Signal {
    pub const INT: Self = Self("INT");
    pub const KILL: Self = Self("KILL");
    pub const USR1: Self = Self("USR1");
    pub const USR2: Self = Self("USR2");
    pub const TERM: Self = Self("TERM");

    pub fn is_user_defined(self) -> bool {
        self.0.starts_with("USR")
    }
}

impl FromStr for Signal {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let upper = text.trim().to_uppercase();
        let name = upper.strip_prefix("SIG").unwrap_or(&upper);
        let mut known = NAMES.into_iter().zip(1..);
        let found = known.find(|(known, number)| *known == name || name.parse() == Ok(*number));
        found.map(|(known, _)| Self(known)).ok_or_else(|| {
            Invalid::new(match nearest(name, NAMES) {
                Some(meant) => format!("{text:?} is not a signal; did you mean {meant}?"),
                None => format!("{text:?} is not a signal, such as USR1 or INT"),
            })
        })
    }
}

/// With `SIG` in front.
impl fmt::Display for Signal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "SIG{}", self.0)
    }
}

impl Serialize for Signal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0)
    }
}

deserialize_from_text!(Signal, "a signal such as USR1");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_read_in_any_spelling() {
        for written in ["USR2", "SIGUSR2", " sigusr2", "12"] {
            assert_eq!(written.parse(), Ok(Signal("USR2")));
        }
        assert!("USER1".parse::<Signal>().unwrap_err().message.contains("did you mean USR1"));
        assert!("0".parse::<Signal>().is_err());
    }
}
