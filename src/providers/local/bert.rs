//! Makes an 8-bit ONNX graph of a BERT's safetensors, so that one runtime serves every local model.

use anyhow::{Context, ensure};
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use super::onnx::{Element, Graph, Value, float, int};

/// Seven bits, since a processor without VNNI overflows on the sum of two full products.
const WEIGHT_RANGE: f32 = 63.0;
const TABLE_RANGE: f32 = 127.0;
const MASKED: f32 = 10_000.0;

/// A `config.json` that describes a plain BERT. No other can be read as this.
#[derive(Deserialize)]
#[serde(tag = "model_type", rename_all = "lowercase")]
pub enum Shape {
    Bert {
        num_hidden_layers: usize,
        num_attention_heads: i64,
        layer_norm_eps: f32,
        hidden_act: Activation,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activation {
    Gelu,
}

struct Builder<'a> {
    graph: Graph,
    tensors: SafeTensors<'a>,
    epsilon: f32,
    heads: i64,
}

/// An activation in 8 bits, with its scale and its zero.
struct Quantized([Value; 3]);

/// Gives each text's score if the model has a classifier, and otherwise each token's state.
pub fn to_onnx(shape: &Shape, safetensors: &[u8]) -> anyhow::Result<Vec<u8>> {
    let &Shape::Bert {
        num_hidden_layers,
        num_attention_heads,
        layer_norm_eps,
        hidden_act: Activation::Gelu,
    } = shape;
    let mut builder = Builder {
        graph: Graph::default(),
        tensors: SafeTensors::deserialize(safetensors)?,
        epsilon: layer_norm_eps,
        heads: num_attention_heads,
    };
    let classifies = builder.tensors.tensor("classifier.weight").is_ok();
    let [ids, mask, types] = ["input_ids", "attention_mask", "token_type_ids"]
        .map(|name| builder.graph.input(name, &["batch", "tokens"]));
    let (mut states, bias) = (
        builder.embeddings(&ids, &mask, &types)?,
        builder.attention_bias(&mask),
    );
    for layer in 0..num_hidden_layers {
        // A classifier reads only the first token, so the last layer need work out no other.
        let first_only = classifies && layer + 1 == num_hidden_layers;
        states = builder.layer(
            &format!("encoder.layer.{layer}"),
            &states,
            &bias,
            first_only,
        )?;
    }
    if classifies {
        let pooled = builder.dense("pooler.dense", &states)?;
        let pooled = builder.graph.apply("Tanh", &[&pooled]);
        states = builder.dense("classifier", &pooled)?;
    }
    Ok(builder.graph.finish(states))
}

/// Each row in steps of its own scale, and those scales.
fn quantize_rows(values: &[f32], width: usize, range: f32) -> (Vec<u8>, Vec<f32>) {
    let scale = |row: &[f32]| {
        row.iter()
            .fold(f32::MIN_POSITIVE, |most, it| most.max(it.abs() / range))
    };
    let scales = Vec::from_iter(values.chunks(width).map(scale));
    let rows = values.chunks(width).zip(&scales);
    let steps =
        rows.flat_map(|(row, scale)| row.iter().map(move |it| (it / scale).round() as i8 as u8));
    (steps.collect(), scales)
}

impl Builder<'_> {
    /// The values, and how many rows and columns they make.
    fn read(&self, name: &str) -> anyhow::Result<(Vec<f32>, usize, usize)> {
        let found = self
            .tensors
            .tensor(name)
            .or_else(|_| self.tensors.tensor(&format!("bert.{name}")));
        let tensor = found.with_context(|| format!("it lacks {name}"))?;
        let values = Vec::from_iter(
            tensor
                .data()
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(f32::from_le_bytes),
        );
        ensure!(
            tensor.dtype() == Dtype::F32 && !values.is_empty(),
            "{name} does not hold 32-bit numbers"
        );
        let columns = tensor.shape().last().copied().unwrap_or(1);
        let rows = values.len() / columns;
        Ok((values, rows, columns))
    }

    fn vector(&mut self, name: &str) -> anyhow::Result<Value> {
        let (values, ..) = self.read(name)?;
        Ok(self.graph.floats(&[values.len()], &values))
    }

    fn as_float(&mut self, value: &Value) -> Value {
        let [cast] =
            self.graph
                .apply_with("Cast", &[value], vec![int("to", Element::Float as i64)]);
        cast
    }

    fn embeddings(&mut self, ids: &Value, mask: &Value, types: &Value) -> anyhow::Result<Value> {
        let (words, count, width) = self.read("embeddings.word_embeddings.weight")?;
        let (steps, scales) = quantize_rows(&words, width, TABLE_RANGE);
        let (steps, scales) = (
            self.graph.constant(Element::Int8, &[count, width], steps),
            self.graph.floats(&[count, 1], &scales),
        );
        let (steps, scales) = (
            self.graph.apply("Gather", &[&steps, ids]),
            self.graph.apply("Gather", &[&scales, ids]),
        );
        let steps = self.as_float(&steps);
        let mut sum = self.graph.apply("Mul", &[&steps, &scales]);
        let one = self.graph.ints(&[], &[1]);
        let counted = self.graph.apply("CumSum", &[mask, &one]);
        let positions = self.graph.apply("Sub", &[&counted, &one]);
        for (name, places) in [("position", &positions), ("token_type", types)] {
            let (table, count, width) =
                self.read(&format!("embeddings.{name}_embeddings.weight"))?;
            let table = self.graph.floats(&[count, width], &table);
            let rows = self.graph.apply("Gather", &[&table, places]);
            sum = self.graph.apply("Add", &[&sum, &rows]);
        }
        self.normalise("embeddings", &sum)
    }

    /// What keeps attention off the padding.
    fn attention_bias(&mut self, mask: &Value) -> Value {
        let (mask, far, axes) = (
            self.as_float(mask),
            self.graph.floats(&[], &[MASKED]),
            self.graph.ints(&[2], &[1, 2]),
        );
        let raised = self.graph.apply("Mul", &[&mask, &far]);
        let bias = self.graph.apply("Sub", &[&raised, &far]);
        self.graph.apply("Unsqueeze", &[&bias, &axes])
    }

    fn layer(
        &mut self,
        name: &str,
        states: &Value,
        bias: &Value,
        first_only: bool,
    ) -> anyhow::Result<Value> {
        let input = self.quantize(states);
        let key = self.linear(&format!("{name}.attention.self.key"), &input)?;
        let value = self.linear(&format!("{name}.attention.self.value"), &input)?;
        let (states, input) = if first_only {
            let first = self.graph.ints(&[1], &[0]);
            let [states] = self
                .graph
                .apply_with("Gather", &[states, &first], vec![int("axis", 1)]);
            let input = self.quantize(&states);
            (states, input)
        } else {
            (states.clone(), input)
        };
        let query = self.linear(&format!("{name}.attention.self.query"), &input)?;
        let heads = vec![
            int("q_num_heads", self.heads),
            int("kv_num_heads", self.heads),
        ];
        let [attended] = self
            .graph
            .apply_with("Attention", &[&query, &key, &value, bias], heads);
        let states = self.residual(&format!("{name}.attention.output"), &attended, &states)?;
        let wide = self.dense(&format!("{name}.intermediate.dense"), &states)?;
        let wide = self.graph.apply("Gelu", &[&wide]);
        self.residual(&format!("{name}.output"), &wide, &states)
    }

    fn residual(&mut self, name: &str, input: &Value, skipped: &Value) -> anyhow::Result<Value> {
        let output = self.dense(&format!("{name}.dense"), input)?;
        let sum = self.graph.apply("Add", &[&output, skipped]);
        self.normalise(name, &sum)
    }

    fn normalise(&mut self, name: &str, input: &Value) -> anyhow::Result<Value> {
        let (scale, bias) = (
            self.vector(&format!("{name}.LayerNorm.weight"))?,
            self.vector(&format!("{name}.LayerNorm.bias"))?,
        );
        let [output] = self.graph.apply_with(
            "LayerNormalization",
            &[input, &scale, &bias],
            vec![float("epsilon", self.epsilon)],
        );
        Ok(output)
    }

    fn quantize(&mut self, input: &Value) -> Quantized {
        Quantized(
            self.graph
                .apply_with("DynamicQuantizeLinear", &[input], Vec::new()),
        )
    }

    fn dense(&mut self, name: &str, input: &Value) -> anyhow::Result<Value> {
        let input = self.quantize(input);
        self.linear(name, &input)
    }

    fn linear(
        &mut self,
        name: &str,
        Quantized([input, input_scale, input_zero]): &Quantized,
    ) -> anyhow::Result<Value> {
        let (weights, outputs, inputs) = self.read(&format!("{name}.weight"))?;
        let (steps, scales) = quantize_rows(&weights, inputs, WEIGHT_RANGE);
        let transposed = (0..steps.len()).map(|at| steps[at % outputs * inputs + at / outputs]);
        let (bias, graph) = (self.vector(&format!("{name}.bias"))?, &mut self.graph);
        let (weights, zero) = (
            graph.constant(Element::Int8, &[inputs, outputs], transposed),
            graph.constant(Element::Int8, &[], [0]),
        );
        let scales = graph.floats(&[outputs], &scales);
        let scales = graph.apply("Mul", &[input_scale, &scales]);
        let product = graph.apply("MatMulInteger", &[input, &weights, input_zero, &zero]);
        let product = self.as_float(&product);
        let scaled = self.graph.apply("Mul", &[&product, &scales]);
        Ok(self.graph.apply("Add", &[&scaled, &bias]))
    }
}
