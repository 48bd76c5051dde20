//! Breadth-first search and the sparse product, with the edges in the store and the vertices on the GPU.

mod market;
mod matrix;
mod work;

use std::fs::File;
use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use railgauge_gpuio::SessionOptions;
use railgauge_transfer::Result;

use self::matrix::Matrix;
use self::work::GraphWork;
use super::bench::{Bench, Mode};
use super::flags::count;
use super::row::{Name, Settings};
use crate::model::{Finding, human_size, invalid};
use crate::topology::HostInfo;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum GraphKind {
    /// As in Graph 500: a few vertices have most of the edges
    Kronecker,
    Uniform,
}

#[derive(Debug, Args)]
#[group(skip)]
pub struct Flags {
    /// A Matrix Market file, in place of a generated graph
    #[arg(long, value_name = "FILE", conflicts_with_all = ["graph", "scale", "degree"])]
    matrix: Option<PathBuf>,
    /// The kind of graph to generate
    #[arg(long, value_enum, ignore_case = true, default_value = "kronecker")]
    graph: GraphKind,
    /// Generate a graph of 2^N vertices
    #[arg(long, value_name = "N", default_value = "20", value_parser = count::<31>)]
    scale: usize,
    /// Generate N edges for each vertex
    #[arg(long, value_name = "N", default_value = "32", value_parser = count::<{ 1 << 16 }>)]
    degree: usize,
    /// The number of threads. Each warp of 32 takes one row at a time
    #[arg(long, value_name = "N", default_value = "65536", value_parser = count::<{ 1 << 24 }>)]
    threads: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Computation {
    Search,
    Product,
}

pub struct Graph {
    computation: Computation,
    matrix: Matrix,
    name: String,
    threads: usize,
}

impl Graph {
    pub fn load(flags: &Flags, computation: Computation, sysfs: &Path) -> Result<Self> {
        let free_bytes = HostInfo::read("", sysfs)?.free_bytes;
        let (matrix, origin) = match &flags.matrix {
            Some(path) => {
                let file = File::open(path).map_err(|cause| cause.kind().to_string());
                let matrix = file.and_then(|file| market::read(file, free_bytes));
                let matrix =
                    matrix.map_err(|cause| invalid(format!("could not read {}: {cause}", path.display())))?;
                (matrix, path.file_name().unwrap_or_default().to_string_lossy().into_owned())
            }
            None => {
                let (vertices, is_skewed) = (1 << flags.scale, flags.graph == GraphKind::Kronecker);
                let needed = Matrix::footprint(vertices, vertices, vertices * flags.degree as u64);
                if needed > free_bytes.into() {
                    let (needed, free) = (human_size(needed), human_size(free_bytes));
                    return Err(invalid(format!("the graph takes {needed} of memory, and {free} is free"))
                        .with_remedy("a lower --scale or --degree"));
                }
                let origin = if is_skewed { "kronecker" } else { "uniform" };
                (Matrix::generate(flags.scale as u32, flags.degree, is_skewed), origin.into())
            }
        };
        let (rows, width) = (matrix.rows(), matrix.width);
        if computation == Computation::Search && rows != width {
            return Err(invalid(format!("{origin} is no graph: it has {rows} rows and {width} columns")));
        }
        let name = format!("{origin}, {rows} rows, {} entries", matrix.columns.len());
        Ok(Self { computation, matrix, name, threads: flags.threads.next_multiple_of(128) })
    }

    /// A search reads columns alone, and a product each with its value.
    fn words_per_edge(&self) -> usize {
        if self.computation == Computation::Search { 1 } else { 2 }
    }

    pub fn bytes(&self) -> u64 {
        (4 * self.words_per_edge() * self.matrix.columns.len()) as u64
    }

    /// What the store holds, up to `bytes`.
    fn encode(&self, bytes: u64) -> Vec<u32> {
        let Matrix { columns, values, .. } = &self.matrix;
        let mut words = Vec::with_capacity(bytes as usize / 4);
        for (&column, value) in columns.iter().zip(values) {
            words.extend(&[column, value.to_bits()][..self.words_per_edge()]);
        }
        words.resize(bytes as usize / 4, 0);
        words
    }
}

pub fn run(bench: &mut Bench, graph: &Graph, caches: &[SessionOptions]) -> Result<()> {
    let words = graph.encode(bench.bytes);
    bench.store.write(0, bytemuck::cast_slice(&words)).and_then(|()| bench.store.flush())?;
    let mut work = GraphWork::new(&bench.device, graph)?;
    bench.reporter.progress.expect_rows(caches.len());

    // With the edges in plain GPU memory there is only the kernel, and in a cache that has them all no I/O.
    let mut whole = caches[0].clone();
    whole.capacity = (bench.bytes as usize).next_multiple_of(whole.line * whole.ways);
    let mut apart = None;
    if whole.capacity * 9 / 4 < bench.device.gpu.free_bytes()? {
        work.resident = Some(bench.device.copy_of(&words)?);
        let alone = bench.typical(&mut work, &whole, Mode::Compute, true)?.seconds;
        work.resident = None;
        let cached = [
            bench.typical(&mut work, &whole, Mode::Sync, true)?,
            bench.typical(&mut work, &whole, Mode::Async, true)?,
        ];
        assert!(cached.iter().all(|sample| sample.reads == 0), "consecutive blocks fill the sets evenly");
        apart = Some((alone, cached.map(|sample| sample.seconds)));
    } else {
        let message =
            "the cache's overhead is not told from the I/O's, which takes GPU memory for the edges twice";
        bench.reporter.add_finding(Finding::info("overhead-unmeasured", message));
    }
    drop(words);

    for cache in caches {
        let workload = if graph.computation == Computation::Search { Name::Bfs } else { Name::Spmv };
        let input = Some(graph.name.clone());
        let settings = Settings { workload, threads: graph.threads, input, ..Settings::default() };
        let mut row = bench.compare(&mut work, cache, settings)?;
        if let Some((alone, cached)) = apart {
            row.compute_seconds = Some(alone);
            for (figures, cached) in [&mut row.sync, &mut row.asynchronous].into_iter().zip(cached) {
                (figures.cache_seconds, figures.io_seconds) =
                    (Some(cached - alone), Some(figures.seconds - cached));
            }
        }
        bench.report(row)?;
    }
    Ok(())
}
