//! A map from numbers to values that is constant over ranges, with lookups in a few loads.
//!
//! A binary search over 100,000 ranges would cost several checks. This is a radix tree in which
//! each node spreads its own span of boundaries over about as many cells, so that clustered
//! ranges, as IPv6 ones are, need few levels too.

/// A cell with this many boundaries or fewer is searched, with no branch.
const SEARCHED: usize = 4;
/// Set in a cell that names a node, and not a first boundary.
const NODE: u32 = 1 << 31;

#[derive(Clone, Copy)]
struct Node {
    base: u128,
    shift: u32,
    first_cell: u32,
    last_cell: u32,
    /// The boundary before the node's own.
    before: u32,
}

pub(crate) struct RangeMap<T> {
    /// Where each range starts, from 0 upward, padded for the search.
    starts: Vec<u128>,
    values: Vec<T>,
    nodes: Vec<Node>,
    cells: Vec<u32>,
}

impl<T: Copy + Default> RangeMap<T> {
    /// `ranges` gives each start, in ascending order, and the value from there on.
    pub(crate) fn new(ranges: impl Iterator<Item = (u128, T)>) -> Self {
        let (mut starts, mut values) = (vec![0], vec![T::default()]);
        for (start, value) in ranges {
            if starts.last().is_some_and(|&last| start > last) {
                starts.push(start);
                values.push(value);
            } else if let Some(last) = values.last_mut() {
                *last = value;
            }
        }
        let mut map = Self { starts, values, nodes: Vec::new(), cells: Vec::new() };
        map.add_node(1, map.starts.len());
        map.starts.extend([u128::MAX; SEARCHED]);
        map
    }

    /// Indexes the boundaries `from..to`, and gives the new node's number.
    fn add_node(&mut self, from: usize, to: usize) -> u32 {
        let base = self.starts[from.min(to - 1)];
        let span = self.starts[to - 1] - base;
        let shift = (span | 1).ilog2().saturating_sub((to - from + 1).ilog2());
        let (first_cell, last_cell) = (self.cells.len(), (span >> shift) as usize);
        let number = self.nodes.len() as u32;
        self.nodes.push(Node {
            base,
            shift,
            first_cell: first_cell as u32,
            last_cell: last_cell as u32,
            before: from as u32 - 1,
        });
        self.cells.resize(first_cell + last_cell + 1, 0);
        let mut next = from;
        for cell in 0..=last_cell {
            let inside = |start: &&u128| (*start - base) >> shift == cell as u128;
            let end = next + self.starts[next..to].iter().take_while(inside).count();
            self.cells[first_cell + cell] =
                if end - next > SEARCHED { self.add_node(next, end) | NODE } else { next as u32 };
            next = end;
        }
        number
    }

    #[inline]
    pub(crate) fn get(&self, number: u128) -> T {
        let mut cell = NODE;
        while cell & NODE != 0 {
            let node = &self.nodes[(cell & !NODE) as usize];
            let Some(offset) = number.checked_sub(node.base) else {
                return self.values[node.before as usize];
            };
            let index = (offset >> node.shift).min(node.last_cell.into()) as u32;
            cell = self.cells[(node.first_cell + index) as usize];
        }
        let first = cell as usize;
        let passed = self.starts[first..first + SEARCHED].iter().filter(|&&start| start <= number);
        self.values[(first + passed.count()).min(self.values.len()) - 1]
    }
}
