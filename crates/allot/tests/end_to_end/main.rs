//! The `allot` binary as its users meet it: real servers, agents and tasks on loopback.

#![cfg(test)]

mod access;
mod backup;
mod command_line;
mod doctor;
mod draining;
mod dry_run;
mod escapes;
mod examples;
mod export;
mod faults;
mod gangs;
mod harness;
mod inside;
mod installing;
mod jobs;
mod nginx;
mod operating;
mod output;
mod preemption;
mod proxies;
mod rate_limit;
mod restart;
mod running;
mod seeing;
mod sharing;
mod short_tasks;
mod task_rights;
mod terminals;
mod tls;
mod upgrade;
