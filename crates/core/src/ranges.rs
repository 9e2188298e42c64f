//! A map from numbers to small codes that is constant over ranges, with most lookups in one load.
//!
//! A binary search over 100,000 ranges would cost several checks. This is a radix tree in which
//! each node spreads its own span of boundaries over about twice as many cells, so that clustered
//! ranges, as IPv6 ones are, need few levels too. A cell with no boundary in it holds its code.

/// A cell with this many boundaries or fewer is searched, with no branch.
const SEARCHED: usize = 4;

// A cell is a code, or one of these flags on the number of a node or of a boundary.
const NODE: u32 = 1 << 31;
const BOUNDARY: u32 = 1 << 30;

#[derive(Clone, Copy)]
struct Node {
    base: u128,
    shift: u32,
    first_cell: u32,
    last_cell: u32,
    /// The code below `base`.
    before: u16,
}

pub(crate) struct RangeMap {
    /// Where each range starts, from 0 upward, and its code, with the last repeated for the search.
    boundaries: Vec<(u128, u16)>,
    nodes: Vec<Node>,
    cells: Vec<u32>,
}

impl RangeMap {
    /// `ranges` gives each start, in ascending order, and the code from there on. Before is 0.
    pub(crate) fn new(ranges: impl Iterator<Item = (u128, u16)>) -> Self {
        let (mut boundaries, mut last) = (Vec::new(), (0, 0));
        for (start, code) in ranges {
            if start > last.0 {
                boundaries.push(last);
            }
            last = (start.max(last.0), code);
        }
        let count = boundaries.len() + 1;
        boundaries.extend([last; 1 + SEARCHED]);
        let mut map = Self { boundaries, nodes: Vec::new(), cells: Vec::new() };
        map.add_node(1, count);
        map
    }

    /// Indexes the boundaries `from..to`, and gives the new node's number.
    fn add_node(&mut self, from: usize, to: usize) -> u32 {
        let base = self.boundaries[from].0;
        let span = self.boundaries[to - 1].0 - base;
        let shift = (span | 1).ilog2().saturating_sub((2 * (to - from) + 1).ilog2());
        let (first_cell, last_cell) = (self.cells.len(), (span >> shift) as usize);
        let number = self.nodes.len() as u32;
        self.nodes.push(Node {
            base,
            shift,
            first_cell: first_cell as u32,
            last_cell: last_cell as u32,
            before: self.boundaries[from - 1].1,
        });
        self.cells.resize(first_cell + last_cell + 1, 0);
        let mut next = from;
        for cell in 0..=last_cell {
            let inside = |(start, _): &&(u128, u16)| (start - base) >> shift == cell as u128;
            let count = self.boundaries[next..to].iter().take_while(inside).count();
            self.cells[first_cell + cell] = match count {
                0 => self.boundaries[next - 1].1.into(),
                1..=SEARCHED => BOUNDARY | next as u32,
                _ => NODE | self.add_node(next, next + count),
            };
            next += count;
        }
        number
    }

    #[inline(always)]
    pub(crate) fn get(&self, number: u128) -> u16 {
        let mut cell = NODE;
        while cell & NODE != 0 {
            let node = &self.nodes[(cell & !NODE) as usize];
            let Some(offset) = number.checked_sub(node.base) else { return node.before };
            let index = (offset >> node.shift).min(node.last_cell.into()) as u32;
            cell = self.cells[(node.first_cell + index) as usize];
        }
        if cell & BOUNDARY == 0 {
            return cell as u16;
        }
        let near = &self.boundaries[(cell & !BOUNDARY) as usize - 1..][..1 + SEARCHED];
        near[near[1..].iter().filter(|(start, _)| *start <= number).count()].1
    }
}
