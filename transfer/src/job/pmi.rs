//! The PMI-1 wire protocol, which MPICH's and Intel MPI's `mpirun` and `srun --mpi=pmi2` speak.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};

use super::{could_not_meet, local};
use crate::Result;

const MAX_LINE_LEN: u64 = 4096;

/// Returns rank 0's `text` on every rank.
pub(super) fn share(text: Option<String>) -> Result<String> {
    let share = || {
        let mut server = Server(BufReader::new(local::inherited("PMI_FD")?.into()));
        server.ask("init pmi_version=1 pmi_subversion=1")?;
        let space = field(&server.ask("get_my_kvsname")?, "kvsname")?;
        if let Some(text) = &text {
            server.ask(&format!("put kvsname={space} key=railgauge value={text}"))?;
        }
        server.ask("barrier_in")?;
        let text = field(&server.ask(&format!("get kvsname={space} key=railgauge"))?, "value")?;
        server.ask("finalize")?;
        io::Result::Ok(text)
    };
    share().map_err(|cause| {
        could_not_meet(format!("PMI failed: {cause}")).with_source(cause).with_remedy("a rendezvous address")
    })
}

struct Server(BufReader<File>);

impl Server {
    fn ask(&mut self, command: &str) -> io::Result<String> {
        self.0.get_mut().write_all(format!("cmd={command}\n").as_bytes())?;
        let mut answer = String::new();
        self.0.by_ref().take(MAX_LINE_LEN).read_line(&mut answer)?;
        if !answer.ends_with('\n') || field(&answer, "rc").is_ok_and(|status| status != "0") {
            let name = command.split(' ').next().unwrap_or(command);
            return Err(io::Error::other(format!("the launcher answered `{name}` with `{}`", answer.trim())));
        }
        Ok(answer)
    }
}

fn field(answer: &str, name: &str) -> io::Result<String> {
    let value = answer.split_whitespace().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.map(str::to_owned).ok_or_else(|| io::Error::other(format!("the launcher's answer has no {name}")))
}
