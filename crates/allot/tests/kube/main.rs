//! `allot kube` on a real kube-apiserver and etcd, with the chart's flags and rights.
//!
//! `.ci/kube` installs what they need and runs them.

#![cfg(test)]

mod access;
mod admission;
mod agreement;
mod autoscalers;
mod chart;
mod configuration;
mod devices;
mod evictions;
mod gangs;
mod guide;
mod harness;
mod kubelet;
mod manifests;
mod operation;
mod operators;
mod overruling;
mod past;
mod pods;
mod preferences;
mod repair;
mod throttling;
mod trials;
mod upgrade;
mod victims;
mod windows;
