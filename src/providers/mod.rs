//! Clients for models and outside services.

pub mod embedding;
mod hub;
pub mod service;
