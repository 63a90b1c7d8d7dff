//! Stories on a stand-in for the API server, in virtual time.

mod applications;
mod asking;
mod autoscalers;
mod cluster;
mod critical;
mod errands;
mod evictions;
mod faults;
mod gangs;
mod objects;
mod overruling;
mod past;
mod placement;
mod preferences;
mod records;
mod tenants;
mod trials;
mod volumes;
mod windows;
