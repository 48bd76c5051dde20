//! A graph's vertices on the GPU, and the launches over them.

use railgauge_gpuio::{Handle, Store};
use railgauge_transfer::{Kernel, Result};

use super::super::bench::{GpuWork, Mode};
use super::super::data::Random;
use super::super::device::{Array, Device, WARP};
use super::matrix::UNSEEN;
use super::{Computation, Graph};

const PTX: &str = include_str!("../../../../gpuio/kernels/graph.ptx");

/// `GraphArgs` of graph.cu.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Arguments {
    failure: u64,
    row_starts: u64,
    resident: u64,
    edge_count: u64,
    frontier: u64,
    next_frontier: u64,
    next_count: u64,
    levels: u64,
    x: u64,
    y: u64,
    rows: u32,
    columns: u32,
    level: u32,
    reserved: u32,
}

/// In a search, `reached` lists the vertices level by level, and `count` is how many it holds.
enum Vertices {
    Search { source: u32, levels: Array<u32>, reached: Array<u32>, count: Array<u32>, expected: Vec<u32> },
    Product { x: Array<f32>, y: Array<f32>, expected: Vec<(f64, f64)> },
}

pub struct GraphWork<'a> {
    graph: &'a Graph,
    /// The kernel of each [`Mode`].
    kernels: [Kernel; 3],
    row_starts: Array<u64>,
    vertices: Vertices,
    /// The edges, for `Mode::Compute`.
    pub resident: Option<Array<u32>>,
}

impl<'a> GraphWork<'a> {
    pub fn new(device: &Device, graph: &'a Graph) -> Result<Self> {
        let (matrix, rows) = (&graph.matrix, graph.matrix.rows());
        let (name, vertices) = if graph.computation == Computation::Search {
            let (source, levels, reached) = (matrix.source(), device.zeros(rows)?, device.zeros(rows)?);
            let (count, expected) = (device.zeros(1)?, matrix.levels(source));
            ("bfs", Vertices::Search { source, levels, reached, count, expected })
        } else {
            let mut random = Random(1 << 63);
            let x: Vec<_> = (0..matrix.width).map(|_| 0.5 + random.fraction() as f32).collect();
            let expected = matrix.product(&x);
            ("spmv", Vertices::Product { x: device.copy_of(&x)?, y: device.zeros(rows)?, expected })
        };
        let cached = |mode| device.kernel(PTX, &format!("{name}_{mode}"));
        let kernels =
            [cached("sync")?, cached("async")?, device.gpu.kernel(PTX, &format!("{name}_resident"))?];
        Ok(Self { graph, kernels, row_starts: device.copy_of(&matrix.row_starts)?, vertices, resident: None })
    }
}

impl GpuWork for GraphWork<'_> {
    fn prepare(&mut self, _: &mut Device, _: &Handle) -> Result<()> {
        match &self.vertices {
            Vertices::Search { source, levels, reached, count, expected } => {
                levels.write(0, &vec![UNSEEN; expected.len()])?;
                levels.write(*source as usize, &[0])?;
                reached.write(0, &[*source]).and_then(|()| count.write(0, &[1]))
            }
            Vertices::Product { y, expected, .. } => y.write(0, &vec![f32::NAN; expected.len()]),
        }
    }

    fn launch(&mut self, device: &mut Device, handle: &Handle, mode: Mode) -> Result<()> {
        let matrix = &self.graph.matrix;
        assert!(mode != Mode::Compute || self.resident.is_some());
        let common = Arguments {
            failure: device.failure_address(),
            row_starts: self.row_starts.address(0),
            resident: self.resident.as_ref().map_or(0, |edges| edges.address(0)),
            edge_count: matrix.columns.len() as u64,
            columns: matrix.width as u32,
            ..Arguments::default()
        };
        let launch = |device: &mut Device, arguments: Arguments| {
            let threads = self.graph.threads.min(arguments.rows as usize * WARP);
            // SAFETY: the arrays have an element for each row or column, and `self` keeps them. The kernels
            // check the columns that they read, and add no vertex to `reached` twice.
            unsafe { device.launch(self.kernels[mode as usize], threads, handle, arguments) }
        };
        match &self.vertices {
            Vertices::Product { x, y, .. } => launch(
                device,
                Arguments { x: x.address(0), y: y.address(0), rows: matrix.rows() as u32, ..common },
            ),
            Vertices::Search { levels, reached, count, .. } => {
                let (mut frontier, mut level) = (0..1, 0);
                while !frontier.is_empty() {
                    level += 1;
                    let arguments = Arguments {
                        frontier: reached.address(frontier.start),
                        next_frontier: reached.address(0),
                        next_count: count.address(0),
                        levels: levels.address(0),
                        rows: frontier.len() as u32,
                        level,
                        ..common
                    };
                    launch(device, arguments).and_then(|()| device.wait())?;
                    frontier = frontier.end..count.read(0, 1)?[0] as usize;
                }
                Ok(())
            }
        }
    }

    fn check(&mut self, _: &mut Store) -> Result<bool> {
        Ok(match &self.vertices {
            Vertices::Search { levels, expected, .. } => levels.to_vec()? == *expected,
            Vertices::Product { y, expected, .. } => {
                let mut rows = y.to_vec()?.into_iter().zip(expected);
                rows.all(|(found, (sum, leeway))| (f64::from(found) - sum).abs() <= *leeway)
            }
        })
    }

    fn kernels(&self, mode: Mode) -> Vec<Kernel> {
        vec![self.kernels[mode as usize]]
    }
}
