//! A Chat Completions model that knows only what its prompt holds. It is careless on purpose: it
//! adds an invented number to each report, and as a judge it approves everything.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde_json::{Map, Value, json};

use super::StandIn;

pub const INVENTED: &str = "987,654";
const ASPECTS: [&str; 5] = ["history", "cost", "safety", "supply", "law"];

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Whether OpenAI's strict mode takes this schema.
pub fn is_strict(schema: &Value) -> bool {
    let is_bounded = [
        "minimum",
        "maximum",
        "minLength",
        "maxLength",
        "maxItems",
        "anyOf",
    ]
    .iter()
    .any(|key| schema.get(key).is_some());
    let Some(properties) = schema["properties"].as_object() else {
        return !is_bounded && schema.get("items").is_none_or(is_strict);
    };
    let is_required = |name: &String| items(&schema["required"]).contains(&json!(name));
    schema["additionalProperties"] == false
        && properties.keys().all(is_required)
        && properties.values().all(is_strict)
}

pub(super) async fn chat(
    State(stand_in): State<StandIn>,
    Json(request): Json<Value>,
) -> (StatusCode, Json<Value>) {
    stand_in
        .record(|script| (script.prompts.push(request.clone()), script.model_time).1)
        .await;
    let refusal = |status, message: &str| {
        (
            status,
            Json(json!({"error": {"message": message, "type": "invalid_request_error"}})),
        )
    };
    let schema = &request["response_format"]["json_schema"]["schema"];
    let Some(asked) = schema["properties"]
        .as_object()
        .filter(|_| is_strict(schema))
    else {
        return refusal(
            StatusCode::BAD_REQUEST,
            "Invalid schema for response_format",
        );
    };
    if request["model"] == "absent" {
        return refusal(StatusCode::NOT_FOUND, "The model does not exist");
    }
    let prompt = text(&request["messages"][1]["content"]);
    let input = serde_json::from_str(prompt).unwrap_or_default();
    let mut answer: Value = asked
        .keys()
        .map(|key| (key.clone(), part(key, &input)))
        .collect::<Map<_, _>>()
        .into();
    stand_in
        .script()
        .twist
        .iter()
        .for_each(|twist| twist(&input, &mut answer));
    let choice = json!({"finish_reason": "stop", "message": {"role": "assistant", "content": answer.to_string()}});
    (
        StatusCode::OK,
        Json(
            json!({"choices": [choice], "usage": {"prompt_tokens": prompt.len() / 4, "completion_tokens": answer.to_string().len() / 4}}),
        ),
    )
}

fn part(key: &str, input: &Value) -> Value {
    let queries = |round: usize| {
        let count = input["max_queries"].as_u64().unwrap_or(0) as usize;
        ASPECTS
            .iter()
            .take(count)
            .map(|aspect| {
                format!(
                    "{} {aspect} {}",
                    text(&input["question"]),
                    ["basics", "details", "outlook"][round % 3]
                )
            })
            .collect::<Value>()
    };
    match key {
        "plan" => json!({"research_brief": "Cover each aspect.", "sub_queries": queries(0)}),
        // It always wants more evidence, so a job runs every iteration that it may.
        "reflection" => {
            json!({"quality_assessment": "fair", "proceed": input.get("searches_made").is_none(), "adjustments": []})
        }
        "follow_up_queries" => queries(
            items(&input["searches_made"]).len()
                / input["max_queries"].as_u64().unwrap_or(1) as usize,
        ),
        "gaps" => json!(["Recent figures are missing."]),
        "digest" => {
            json!({"summary": "The passages discuss the topic.", "key_points": ["It is discussed."]})
        }
        "findings" => items(&input["sources"]).iter().flat_map(findings).collect(),
        "topic_reflection" => {
            json!({"assessment": "covered", "sufficient": true, "refined_query": ""})
        }
        "report" => {
            let findings = items(&input["findings"]);
            let lines: String = findings
                .iter()
                .map(|it| format!("- {} [{}]\n", text(&it["quote"]), it["source"]))
                .collect();
            let source = findings.first().map_or(&Value::Null, |it| &it["source"]);
            format!("## Key Findings\n\n{lines}\n## Conclusions\n\nTurnover came to {INVENTED} euros [{source}].\n").into()
        }
        "support" => items(&input["sentences"])
            .iter()
            .map(|it| json!({"sentence": it["sentence"], "supported": true}))
            .collect(),
        _ => json!([]),
    }
}

/// The sentences of a source's passages that hold a figure.
fn findings(source: &Value) -> impl Iterator<Item = Value> {
    let sentences = items(&source["passages"])
        .iter()
        .flat_map(|passage| text(passage).split_inclusive(". "));
    let factual = sentences
        .map(str::trim)
        .filter(|it| it.len() > 20 && it.contains(char::is_numeric));
    factual.take(3).map(
        |it| json!({"source": source["source"], "quote": it, "content": it, "confidence": "high"}),
    )
}
