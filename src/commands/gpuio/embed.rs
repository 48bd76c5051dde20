//! Inference as in DLRM: each sample looks up a row of every table, and dense layers run over those rows.

use clap::Args;
use railgauge_gpuio::{Handle, SessionOptions, Store};
use railgauge_transfer::{Kernel, Result};

use super::bench::{Bench, GpuWork, Mode};
use super::data::{self, Random};
use super::device::{Array, Device, WARP};
use super::flags::{SizeFlag, count, number};
use super::row::{Name, Settings};
use crate::model::invalid;
use crate::options::values::Counts;

const PTX: &str = include_str!("../../../gpuio/kernels/embed.ptx");
const DIMENSION: usize = 128;
const ROW: usize = 4 * DIMENSION;
const SAMPLES_PER_THREAD: usize = 8;
/// The CPU runs the layers for this many samples of the last batch. It checks every look-up.
const CHECKED_SAMPLES: usize = 4;
const MAX_LOOKUPS: usize = 1 << 26;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Flags {
    /// Counts of samples in a batch
    #[arg(long, value_name = "COUNTS", default_value = "512,2048", value_parser = Counts::fixed)]
    batch: Counts,
    /// The batches that are timed. As many others warm the cache first
    #[arg(long, value_name = "N", default_value = "32", value_parser = count::<{ 1 << 16 }>)]
    batches: usize,
    /// Tables, of equal size, with rows of 128 values
    #[arg(long, value_name = "N", default_value = "26", value_parser = count::<1024>)]
    tables: usize,
    /// The exponent of the power law that rows are drawn by. 0 is uniform
    #[arg(long, value_name = "EXPONENT", default_value = "1.05", value_parser = number::<10>)]
    skew: f64,
    /// Dense layers
    #[arg(long, value_name = "N", default_value = "4", value_parser = count::<256>)]
    layers: usize,
    /// The outputs of each layer, rounded up to a multiple of 4
    #[arg(long, value_name = "N", default_value = "1024", value_parser = count::<8192>)]
    width: usize,
    #[command(flatten)]
    pub size: SizeFlag,
}

/// `LookupArgs` of embed.cu.
#[repr(C)]
struct Lookup {
    failure: u64,
    rows: u64,
    sums: u64,
    features: u64,
    row_count: u64,
    lookups: u32,
    reserved: u32,
}

/// `LayerArgs` of embed.cu.
#[repr(C)]
struct Layer {
    inputs: u64,
    weights: u64,
    outputs: u64,
    samples: u32,
    input_width: u32,
    output_width: u32,
    reserved: u32,
}

struct Model {
    gather: Kernel,
    prefetch: Kernel,
    layer: Kernel,
    tables: usize,
    row_count: u64,
    width: usize,
    /// For each layer, a row of outputs for each input; on the host, and on the GPU.
    weights: Vec<(Vec<f32>, Array<f32>)>,
}

struct Embed<'a> {
    model: &'a Model,
    batch: usize,
    batches: usize,
    /// The rows to look up, on the host and on the GPU: first for the batches that warm the cache, then the timed.
    rows: (Vec<u32>, Array<u32>),
    sums: Array<u32>,
    features: Array<f32>,
    /// The layers write to them by turns.
    activations: [Array<f32>; 2],
    expected: Option<Reference>,
}

/// The checksum of each timed look-up, and some samples with their outputs.
type Reference = (Vec<u32>, Vec<(usize, Vec<f32>)>);

pub fn run(bench: &mut Bench, flags: &Flags, caches: &[SessionOptions]) -> Result<()> {
    let (sizes, width) = (flags.batch.values(0), flags.width.next_multiple_of(4));
    let row_count = bench.bytes / ROW as u64;
    if !(flags.tables as u64..=1 << 32).contains(&row_count) {
        let message = format!(
            "{} tables cannot have {row_count} rows: each needs one, and 2^32 is the most",
            flags.tables
        );
        return Err(invalid(message));
    }
    if let Some(batch) = sizes.iter().find(|&batch| batch * flags.tables * flags.batches > MAX_LOOKUPS) {
        let message = format!("{} batches of {batch} make more than {MAX_LOOKUPS} look-ups", flags.batches);
        return Err(invalid(message).with_remedy("fewer --batches"));
    }
    let model = Model::new(&bench.device, flags, row_count, width)?;
    data::fill(&mut bench.store, bench.bytes, bench.watch)?;
    bench.reporter.progress.expect_rows(sizes.len() * caches.len());
    let input = format!("{} tables, skew {}, {} layers of {width}", flags.tables, flags.skew, flags.layers);
    for batch in sizes {
        let (device, lookups) = (&bench.device, batch * flags.tables);
        let rows =
            draw_rows(2 * flags.batches * lookups, flags.tables, row_count / flags.tables as u64, flags.skew);
        let mut embed = Embed {
            model: &model,
            batch,
            batches: flags.batches,
            sums: device.zeros(rows.len())?,
            rows: device.copy_of(&rows).map(|on_gpu| (rows, on_gpu))?,
            features: device.zeros(lookups * DIMENSION)?,
            activations: [device.zeros(batch * width)?, device.zeros(batch * width)?],
            expected: None,
        };
        let compute_seconds = bench.typical(&mut embed, &caches[0], Mode::Compute, false)?.seconds;
        for cache in caches {
            let settings = Settings {
                workload: Name::Embed,
                threads: lookups * WARP,
                steps: Some(flags.batches),
                batch: Some(batch),
                input: Some(input.clone()),
                ..Settings::default()
            };
            let mut row = bench.compare(&mut embed, cache, settings)?;
            row.set_ideal(compute_seconds);
            bench.report(row)?;
        }
    }
    Ok(())
}

/// A row of each table in turn. Its rank follows a power law, and the popular ones lie anywhere in the table.
fn draw_rows(count: usize, tables: usize, rows_each: u64, skew: f64) -> Vec<u32> {
    let (mut random, end, power) = (Random(1 << 60), rows_each as f64 + 1.0, 1.0 - skew);
    let spread = end.powf(power) - 1.0;
    let draw = |nth: usize| {
        let (table, fraction) = ((nth % tables) as u64, random.fraction());
        let rank =
            if power.abs() < 1e-9 { end.powf(fraction) } else { (1.0 + fraction * spread).powf(1.0 / power) };
        (table * rows_each + data::shuffled((rank as u64).clamp(1, rows_each) - 1, rows_each, table)) as u32
    };
    (0..count).map(draw).collect()
}

impl Model {
    fn new(device: &Device, flags: &Flags, row_count: u64, width: usize) -> Result<Self> {
        let mut random = Random(1 << 61);
        let layer = |nth: usize| {
            let inputs = if nth == 0 { flags.tables * DIMENSION } else { width };
            // With this variance the activations neither vanish nor overflow, however many layers there are.
            let scale = (24.0 / inputs as f64).sqrt();
            let on_gpu = device.zeros(inputs * width)?;
            let weights: Vec<_> =
                (0..inputs * width).map(|_| ((random.fraction() - 0.5) * scale) as f32).collect();
            on_gpu.write(0, &weights).map(|()| (weights, on_gpu))
        };
        Ok(Self {
            gather: device.kernel(PTX, "embed_gather")?,
            prefetch: device.kernel(PTX, "embed_prefetch")?,
            layer: device.gpu.kernel(PTX, "embed_layer")?,
            tables: flags.tables,
            row_count,
            width,
            weights: (0..flags.layers).map(layer).collect::<Result<_>>()?,
        })
    }

    /// Runs the layers on the CPU. The operations and their order are the GPU's, so the bits are the same.
    fn infer(&self, features: Vec<f32>) -> Vec<f32> {
        self.weights.iter().fold(features, |inputs, (weights, _)| {
            let mut sums = vec![0f32; self.width];
            for (input, weights) in inputs.iter().zip(weights.chunks(self.width)) {
                sums.iter_mut().zip(weights).for_each(|(sum, weight)| *sum = input.mul_add(*weight, *sum));
            }
            sums.into_iter().map(|sum| sum.max(0.0)).collect()
        })
    }
}

impl Embed<'_> {
    fn lookups(&self) -> usize {
        self.batch * self.model.tables
    }

    fn look_up(&self, device: &mut Device, handle: &Handle, batch: usize, is_prefetch: bool) -> Result<()> {
        let arguments = Lookup {
            failure: device.failure_address(),
            rows: self.rows.1.address(batch * self.lookups()),
            sums: self.sums.address(batch * self.lookups()),
            features: self.features.address(0),
            row_count: self.model.row_count,
            lookups: self.lookups() as u32,
            reserved: 0,
        };
        let (kernel, threads_each) =
            if is_prefetch { (self.model.prefetch, 1) } else { (self.model.gather, WARP) };
        // SAFETY: each look-up of the batch has a row, a sum and room for its features, which `self` keeps.
        unsafe { device.launch(kernel, self.lookups() * threads_each, handle, arguments) }
    }

    fn run_layers(&self, device: &mut Device, handle: &Handle) -> Result<()> {
        let Model { layer, width, weights, .. } = self.model;
        weights.iter().enumerate().try_for_each(|(nth, (weights, on_gpu))| {
            let arguments = Layer {
                inputs: if nth == 0 { &self.features } else { &self.activations[(nth - 1) % 2] }.address(0),
                weights: on_gpu.address(0),
                outputs: self.activations[nth % 2].address(0),
                samples: self.batch as u32,
                input_width: (weights.len() / width / 4) as u32,
                output_width: (width / 4) as u32,
                reserved: 0,
            };
            // SAFETY: the arrays have these widths for each sample, and `self` keeps them.
            unsafe {
                device.launch(*layer, self.batch.div_ceil(SAMPLES_PER_THREAD) * width / 4, handle, arguments)
            }
        })
    }

    fn reference(&self, store: &mut Store) -> Result<Reference> {
        let timed = &self.rows.0[self.batches * self.lookups()..];
        let offset_of = |&row: &u32| u64::from(row) * ROW as u64;
        let mut distinct: Vec<_> = timed.iter().map(offset_of).collect();
        distinct.sort_unstable();
        distinct.dedup();
        let sums = data::checksums(store, &distinct, ROW)?;
        let sum_of = |row| sums[distinct.binary_search(&offset_of(row)).expect("every row is there")];

        let last_batch = &timed[timed.len() - self.lookups()..];
        let outputs = (0..CHECKED_SAMPLES).map(|nth| {
            let (sample, mut features) = (nth * (self.batch - 1) / (CHECKED_SAMPLES - 1), Vec::new());
            let rows = &last_batch[sample * self.model.tables..][..self.model.tables];
            data::visit(store, &Vec::from_iter(rows.iter().map(offset_of)), ROW, |words| {
                features.extend(words.iter().map(|&fixed| fixed as i32 as f32 / (1u32 << 31) as f32));
            })?;
            Ok((sample, self.model.infer(features)))
        });
        Ok((timed.iter().map(sum_of).collect(), outputs.collect::<Result<_>>()?))
    }

    fn outputs(&self) -> &Array<f32> {
        &self.activations[(self.model.weights.len() - 1) % 2]
    }
}

impl GpuWork for Embed<'_> {
    fn prepare(&mut self, device: &mut Device, handle: &Handle) -> Result<()> {
        self.sums.clear().and_then(|()| self.outputs().clear())?;
        (0..self.batches).try_for_each(|batch| self.look_up(device, handle, batch, false))
    }

    /// The modes differ in one thing: the next batch's rows are asked for before this one's layers run.
    fn launch(&mut self, device: &mut Device, handle: &Handle, mode: Mode) -> Result<()> {
        (self.batches..2 * self.batches).try_for_each(|batch| {
            if mode != Mode::Compute {
                self.look_up(device, handle, batch, false)?;
            }
            if mode == Mode::Async && batch + 1 < 2 * self.batches {
                self.look_up(device, handle, batch + 1, true)?;
            }
            self.run_layers(device, handle)
        })
    }

    fn check(&mut self, store: &mut Store) -> Result<bool> {
        let expected = self.expected.take().map_or_else(|| self.reference(store), Ok)?;
        let (sums, outputs) = &expected;
        let mut is_right = self.sums.read(sums.len(), sums.len())? == *sums;
        for (sample, outputs) in outputs {
            is_right &= self.outputs().read(sample * outputs.len(), outputs.len())? == *outputs;
        }
        self.expected = Some(expected);
        Ok(is_right)
    }

    fn kernels(&self, mode: Mode) -> Vec<Kernel> {
        [self.model.gather].into_iter().chain((mode == Mode::Async).then_some(self.model.prefetch)).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rows_follow_the_power_law_within_their_tables() {
        // Of 1000 rows, the first has ln 2 / ln 1001 of the draws at a skew of 1, and half of them at 2.
        for (skew, share) in [(0.0, 0.001), (1.0, 0.1003), (2.0, 0.5005)] {
            let (rows, mut counts) = (super::draw_rows(400_000, 2, 1000, skew), [0; 2000]);
            assert!(rows.iter().enumerate().all(|(nth, row)| *row as usize / 1000 == nth % 2));
            rows.iter().for_each(|&row| counts[row as usize] += 1);
            let most = f64::from(*counts.iter().max().unwrap()) / 200_000.0;
            assert!((most - share).abs() < 0.004, "{most} at {skew}");
        }
    }
}
