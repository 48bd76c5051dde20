//! perftest's header, columns and JSON.

use railgauge_transfer::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::flags::{Figure, Flags};
use crate::commands::p2p::PairRow;
use crate::model::{AdapterRecord, Direction, Latency, Link, Op, Test};
use crate::output::{Destination, print};

const RULE: &str =
    "---------------------------------------------------------------------------------------\n";
pub const WAITING: &str = "\n************************************\n* Waiting for client to connect... *\n************************************\n";

#[derive(Serialize, Deserialize)]
pub struct Measured {
    pub row: PairRow,
    /// The rate of the fastest round.
    pub peak_gbit_per_s: f64,
    pub inline: usize,
    pub is_timed: bool,
}

pub struct Printer<'a> {
    flags: &'a Flags,
    adapter: AdapterRecord,
    json: Option<Destination>,
    test_info: Value,
    results: Vec<Value>,
    has_header: bool,
}

fn on_off(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

fn title(row: &PairRow, has_post_list: bool) -> String {
    let op = match row.op {
        Op::Write => "RDMA_Write",
        Op::WriteImm => "RDMA_Write_imm",
        Op::Read => "RDMA_Read",
        Op::Send => "Send",
        Op::Fadd => "Atomic FETCH_AND_ADD",
        Op::Cswap => "Atomic CMP_AND_SWAP",
    };
    let ways = if row.direction == Direction::BothWays { " Bidirectional" } else { "" };
    let list = if has_post_list { " Post List" } else { "" };
    format!("{op}{ways}{list} {} Test", if row.test == Test::Bw { "BW" } else { "Latency" })
}

impl<'a> Printer<'a> {
    pub fn new(flags: &'a Flags, adapter: AdapterRecord, json: Option<Destination>) -> Self {
        Self { flags, adapter, json, test_info: Value::Null, results: Vec::new(), has_header: false }
    }

    pub fn add(&mut self, measured: &Measured) -> Result<()> {
        let (titles, line, result) = match measured.row.test {
            Test::Bw => self.bandwidth(measured),
            Test::Lat => latency(measured),
        };
        let header =
            (!std::mem::replace(&mut self.has_header, true)).then(|| self.header(measured) + &titles + "\n");
        let only = |name: &str| format!("{:.6}\n", result[name].as_f64().unwrap_or_default());
        print(&match self.flags.output {
            None => header.unwrap_or_default() + &line + "\n",
            Some(Figure::Bandwidth) => only("BW_average"),
            Some(Figure::MessageRate) => only("MsgRate"),
            Some(Figure::Latency) => only("t_avg"),
        })?;
        let Some(file) = &self.json else { return Ok(()) };
        self.results.push(result);
        let document = json!({ "test_info": self.test_info, "results": self.results.last(), "all_results": self.results });
        file.write(&format!("{document:#}\n"))
    }

    pub fn finish(&self) -> Result<()> {
        if self.has_header && self.flags.output.is_none() { print(RULE) } else { Ok(()) }
    }

    /// The header, which states the settings that were really used for the first size.
    fn header(&mut self, Measured { row, inline, .. }: &Measured) -> String {
        let (device, connection) = (&self.adapter.device, row.qp_type.to_string().to_uppercase());
        let (srq, relaxed, cm) =
            (on_off(row.srq == Some(true)), on_off(row.test == Test::Bw), on_off(self.flags.rdma_cm));
        let link = match self.adapter.link {
            Link::Infiniband => "IB",
            Link::Roce | Link::SoftRoce => "Ethernet",
            _ => "Unknown",
        };
        let (title, mtu, chain) =
            (title(row, self.flags.post_list > Some(1)), row.mtu.unwrap_or_default(), row.chain.unwrap_or(1));
        self.test_info = json!({
            "test": title.replace(' ', "_"), "Dual_port": "OFF", "Device": device, "Number_of_qps": row.qps,
            "Transport_type": "IB", "Connection_type": connection, "Using_SRQ": srq, "PCIe_relax_order": relaxed,
            "TX_depth": row.depth, "Post_List": chain, "CQ_Moderation": chain, "Mtu": mtu, "Link_type": link,
            "Max_inline_data": inline, "rdma_cm_QPs": cm, "Data_ex_method": "Ethernet",
        });
        let chained =
            row.chain.map(|chain| format!(" Post List       : {chain}\n CQ Moderation   : {chain}\n"));
        let gid = self.flags.gid_index.map(|index| format!(" GID index       : {index}\n"));
        [
            format!("{RULE}                    {title}\n"),
            format!(" Dual-port       : OFF\t\tDevice         : {device}\n"),
            format!(" Number of qps   : {}\t\tTransport type : IB\n", row.qps),
            format!(" Connection type : {connection}\t\tUsing SRQ      : {srq}\n"),
            format!(" PCIe relax order: {relaxed}\n TX depth        : {}\n", row.depth),
            chained.unwrap_or_default(),
            format!(" Mtu             : {mtu}[B]\n Link type       : {link}\n{}", gid.unwrap_or_default()),
            format!(" Max inline data : {inline}[B]\n rdma_cm QPs\t : {cm}\n Data ex. method : Ethernet\n"),
            format!(" Measured by     : Railgauge {}\n{RULE}", env!("CARGO_PKG_VERSION")),
        ]
        .concat()
    }

    fn bandwidth(&self, Measured { row, peak_gbit_per_s, .. }: &Measured) -> (String, String, Value) {
        const MEBIBYTES_IN_A_GIGABIT: f64 = 1e9 / 8.0 / (1 << 20) as f64;
        let (unit, factor) =
            if self.flags.report_gbits { ("Gb/sec", 1.0) } else { ("MB/sec", MEBIBYTES_IN_A_GIGABIT) };
        let peak = if self.flags.no_peak { 0.0 } else { peak_gbit_per_s * factor };
        let (bytes, iterations, average, rate) =
            (row.bytes, row.iterations, row.gbit_per_s * factor, row.mmsg_per_s);
        // Two decimals of a Gb/s would leave the smallest sizes with no digit.
        let digits = if self.flags.report_gbits && bytes < 4 { 6 } else { 2 };
        (
            format!(" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"),
            format!(
                " {bytes:<7}    {iterations:<10}       {peak:<7.digits$}            {average:<7.digits$}\t\t   {rate:<7.6}"
            ),
            json!({ "MsgSize": bytes, "n_iterations": iterations, "BW_peak": peak, "BW_average": average, "MsgRate": rate }),
        )
    }
}

fn latency(Measured { row, is_timed, .. }: &Measured) -> (String, String, Value) {
    let (bytes, iterations) = (row.bytes, row.iterations);
    let Latency { min, p50, mean, p99, p999, max, stdev } = row.latency_us.expect("it is a row of lat");
    if *is_timed {
        let trips = iterations as f64 / row.seconds;
        return (
            " #bytes        #iterations       t_avg[usec]    tps average".into(),
            format!(" {bytes:<7}       {iterations}            {mean:<7.2}        {trips:<7.2}"),
            json!({ "MsgSize": bytes, "n_iterations": iterations, "t_avg": mean, "tps_average": trips }),
        );
    }
    (
        " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   \
         99% percentile[usec]   99.9% percentile[usec] "
            .into(),
        format!(
            " {bytes:<7} {iterations}          {min:<7.2}        {max:<7.2}      {p50:<7.2}  \t       {mean:<7.2}     \
             \t{stdev:<7.2}\t\t{p99:<7.2} \t\t{p999:<7.2}"
        ),
        json!({
            "MsgSize": bytes, "n_iterations": iterations, "t_min": min, "t_max": max, "t_typical": p50, "t_avg": mean,
            "t_stdev": stdev, "percentile_99": p99, "percentile_99.9": p999,
        }),
    )
}
