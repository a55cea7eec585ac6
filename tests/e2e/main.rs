//! The built binary, as users run it: real processes, a real nats-server and a small real model.

#![cfg(feature = "torch")]

mod agentic;
mod agents;
mod all_domains;
mod audit;
mod bad_input;
mod best;
mod chaos;
mod check;
mod cluster;
mod credentials;
mod critic;
mod damage;
mod device;
mod docs;
mod dynamic_sampling;
mod engines;
mod eval;
mod experiments;
mod export;
mod faithful;
mod fork;
mod harness;
mod history;
mod housekeeping;
mod init;
mod judge;
mod launcher;
mod layout;
mod monitoring;
mod monitoring_control;
#[path = "../support/nats.rs"]
mod nats;
mod offline;
mod own_reward;
mod prune;
mod recipes;
mod replay;
mod safety;
mod same_bits;
mod score;
mod steering;
mod stored_run;
mod survival;
mod system_envs;
mod tracking;
mod view;
mod wandb;
mod wheel;
