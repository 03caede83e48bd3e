//! Writes an ONNX graph. The messages hold only the fields that are used, under ONNX's numbers.

use prost::Message;

const OPSET: i64 = 23;
const IR_VERSION: i64 = 10;

#[derive(Clone, Copy)]
pub enum Element {
    Float = 1,
    Int8 = 3,
    Int64 = 7,
}

#[derive(Message)]
struct Model {
    #[prost(int64, tag = 1)]
    ir_version: i64,
    #[prost(message, tag = 7)]
    graph: Option<Graph>,
    #[prost(message, repeated, tag = 8)]
    opset_import: Vec<Opset>,
}

#[derive(Message)]
struct Opset {
    #[prost(int64, tag = 2)]
    version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = 1)]
    node: Vec<Node>,
    #[prost(message, repeated, tag = 5)]
    initializer: Vec<Tensor>,
    #[prost(message, repeated, tag = 11)]
    input: Vec<ValueInfo>,
    #[prost(message, repeated, tag = 12)]
    output: Vec<ValueInfo>,
}

#[derive(Message)]
struct Node {
    #[prost(string, repeated, tag = 1)]
    input: Vec<String>,
    #[prost(string, repeated, tag = 2)]
    output: Vec<String>,
    #[prost(string, tag = 4)]
    op_type: String,
    #[prost(message, repeated, tag = 5)]
    attribute: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(float, optional, tag = 2)]
    float: Option<f32>,
    #[prost(int64, optional, tag = 3)]
    int: Option<i64>,
    #[prost(int32, tag = 20)]
    kind: i32,
}

#[derive(Message)]
struct Tensor {
    #[prost(int64, repeated, packed = "false", tag = 1)]
    dims: Vec<i64>,
    #[prost(int32, tag = 2)]
    data_type: i32,
    #[prost(string, tag = 8)]
    name: String,
    #[prost(bytes, tag = 9)]
    raw_data: Vec<u8>,
}

#[derive(Message)]
struct ValueInfo {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, tag = 2)]
    kind: Option<Type>,
}

#[derive(Message)]
struct Type {
    #[prost(message, tag = 1)]
    tensor: Option<TensorType>,
}

#[derive(Message)]
struct TensorType {
    #[prost(int32, tag = 1)]
    elem_type: i32,
    #[prost(message, tag = 2)]
    shape: Option<Shape>,
}

#[derive(Message)]
struct Shape {
    #[prost(message, repeated, tag = 1)]
    dim: Vec<Dimension>,
}

#[derive(Message)]
struct Dimension {
    #[prost(string, tag = 2)]
    name: String,
}

pub fn int(name: &str, value: i64) -> Attribute {
    Attribute {
        name: name.to_owned(),
        float: None,
        int: Some(value),
        kind: 2,
    }
}

pub fn float(name: &str, value: f32) -> Attribute {
    Attribute {
        name: name.to_owned(),
        float: Some(value),
        int: None,
        kind: 1,
    }
}

/// The name of a value in the graph.
pub type Value = String;

impl Graph {
    pub fn input(&mut self, name: &str, dimensions: &[&str]) -> Value {
        let dim = dimensions
            .iter()
            .map(|it| Dimension {
                name: (*it).to_owned(),
            })
            .collect();
        let tensor = TensorType {
            elem_type: Element::Int64 as i32,
            shape: Some(Shape { dim }),
        };
        self.input.push(ValueInfo {
            name: name.to_owned(),
            kind: Some(Type {
                tensor: Some(tensor),
            }),
        });
        name.to_owned()
    }

    /// `bytes` are little-endian.
    pub fn constant(
        &mut self,
        element: Element,
        shape: &[usize],
        bytes: impl IntoIterator<Item = u8>,
    ) -> Value {
        let name = format!("constant{}", self.initializer.len());
        self.initializer.push(Tensor {
            dims: shape.iter().map(|size| *size as i64).collect(),
            data_type: element as i32,
            name: name.clone(),
            raw_data: bytes.into_iter().collect(),
        });
        name
    }

    pub fn floats(&mut self, shape: &[usize], values: &[f32]) -> Value {
        self.constant(
            Element::Float,
            shape,
            values.iter().flat_map(|it| it.to_le_bytes()),
        )
    }

    pub fn ints(&mut self, shape: &[usize], values: &[i64]) -> Value {
        self.constant(
            Element::Int64,
            shape,
            values.iter().flat_map(|it| it.to_le_bytes()),
        )
    }

    pub fn apply_with<const OUTPUTS: usize>(
        &mut self,
        operator: &str,
        inputs: &[&Value],
        attribute: Vec<Attribute>,
    ) -> [Value; OUTPUTS] {
        let outputs = std::array::from_fn(|place| format!("value{}.{place}", self.node.len()));
        let input = inputs.iter().map(|it| (*it).clone()).collect();
        self.node.push(Node {
            input,
            output: outputs.to_vec(),
            op_type: operator.to_owned(),
            attribute,
        });
        outputs
    }

    pub fn apply(&mut self, operator: &str, inputs: &[&Value]) -> Value {
        let [output] = self.apply_with(operator, inputs, Vec::new());
        output
    }

    pub fn finish(mut self, output: Value) -> Vec<u8> {
        self.output.push(ValueInfo {
            name: output,
            kind: None,
        });
        Model {
            ir_version: IR_VERSION,
            graph: Some(self),
            opset_import: vec![Opset { version: OPSET }],
        }
        .encode_to_vec()
    }
}
