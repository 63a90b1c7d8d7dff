//! Stories on a stand-in for the API server, in virtual time.

mod applications;
mod asking;
mod autoscalers;
mod cluster;
mod critical;
mod device_charges;
mod device_faults;
mod device_gangs;
mod device_objects;
mod device_server;
mod devices;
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
