//! Refuses what is not one readable JSON-RPC message, and says why. Both transports use it.

use serde::Deserialize;
use serde_json::{Value, json};

const PARSE_ERROR: i32 = -32700;
pub const INVALID_REQUEST: i32 = -32600;

pub fn error(id: Value, code: i32, message: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}})
}

pub fn too_large(limit: usize) -> String {
    format!("The request is too large: the limit is {limit} bytes (MAX_REQUEST_BYTES)")
}

/// A message's id, read without building the rest, so neither its size nor its depth matters.
pub fn id_of(message: impl std::io::Read) -> Value {
    #[derive(Deserialize)]
    struct Envelope {
        id: Option<rmcp::model::RequestId>,
    }
    json!(
        serde_json::from_reader::<_, Envelope>(message)
            .ok()
            .and_then(|envelope| envelope.id)
    )
}

/// The message, or the error to send back.
pub fn screen(bytes: &[u8]) -> Result<Value, Value> {
    let refuse = |code: i32, message: &str| Err(error(id_of(bytes), code, message));
    match serde_json::from_slice(bytes) {
        Ok(message @ Value::Object(_)) => Ok(message),
        Ok(Value::Array(_)) => Err(error(
            Value::Null,
            INVALID_REQUEST,
            "JSON-RPC batches are not supported: send one message at a time",
        )),
        Ok(_) => refuse(INVALID_REQUEST, "A message must be a JSON object"),
        Err(_) if bytes.trim_ascii().is_empty() => refuse(PARSE_ERROR, "The request is empty"),
        Err(fault) if fault.to_string().starts_with("recursion limit") => refuse(
            PARSE_ERROR,
            "The JSON is nested too deeply: the limit is 127 levels",
        ),
        Err(fault) => refuse(
            PARSE_ERROR,
            &format!("The request is not valid JSON: {fault}"),
        ),
    }
}
