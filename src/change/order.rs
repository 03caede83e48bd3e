//! Orders things that depend on each other.

use super::faults::Faults;

impl Faults {
    /// The ids in an order that puts each after what it depends on. A cycle is a fault, at the place of its first id.
    pub(super) fn ordered<'a>(
        &mut self,
        file: &str,
        place: impl Fn(&str) -> String,
        items: impl Iterator<Item = (&'a String, &'a [String])>,
    ) -> Option<Vec<&'a String>> {
        let (mut waiting, mut ordered) = (Vec::from_iter(items), Vec::new());
        while let Some(at) = waiting
            .iter()
            .position(|(_, needs)| waiting.iter().all(|(id, _)| !needs.contains(id)))
        {
            ordered.push(waiting.remove(at).0);
        }
        let cycle = Vec::from_iter(waiting.iter().map(|it| it.0));
        let Some(first) = cycle.first() else {
            return Some(ordered);
        };
        self.add(
            file,
            place(first),
            format!("these wait for each other: {cycle:?}"),
            "Remove a dependency",
        );
        None
    }
}
