//! `allot config import`, and how a simulated cluster then behaves.
#![cfg(test)]

mod capacity;
mod fair;
mod files;
mod harness;
mod slurm;
mod ytsaurus;
mod yunikorn;
