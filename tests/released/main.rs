//! What a release wrote opens whole, and what its scripts typed still runs.
//!
//! `936a80d` has that release's files, which never change. Its `csv` folder has them as that release showed them in
//! CSV. `snapshots` has today's other formats of them: after a deliberate change, run with `UPDATE_SNAPSHOTS=1`.

#[path = "../cli/harness.rs"]
#[expect(dead_code, reason = "it serves other tests too")]
mod harness;

use std::fs;

use serde_json::{Value, json};

use self::harness::{Ended, column, run};

const RELEASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/released/936a80d");
const DOCUMENTS: [&str; 12] =
    ["bw", "coll", "compare", "doctor", "gpu", "gpuio", "joined", "lat", "model", "nicmem", "place", "scan"];

fn in_release(line: &str) -> Ended {
    run(&format!("cd '{RELEASE}'; {line}"))
}

fn saved(name: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(format!("{RELEASE}/{name}.json")).unwrap()).unwrap()
}

fn report(document: &Value, flags: &str) -> Ended {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, document.to_string()).unwrap();
    run(&format!("railgauge report {} {flags}", file.path().display()))
}

#[test]
fn each_document_opens_with_every_field_and_no_new_finding() {
    for name in DOCUMENTS {
        let (mut saved, mut again) =
            (saved(name), in_release(&format!("railgauge report {name}.json --format json")).document());
        if name == "joined" {
            // Its parts keep their environments, and the whole gets that of the command that joined them.
            again["environment"] = saved["environment"].clone();
        } else {
            saved["environment"]["file"] = format!("{name}.json").into();
        }
        assert_eq!(again, saved, "{name}");
    }
}

#[test]
fn each_format_of_each_document_is_as_its_snapshot() {
    for name in DOCUMENTS {
        for (format, extension) in
            [("table", "txt"), ("markdown", "md"), ("html", "html"), ("prometheus", "prom")]
        {
            let shown = in_release(&format!("railgauge report {name}.json --format {format}")).stdout;
            let path = format!("{RELEASE}/../snapshots/{name}.{extension}");
            if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
                fs::write(&path, &shown).unwrap();
            }
            assert!(shown == fs::read_to_string(&path).unwrap(), "{path} is now\n{shown}");
        }
    }
}

#[test]
fn no_csv_column_has_moved() {
    for name in DOCUMENTS {
        let released = fs::read_to_string(format!("{RELEASE}/csv/{name}.csv")).unwrap();
        let now = in_release(&format!("railgauge report {name}.json --format csv")).stdout;
        assert_eq!(now.lines().count(), released.lines().count(), "{name}");
        for (now, released) in now.lines().zip(released.lines()) {
            assert!(format!("{now},").starts_with(&format!("{released},")), "{name}:\n{now}\n{released}");
        }
    }
    let released = fs::read_to_string(format!("{RELEASE}/bw.csv")).unwrap();
    let live = run("railgauge bw --transport shm --sizes 8 --iters 5 --format csv").stdout;
    assert!(live.starts_with(&format!("{},", released.lines().next().unwrap())));
}

#[test]
fn a_later_versions_fields_in_a_known_row_are_kept() {
    for name in DOCUMENTS.into_iter().filter(|name| !["place", "joined"].contains(name)) {
        let mut document = saved(name);
        document["results"][0]["novel"] = json!({"list": [1, 2]});
        if document["results"][0]["streams"].is_array() {
            document["results"][0]["streams"][0]["novel"] = 7.into();
        }
        assert_eq!(report(&document, "--format json").document()["results"], document["results"], "{name}");
        let table = |document: &Value| report(document, "").stdout.split_once('\n').unwrap().1.to_owned();
        assert_eq!(table(&document), table(&saved(name)), "{name}");
    }
}

#[test]
fn a_row_that_lacks_a_field_is_kept_and_named() {
    for (name, field) in [("bw", "depth"), ("coll", "slowest_us"), ("scan", "flows"), ("nicmem", "bytes")] {
        let mut document = saved(name);
        document["results"][1].as_object_mut().unwrap().remove(field).unwrap();
        let ended = report(&document, "--format json");
        assert!(ended.stderr.contains(&format!("1, such as row 2 (missing field `{field}`)")), "{ended:?}");
        assert_eq!(ended.document()["results"], document["results"]);
    }
}

#[test]
fn every_flag_is_still_taken() {
    for line in fs::read_to_string(format!("{RELEASE}/flags.txt")).unwrap().lines() {
        let (command, flags) = line.split_once(':').unwrap();
        let tool = if command == "perftest" { "ib_write_bw" } else { "" };
        let help = run(&format!("railgauge {command} {tool} --help")).expect(0, "").stdout.clone();
        let listed = Vec::from_iter(help.split(|it: char| it.is_whitespace() || ",[]=".contains(it)));
        for flag in flags.split_whitespace() {
            assert!(listed.contains(&flag), "{command} has lost {flag}");
        }
    }
}

#[test]
fn the_suites_still_run() {
    let rows =
        |suite| in_release(&format!("railgauge run {suite} --transport shm --iters 3 --format json")).rows();
    assert_eq!(rows("suite-quick.toml").len(), 37);
    assert_eq!(column(&rows("suite-acceptance.toml"), "op"), "write read send write write send read");
}

#[test]
fn the_tuning_file_still_chooses() {
    let line =
        "railgauge coll allgather --transport shm --sizes 8,64K --iters 3 --tuning tuning.toml --format json";
    let rows = in_release(line).expect(0, "").rows();
    assert_eq!(
        [column(&rows, "algorithm"), column(&rows, "chosen_by")],
        ["direct direct-read", "tuning tuning"]
    );
}

#[test]
fn the_machine_the_sweep_and_the_matrix_still_open() {
    let placement = |flags| {
        let line = format!("railgauge place {flags} --effort 0 --format json");
        in_release(&line).expect(0, "").document()["placement"].clone()
    };
    assert!(placement("--pattern alltoall:20 --topology machine.toml").to_string().contains("gpu06"));
    assert_eq!(placement("--sweep sweep.toml")["sweep"].as_array().unwrap().len(), 40);
    let from_matrix = in_release("railgauge report scan-matrix.csv --format json");
    assert_eq!(from_matrix.rows().len(), saved("scan")["results"].as_array().unwrap().len());
}

#[test]
fn a_released_run_is_the_partner_of_its_copy_with_todays_fields() {
    let mut today = saved("bw");
    for row in today["results"].as_array_mut().unwrap() {
        (row["devices"], row["sl"], row["tclass"]) = (json!(["ref0"]), 0.into(), 0.into());
    }
    let line = format!("railgauge compare bw.json - --format json <<'END'\n{today}\nEND");
    assert_eq!(column(&in_release(&line).expect(0, "").rows(), "verdict"), "same same");
}
