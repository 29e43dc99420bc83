//! A graph of what must come before what. An order exists exactly if it has no cycle.
//!
//! Real time would need an edge for every pair of operations. Instead it is a chain with a link for each
//! ending: a node points at the link where it ends, and the last link before it begins points at it.

use std::collections::VecDeque;

pub(super) type Node = usize;

#[derive(Default)]
pub(super) struct Precedence {
    /// When each node begins and ends.
    windows: Vec<(u64, u64)>,
    edges: Vec<Edge>,
}

#[derive(Clone, Copy)]
struct Edge {
    from: Node,
    to: Node,
    /// A link of a chain, which is transitive and so needs no mention in a report.
    link: bool,
}

/// One part of a cycle.
pub(super) struct Hop {
    pub from: Node,
    pub to: Node,
    /// Whether the reason is that `from` ended before `to` began.
    pub in_real_time: bool,
}

/// The edges out of node `n` are `edges[starts[n]..starts[n + 1]]`.
struct Adjacency {
    edges: Vec<Edge>,
    starts: Vec<usize>,
}

impl Precedence {
    /// Adds something that happens from `start` to `end`. Nodes are numbered from 0.
    pub fn add(&mut self, start: u64, end: u64) -> Node {
        self.windows.push((start, end));
        self.windows.len() - 1
    }

    pub fn order(&mut self, from: Node, to: Node) {
        self.edges.push(Edge { from, to, link: false });
    }

    pub fn link(&mut self, from: Node, to: Node) {
        self.edges.push(Edge { from, to, link: true });
    }

    /// A short cycle, if there is any.
    pub fn cycle(mut self) -> Option<Vec<Hop>> {
        let nodes = self.windows.len();
        let mut ends: Vec<_> = self.windows.iter().map(|&(_, end)| end).collect();
        ends.sort_unstable();
        ends.dedup();
        for link in 1..ends.len() {
            self.link(nodes + link - 1, nodes + link);
        }
        for node in 0..nodes {
            let (start, end) = self.windows[node];
            self.order(node, nodes + ends.partition_point(|&other| other < end));
            if let Some(link) = ends.partition_point(|&other| other < start).checked_sub(1) {
                self.order(nodes + link, node);
            }
        }
        let graph = Adjacency::new(nodes + ends.len(), self.edges);
        let found = graph.shortest_cycle(graph.node_on_cycle()?);
        // The first node was arbitrary, and a shorter cycle often runs through one of its neighbours.
        let others =
            found.iter().filter(|edge| !edge.link).take(8).map(|edge| graph.shortest_cycle(edge.from));
        let mut edges =
            others.min_by_key(|cycle| cycle.iter().filter(|edge| !edge.link).count()).unwrap_or(found);

        let start = edges.iter().position(|edge| !edge.link && edge.from < nodes).unwrap_or(0);
        edges.rotate_left(start);
        let mut hops: Vec<Hop> = Vec::new();
        let mut after_link = false;
        for edge in edges {
            match hops.last_mut() {
                Some(hop) if edge.from >= nodes || (edge.link && after_link) => hop.to = edge.to,
                _ => hops.push(Hop { from: edge.from, to: edge.to, in_real_time: edge.to >= nodes }),
            }
            after_link = edge.link;
        }
        Some(hops)
    }
}

impl Adjacency {
    fn new(nodes: usize, mut edges: Vec<Edge>) -> Self {
        edges.sort_unstable_by_key(|edge| (edge.from, edge.to));
        let mut starts = vec![0; nodes + 1];
        for edge in &edges {
            starts[edge.from + 1] += 1;
        }
        for node in 0..nodes {
            starts[node + 1] += starts[node];
        }
        Self { edges, starts }
    }

    fn out_of(&self, node: Node) -> &[Edge] {
        &self.edges[self.starts[node]..self.starts[node + 1]]
    }

    /// Searches depth first, until it meets a node of the path that it is on.
    fn node_on_cycle(&self) -> Option<Node> {
        let nodes = self.starts.len() - 1;
        let (mut entered, mut left) = (vec![false; nodes], vec![false; nodes]);
        let mut path = Vec::new();
        for root in 0..nodes {
            if !std::mem::replace(&mut entered[root], true) {
                path.push((root, self.out_of(root).iter()));
            }
            while let Some((node, edges)) = path.last_mut() {
                match edges.next().map(|edge| edge.to) {
                    Some(to) if left[to] => {}
                    Some(to) if entered[to] => return Some(to),
                    Some(to) => {
                        entered[to] = true;
                        path.push((to, self.out_of(to).iter()));
                    }
                    None => {
                        left[*node] = true;
                        path.pop();
                    }
                }
            }
        }
        None
    }

    /// The cycle through `start` with the fewest edges, not counting links.
    fn shortest_cycle(&self, start: Node) -> Vec<Edge> {
        let mut reached_by: Vec<Option<&Edge>> = vec![None; self.starts.len()];
        let mut queue = VecDeque::new();
        let mut node = start;
        while reached_by[start].is_none() {
            for edge in self.out_of(node) {
                if edge.link { queue.push_front(edge) } else { queue.push_back(edge) }
            }
            let edge = std::iter::from_fn(|| queue.pop_front())
                .find(|edge| reached_by[edge.to].is_none())
                .expect("the start is on a cycle");
            reached_by[edge.to] = Some(edge);
            node = edge.to;
        }
        let back = |edge: &&Edge| reached_by[edge.from].filter(|_| edge.from != start);
        let mut cycle: Vec<_> = std::iter::successors(reached_by[start], back).copied().collect();
        cycle.reverse();
        cycle
    }
}
