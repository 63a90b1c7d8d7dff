//! Commands for trying a configuration in virtual time.

pub(crate) mod export;
pub(crate) mod sim;
