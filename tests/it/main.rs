//! Tests of the binary and the library as a user meets them.
//!
//! They share one process, so none may set an environment variable, change the working folder or pick a fixed
//! port. See `common::cpu` for tests that need the CPU, or need it free.

mod archive;
mod campaign;
mod client;
mod common;
mod compare;
mod dataset;
mod dialects;
mod driver;
mod exports;
mod files;
mod gate;
mod grading;
mod hardening;
mod harmony;
mod hub;
mod images;
mod matrix;
mod page;
mod pooling;
mod preflight;
mod prompts;
mod provenance;
mod rate_limits;
mod real_server;
mod real_vllm;
mod recognition;
mod released_api;
mod released_flags;
mod released_runs;
mod resume;
mod serve;
mod servers;
mod sessions;
mod shards;
mod side_requests;
mod structure;
mod telemetry;
mod terminal;
mod verdicts;
mod verify;
mod workloads;
