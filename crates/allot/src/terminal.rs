//! What all commands share in talking to a person.

pub(crate) mod budgets;
pub(crate) mod help;
pub(crate) mod log;
pub(crate) mod meters;
pub(crate) mod moment;
pub(crate) mod print;
pub(crate) mod question;
pub(crate) mod records;
pub(crate) mod relay;
pub(crate) mod signals;
pub(crate) mod values;
pub(crate) mod words;
