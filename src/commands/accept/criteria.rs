//! What a cluster has to meet. Each criterion is a key of the file and a flag, which overrides it.

use std::path::Path;
use std::time::Duration;

use clap::{Args, Command, FromArgMatches, ValueEnum};
use railgauge_transfer::Result;

use crate::commands::nccl::NcclLimits;
use crate::commands::scan::PatternLimits;
use crate::commands::soak;
use crate::commands::suite::command_line::CommandLine;
use crate::commands::suite::file;
use crate::model::{Mem, invalid};
use crate::options::Thresholds;
use crate::options::values::{self, Choices};
use crate::topology::pcie_link::Lanes;

pub const DEFAULT_MIN_SHARE: f64 = 90.0;

/// A step that needs more than adapters and GPUs.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Extra {
    Nccl,
    SwitchCounters,
    GpuPosting,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
#[command(next_help_heading = "Criteria")]
pub struct Criteria {
    /// The active compute rails of each node [default: as most nodes have]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub rails: Option<u8>,
    /// The least Gb/s that each rail's link states [default: as most nodes have]
    #[arg(long, value_name = "GBIT", value_parser = rate)]
    pub rate: Option<f64>,
    /// The GPUs of each node. With 0, GPU memory is not tested [default: as most nodes have]
    #[arg(long, value_name = "N")]
    pub gpus: Option<u8>,
    /// The versions that a rail's firmware may have [default: that of most nodes]
    #[arg(long, value_name = "VERSION,...", value_delimiter = ',', value_parser = version)]
    pub firmware: Option<Vec<String>>,
    /// The least PCIe link of each rail, such as "Gen5 x16" [default: as most nodes have]
    #[arg(long, value_name = "LINK")]
    pub pcie: Option<Lanes>,
    /// The least share of what its link and PCIe allow, for each port [default: 90, or none with --min-gbit]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub min_share: Option<f64>,
    /// The same for GPU memory [default: --min-share]
    #[arg(long, value_name = "PERCENT", value_parser = values::percent)]
    pub min_gpu_share: Option<f64>,
    /// The most link errors that a port may count during the job [default: 0]
    #[arg(long, value_name = "N")]
    pub max_link_errors: Option<u64>,
    /// A pair of the scan, or a group of NCCL, is slow when it is this much slower than the healthy ones [default: 10]
    #[arg(long, value_name = "PERCENT", value_parser = crate::options::tolerance)]
    pub tolerance: Option<f32>,
    #[command(flatten)]
    pub patterns: PatternLimits,
    #[command(flatten)]
    pub nccl: NcclLimits,
    /// End with a soak of this length, such as 2h
    #[arg(long, value_name = "TIME", value_parser = soak::duration)]
    pub soak: Option<Duration>,
    /// The interval of that soak [default: 10s, or a tenth of a shorter soak]
    #[arg(long, value_name = "TIME", value_parser = soak::interval)]
    pub soak_interval: Option<Duration>,
    /// Its memory, host or gpu [default: gpu, if the nodes have GPUs]
    #[arg(long, value_name = "KIND", value_parser = values::host_or_gpu)]
    pub soak_mem: Option<Mem>,
    /// Steps without which the verdict is incomplete: nccl, switch-counters, gpu-posting (experimental)
    #[arg(long, value_name = "LIST")]
    pub require: Option<Choices<Extra>>,
    /// The runner's own flags give these two.
    #[arg(skip)]
    pub thresholds: Thresholds,
}

fn rate(text: &str) -> Result<f64, String> {
    values::number_within(text.to_lowercase().trim().trim_end_matches("gb/s"), 0.001, 1e5)
}

fn version(text: &str) -> Result<String, String> {
    Some(text.trim().to_owned()).filter(|version| !version.is_empty()).ok_or("a version is not empty".into())
}

impl Criteria {
    pub fn read(path: &Path) -> Result<Self> {
        let text = file::read(path).map_err(|cause| cause.to_string());
        let criteria = text.and_then(|text| Self::parse(&text).map_err(|fault| file::locate(&text, fault)));
        criteria.map_err(|cause| invalid(format!("could not use the criteria {}: {cause}", path.display())))
    }

    fn parse(text: &str) -> Result<Self, file::Fault> {
        let at_start = |cause: String| (0..0, cause);
        let command = Thresholds::augment_args(Self::augment_args(Command::new("accept")));
        let mut line = CommandLine::of(command, None).map_err(at_start)?;
        let settings = file::parse_settings(text)?;
        if settings.is_empty() {
            return Err(at_start("it has no criteria".into()));
        }
        // An empty list asks for nothing.
        for setting in
            settings.iter().filter(|setting| (&setting.key[..], &setting.text[..]) != ("require", ""))
        {
            line.set(&setting.key, &setting.text).map_err(|cause| (setting.span.clone(), cause))?;
        }
        let matches = line.parse().map_err(at_start)?;
        let read = || {
            Ok(Self {
                thresholds: Thresholds::from_arg_matches(&matches)?,
                ..Self::from_arg_matches(&matches)?
            })
        };
        read().map_err(|usage: clap::Error| at_start(usage.to_string()))
    }

    /// These criteria, and the `others` where these say nothing.
    pub fn or(self, others: Self) -> Self {
        Self {
            rails: self.rails.or(others.rails),
            rate: self.rate.or(others.rate),
            gpus: self.gpus.or(others.gpus),
            firmware: self.firmware.or(others.firmware),
            pcie: self.pcie.or(others.pcie),
            min_share: self.min_share.or(others.min_share),
            min_gpu_share: self.min_gpu_share.or(self.min_share).or(others.min_gpu_share),
            max_link_errors: self.max_link_errors.or(others.max_link_errors),
            tolerance: self.tolerance.or(others.tolerance),
            patterns: PatternLimits {
                min_bisection_share: self
                    .patterns
                    .min_bisection_share
                    .or(others.patterns.min_bisection_share),
                min_incast_share: self.patterns.min_incast_share.or(others.patterns.min_incast_share),
            },
            nccl: self.nccl.or(others.nccl),
            soak: self.soak.or(others.soak),
            soak_interval: self.soak_interval.or(others.soak_interval),
            soak_mem: self.soak_mem.or(others.soak_mem),
            require: self.require.or(others.require),
            thresholds: Thresholds {
                min_gbit: self.thresholds.min_gbit.or(others.thresholds.min_gbit),
                max_latency: self.thresholds.max_latency.or(others.thresholds.max_latency),
            },
        }
    }

    /// The least share of the ceiling for this kind of memory. A limit in Gb/s replaces the default one.
    pub fn share_for(&self, mem: Mem) -> Option<f64> {
        let stated = self.min_gpu_share.filter(|_| mem == Mem::Gpu).or(self.min_share);
        stated.or(self.thresholds.min_gbit.is_none().then_some(DEFAULT_MIN_SHARE))
    }

    pub fn requires(&self, step: Extra) -> bool {
        self.require.as_ref().is_some_and(|steps| steps.0.contains(&step))
    }

    /// The file that reads back as these criteria. Those that are not set are comments, with an example.
    pub fn to_toml(&self) -> String {
        let number = |value: Option<f64>| value.map(|value| value.to_string());
        let quoted = |text: String| toml::Value::from(text).to_string();
        let list = |items: Vec<String>| toml::Value::from(items).to_string();
        let seconds = |time: Option<Duration>| time.map(|time| quoted(format!("{}s", time.as_secs_f64())));
        let name = |step: &Extra| step.to_possible_value().map(|value| value.get_name().to_owned());
        let lines = [
            ("rails", number(self.rails.map(f64::from)), "8"),
            ("rate", number(self.rate), "400"),
            ("gpus", number(self.gpus.map(f64::from)), "8"),
            ("firmware", self.firmware.clone().map(list), r#"["28.39.3560"]"#),
            ("pcie", self.pcie.map(|link| quoted(link.to_string())), r#""Gen5 x16""#),
            ("min-share", number(self.share_for(Mem::Host)), "90"),
            ("min-gpu-share", number(self.min_gpu_share), "90"),
            ("min-gbit", number(self.thresholds.min_gbit), "370"),
            ("max-latency", number(self.thresholds.max_latency), "8"),
            ("max-link-errors", self.max_link_errors.map(|count| count.to_string()), "0"),
            ("tolerance", self.tolerance.map(|percent| percent.to_string()), "10"),
            ("min-bisection-share", number(self.patterns.min_bisection_share), "80"),
            ("min-incast-share", number(self.patterns.min_incast_share), "85"),
            ("min-nccl", number(self.nccl.min_nccl), "330"),
            ("min-nccl-node", number(self.nccl.min_nccl_node), "450"),
            ("nccl-size", self.nccl.nccl_size.map(|bytes| bytes.to_string()), "1073741824"),
            ("soak", seconds(self.soak), r#""2h""#),
            ("soak-interval", seconds(self.soak_interval), r#""10s""#),
            ("soak-mem", self.soak_mem.map(|mem| quoted(mem.to_string())), r#""gpu""#),
            (
                "require",
                self.require.as_ref().map(|steps| list(steps.0.iter().filter_map(name).collect())),
                r#"["nccl"]"#,
            ),
        ];
        let lines = lines.map(|(key, value, example)| match value {
            Some(value) => format!("{key} = {value}\n"),
            None => format!("# {key} = {example}\n"),
        });
        format!(
            "# Criteria for `railgauge accept`, whose --help explains each key.\nschema = 1\n\n{}",
            lines.concat()
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String, String> {
        Criteria::parse(text).map(|criteria| criteria.to_toml()).map_err(|fault| file::locate(text, fault))
    }

    #[test]
    fn every_criterion_is_written_and_reads_back() {
        let all = Criteria::default().to_toml().replace("\n# ", "\n");
        let command = Thresholds::augment_args(Criteria::augment_args(Command::new("accept")));
        assert!(
            command.get_arguments().all(|flag| all.contains(&format!("\n{} = ", flag.get_long().unwrap())))
        );
        assert_eq!(read(&all).unwrap(), all.replace("2h", "7200s"));
    }

    #[test]
    fn criteria_as_typed_read_as_clean_ones_and_mistakes_name_their_line() {
        let clean = read("rate = 400\npcie = 'Gen5 x16'\nmin-share = 92\nfirmware = ['1.2']");
        assert_eq!(
            read(
                "\u{feff}name = 'A'\r\nRate = '400 Gb/s'\r\nPCIe = 'gen5x16'\r\nmin_share = '92%'\r\nfirmware = '1.2'"
            ),
            clean
        );
        for (text, cause) in [
            ("schema = 2\nnovel = 1", "line 1: this version of Railgauge reads schema 1 only"),
            ("rails = 8\nmin-shar = 90", "line 2: `min-shar` is not a setting; `min-share` is"),
            ("[[benchmark]]\ntest = 'bw'", "this is a suite"),
            ("min-share = 900", "line 1: min-share: `900` is not a number from 0 to 100"),
            ("schema = 1", "it has no criteria"),
        ] {
            assert!(read(text).unwrap_err().contains(cause), "{text}: {:?}", read(text));
        }
    }

    #[test]
    fn the_examples_are_valid() {
        for text in [
            include_str!("../../../configs/criteria-dgx-h100.toml"),
            include_str!("../../../configs/criteria-cpu-hdr.toml"),
        ] {
            assert!(read(text).unwrap().contains("\nrails = "));
        }
    }
}
