//! Clients for models and outside services.

pub mod embedding;
pub mod fetch;
pub mod generation;
pub mod local;
pub mod models;
pub mod pages;
pub mod process;
pub mod reranker;
pub mod search;
pub mod service;
