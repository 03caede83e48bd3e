//! Clients for models and outside services.

pub mod embedding;
pub mod fetch;
pub mod generation;
mod hub;
pub mod models;
pub mod pages;
pub mod process;
pub mod search;
pub mod service;
