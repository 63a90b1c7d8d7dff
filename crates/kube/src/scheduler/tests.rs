//! Stories on a stand-in for the API server, in virtual time.

mod applications;
mod asking;
mod cluster;
mod evictions;
mod faults;
mod gangs;
mod objects;
mod past;
mod placement;
mod tenants;
mod trials;
mod volumes;
mod windows;
