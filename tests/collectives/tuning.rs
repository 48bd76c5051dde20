//! `tune`, and the file that it saves.

use std::fs;

use crate::CORRUPTING;
use crate::harness::{column, run, verified_rows};

#[test]
fn coll_takes_what_tune_saved_for_its_own_layout() {
    let folder = tempfile::tempdir().unwrap();
    let there = format!("cd {}; railgauge", folder.path().display());
    let rows =
        verified_rows(&format!("{there} tune allgather --algo leader,striped --sizes 8,64K --iters 5"));
    let best = Vec::from_iter(rows.iter().filter(|row| row["best"] == true).cloned());
    assert_eq!(column(&best, "bytes"), "8 65536");
    // Another layout adds to the file.
    verified_rows(&format!("{there} tune barrier --algo leader --np 3 --iters 5"));

    let rows = verified_rows(&format!("{there} coll allgather --sizes 8,64K --iters 5"));
    assert_eq!(
        [column(&rows, "algorithm"), column(&rows, "chosen_by")],
        [column(&best, "algorithm"), "tuning tuning".into()]
    );
    let rows = verified_rows(&format!("{there} coll barrier,allgather --sizes 8 --np 3 --iters 5"));
    assert_eq!(column(&rows, "chosen_by"), "tuning model");
    let named = format!("RAILGAUGE_TUNING={}/railgauge-tuning.toml", folder.path().display());
    assert_eq!(
        verified_rows(&format!("{named} railgauge coll barrier --np 3 --iters 5"))[0]["algorithm"],
        "leader"
    );
}

#[test]
fn a_file_that_cannot_be_read_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "version = 2\n").unwrap();
    run(&format!("railgauge tune barrier --tuning {}", file.path().display()))
        .expect(2, "it is of version 2");
    assert_eq!(fs::read_to_string(&file).unwrap(), "version = 2\n");
    run("railgauge tune --tuning /no/where.toml").expect(2, "could not write to /no/where.toml");
    run("railgauge tune --out tuning.toml").expect(2, "name the tuning file with --tuning");
    run("railgauge tune --ports 2").expect(2, "holds no --ports");
}

#[test]
fn an_algorithm_that_gave_wrong_data_is_not_saved() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let job = "railgauge tune allgather --algo direct,ring --sizes 8,64K --ranks-per-node 1 --iters 2";
    run(&format!("{CORRUPTING} {job} --tuning {}", file.path().display())).expect(3, "saved 1 choice in");
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.contains("bytes = 8\n") && !text.contains("65536"), "{text}");
}

#[test]
fn two_jobs_on_one_file_keep_each_others_choices() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.toml");
    let tune = |name| format!("railgauge tune {name} --algo direct --iters 3 --tuning {}", path.display());
    run(&format!("{} & {} && wait $!", tune("allgather"), tune("alltoall"))).expect(0, "saved 7 choices");
    assert_eq!(fs::read_to_string(&path).unwrap().matches("[[choice]]").count(), 14);
}
