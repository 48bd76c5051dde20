//! A row of `gpuio`: one configuration of a workload, in both modes.

use serde::{Deserialize, Serialize};

use super::flags::Policy;
use super::random::Op;
use crate::model::{Cell, Finding, Path, Posting, Severity, Tabular, human_size, spelled};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Name {
    #[default]
    Ctc,
    Random,
    Embed,
    Bfs,
    Spmv,
}

/// The workload's own settings.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    pub workload: Name,
    pub op: Op,
    pub threads: usize,
    /// Steps of `ctc`, requests of `random`, batches of `embed`.
    pub steps: Option<usize>,
    pub ratio: Option<f64>,
    pub batch: Option<usize>,
    /// The model or the graph.
    pub input: Option<String>,
}

/// The path that the data really took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Backing {
    pub transport: String,
    pub link: String,
    pub path: Option<Path>,
    pub gpu_access: String,
    pub files: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    /// The PCI address and the model of each NVMe drive.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub drives: Vec<String>,
    #[serde(flatten)]
    pub posting: Posting,
}

/// The figures of one mode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Figures {
    /// The mean time of a run.
    pub seconds: f64,
    pub hit_rate: f64,
    pub requests_per_s: f64,
    pub registers: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuioRow {
    #[serde(flatten)]
    pub settings: Settings,
    #[serde(flatten)]
    pub backing: Backing,
    /// The size of a cache line, and so of a request.
    pub bytes: usize,
    pub store_bytes: u64,
    pub cache_bytes: usize,
    pub ways: usize,
    pub policy: Policy,
    pub queues: usize,
    pub depth: usize,
    pub proxies: usize,
    pub proxy_depth: usize,
    pub iterations: u64,
    pub verified: Option<bool>,
    pub speedup: f64,
    pub ideal_speedup: Option<f64>,
    pub compute_seconds: Option<f64>,
    /// This rate and the next are those of the asynchronous mode.
    pub gbit_per_s: f64,
    pub mmsg_per_s: f64,
    pub sync: Figures,
    #[serde(rename = "async")]
    pub asynchronous: Figures,
    pub service_registers: usize,
    pub steady: bool,
    pub uncertainty_percent: Option<f64>,
}

impl GpuioRow {
    /// With perfect overlap, the shorter of computing and the rest of the synchronous time would be hidden.
    pub fn set_ideal(&mut self, compute_seconds: f64) {
        let longer = compute_seconds.max(self.sync.seconds - compute_seconds);
        self.compute_seconds = Some(compute_seconds);
        self.ideal_speedup = Some((self.sync.seconds / longer).max(1.0));
    }

    /// Overlap cannot gain more than the ideal, so a row that does has not measured overlap.
    pub fn beyond_ideal(&self) -> Option<Finding> {
        let ideal = self.ideal_speedup?;
        let severity = judge_speedup(self.speedup, ideal, self.uncertainty_percent)?;
        let message = format!(
            "a speed-up of {:.3} is more than overlap can give, which is {ideal:.3}, so something else slowed the \
             synchronous mode: {}",
            self.speedup,
            self.heading()
        );
        Some(
            Finding::new("speedup-beyond-ideal", severity, message)
                .remedy("a GPU and a store that nothing else uses"),
        )
    }
}

/// A row with too few runs for an uncertainty may only have been unlucky.
fn judge_speedup(speedup: f64, ideal: f64, uncertainty_percent: Option<f64>) -> Option<Severity> {
    /// The ideal rests on a time of computing that is itself measured.
    const MARGIN_PERCENT: f64 = 5.0;
    let most = ideal * (1.0 + (MARGIN_PERCENT + uncertainty_percent.unwrap_or(0.0)) / 100.0);
    (speedup > most).then_some(if uncertainty_percent.is_some() {
        Severity::Error
    } else {
        Severity::Warning
    })
}

impl Tabular for GpuioRow {
    fn heading(&self) -> String {
        let (Settings { workload, op, input, .. }, backing) = (&self.settings, &self.backing);
        let mut parts = Vec::from_iter(input.clone());
        let files = backing.files.filter(|&files| files != 1).map(|files| format!("{files} × "));
        let link = files.unwrap_or_default() + &backing.link;
        parts.push(format!("{} on {link} by {}", human_size(self.store_bytes), backing.transport));
        parts.extend(backing.path.map(spelled));
        parts.push(format!("GPU by {}", backing.gpu_access));
        parts.push(format!("lines of {}, {}", human_size(self.bytes), spelled(self.policy)));
        parts.extend(backing.posting.words());
        let op = if *workload == Name::Random { format!(" {}", spelled(op)) } else { String::new() };
        format!("{}{op}, in ms; a/b is synchronous/asynchronous ({})", spelled(workload), parts.join(", "))
    }

    fn cells(&self) -> Vec<Cell> {
        let both = |title, width, text: &dyn Fn(&Figures) -> String| {
            Cell::new(title, width, format!("{}/{}", text(&self.sync), text(&self.asynchronous)))
        };
        let ms = |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| format!("{:.2}", seconds * 1e3));
        let Settings { workload, threads, ratio, batch, .. } = self.settings;
        let mut cells = vec![
            Cell::new("cache", 9, human_size(self.cache_bytes)),
            Cell::new("queues", 7, format!("{}×{}", self.queues, self.depth)),
        ];
        cells.extend(ratio.map(|ratio| Cell::new("ratio", 5, ratio)));
        cells.extend(batch.map(|batch| Cell::new("batch", 6, batch)));
        cells.extend((workload == Name::Random).then(|| Cell::new("threads", 7, threads)));
        cells.push(both("time", 15, &|figures| ms(Some(figures.seconds))));
        if workload != Name::Random {
            cells.push(Cell::new("compute", 7, ms(self.compute_seconds)));
        }
        if matches!(workload, Name::Bfs | Name::Spmv) {
            cells.push(both("in cache", 13, &|figures| ms(figures.cache_seconds)));
            cells.push(both("in I/O", 15, &|figures| ms(figures.io_seconds)));
        }
        cells.push(Cell::new("speed-up", 8, format!("{:.3}", self.speedup)));
        cells.extend(self.ideal_speedup.map(|ideal| Cell::new("ideal", 5, format!("{ideal:.3}"))));
        cells.extend([
            both("hits %", 11, &|figures| format!("{:.1}", figures.hit_rate * 100.0)),
            both("1000 req/s", 13, &|figures| format!("{:.1}", figures.requests_per_s * 1e-3)),
            both("regs", 7, &|figures| figures.registers.to_string()),
            Cell::uncertainty(self.uncertainty_percent, self.steady),
            Cell::verified(self.verified),
        ]);
        cells
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_speedup_clearly_beyond_its_ideal_fails() {
        let judged = [(1.55, Some(1.0)), (1.7, Some(10.0)), (1.7, Some(1.0)), (1.7, None)];
        let judged = judged.map(|(speedup, uncertainty)| judge_speedup(speedup, 1.5, uncertainty));
        assert_eq!(judged, [None, None, Some(Severity::Error), Some(Severity::Warning)]);
    }
}
