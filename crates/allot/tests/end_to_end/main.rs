//! The `allot` binary as its users meet it: real servers, agents and tasks on loopback.

#![cfg(test)]

mod access;
mod backup;
mod budgets;
mod changes;
mod command_line;
mod doctor;
mod draining;
mod dry_run;
mod ending;
mod escapes;
mod examples;
mod export;
mod faults;
mod gangs;
mod guides;
mod harness;
mod inside;
mod installing;
mod jobs;
mod nginx;
mod operating;
mod order;
mod output;
mod people;
mod preemption;
mod proxies;
mod rate_limit;
mod restart;
mod running;
mod scripts;
mod seeing;
mod sharing;
mod short_tasks;
mod slurm;
mod surroundings;
mod task_rights;
mod terminals;
mod tls;
mod upgrade;
mod waste;
mod windows;
