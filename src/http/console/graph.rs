//! Lays an atom's relations out around it.

use std::f32::consts::TAU;

use uuid::Uuid;

use crate::memory::atom::Atom;
use crate::memory::relations::Neighbour;

/// More than these are listed, and not drawn.
const MOST_DRAWN: usize = 8;
const RADII: (f32, f32) = (140.0, 95.0);
/// Room for a node and an arrowhead, at each end of an edge.
const MARGIN: f32 = 21.0;

pub struct Node {
    pub atom: Atom,
    pub relation: String,
    pub weight: f64,
    pub is_outgoing: bool,
    pub drawn: Option<Drawn>,
}

/// Around the origin. The edge runs from its tail to its head.
pub struct Drawn {
    pub centre: (i32, i32),
    pub tail: (i32, i32),
    pub head: (i32, i32),
    pub label: (i32, i32),
}

pub fn around(id: Uuid, neighbours: Vec<Neighbour>) -> Vec<Node> {
    let count = neighbours.len().min(MOST_DRAWN);
    let node = |(place, Neighbour { relation, atom }): (usize, Neighbour)| {
        let (sin, cos) = (TAU * place as f32 / count as f32 - 0.35).sin_cos();
        let (x, y) = (RADII.0 * cos, RADII.1 * sin);
        let along = |share: f32| ((x * share) as i32, (y * share) as i32);
        let (inner, outer) = (along(MARGIN / x.hypot(y)), along(1.0 - MARGIN / x.hypot(y)));
        let is_outgoing = relation.from_atom_id == id;
        let (tail, head) = if is_outgoing {
            (inner, outer)
        } else {
            (outer, inner)
        };
        Node {
            drawn: (place < count).then_some(Drawn {
                centre: along(1.0),
                label: along(0.55),
                tail,
                head,
            }),
            relation: relation.relation_type.replace('_', " "),
            weight: relation.weight,
            is_outgoing,
            atom,
        }
    };
    neighbours.into_iter().enumerate().map(node).collect()
}
