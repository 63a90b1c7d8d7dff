//! A job's way through the engine: admitted, started, stopped, ended, and brought back.

mod admit;
mod finish;
mod restore;
mod retry;
mod route;
mod run;
