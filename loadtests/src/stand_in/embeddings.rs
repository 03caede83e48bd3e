//! An embedder in OpenAI's shape, whose vectors are hashed words.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Json;
use axum::http::StatusCode;
use serde_json::{Value, json};

const DIMENSIONS: usize = 64;

fn vector(text: &str, dimensions: usize) -> Vec<f32> {
    let mut vector = vec![0.01; dimensions];
    for word in text.split_whitespace() {
        let mut hasher = DefaultHasher::new();
        word.hash(&mut hasher);
        vector[hasher.finish() as usize % dimensions] += 1.0;
    }
    vector
}

pub(super) async fn embed(Json(request): Json<Value>) -> (StatusCode, Json<Value>) {
    let texts: Option<Vec<&str>> = request["input"].as_array().and_then(|it| {
        it.iter()
            .map(|it| it.as_str().filter(|it| !it.is_empty()))
            .collect()
    });
    let dimensions = request["dimensions"]
        .as_u64()
        .map_or(DIMENSIONS, |it| it.max(1) as usize);
    match texts.filter(|it| (1..=2048).contains(&it.len()) && request["model"].is_string()) {
        Some(texts) => {
            let data = texts.iter().enumerate().map(
                |(index, text)| json!({"index": index, "embedding": vector(text, dimensions)}),
            );
            (
                StatusCode::OK,
                Json(json!({"data": Vec::from_iter(data), "model": request["model"]})),
            )
        }
        None => (
            StatusCode::BAD_REQUEST,
            Json(json!({"error": {"message": "Invalid input", "type": "invalid_request_error"}})),
        ),
    }
}
