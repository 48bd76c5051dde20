//! A bandwidth row's share of what the hardware allows, and the ports' counters.

use crate::harness::run;
use crate::server::{CARD, PORT, Server};
use crate::{assert_near, messages};

/// Far under any ceiling, so that a row is low however busy the machine is.
fn slow_bw(server: &Server) -> String {
    format!(
        "REFWIRE_GBIT=2 refwire railgauge bw --device ref0,ref1 --sizes 64K --budget 0.02 --format json {}",
        server.flag()
    )
}

#[test]
fn the_ceiling_is_the_lower_of_the_link_and_pcie() {
    let server = Server::healthy();
    let row = &run(&slow_bw(&server)).rows()[0];
    let link = 200.0 * 65536.0 / (65536.0 + 16.0 + 16.0 * 26.0);
    assert_near(row, "/ceiling_gbit_per_s", link);
    assert_near(row, "/ceiling_percent", 100.0 * row["gbit_per_s"].as_f64().unwrap() / link);
    assert_eq!(row["ceiling_by"], "link");
    assert_near(
        &run(&format!("{} --direction both-ways", slow_bw(&server))).rows()[0],
        "/ceiling_gbit_per_s",
        2.0 * link,
    );

    let ended = run(&slow_bw(server.set(CARD, "current_link_width=8")));
    let row = &ended.expect(0, "runs at Gen4 x8 in place of Gen4 x16, which lowers the ceiling").rows()[0];
    assert_near(row, "/ceiling_gbit_per_s", 128.0 * 128.0 / 130.0 * 256.0 / 276.0);
    assert_eq!(row["ceiling_by"], "pcie");
}

#[test]
fn a_low_share_is_a_warning_with_its_cause_and_an_error_only_under_a_threshold() {
    let server = Server::healthy();
    let line = slow_bw(&server);
    run(&format!("{line} --depth 1")).expect(0, "Likely cause: too little in flight");
    let ended = run(&format!("{line} --min-share 90"));
    assert!(messages(ended.expect(3, ""), "error")[0].contains("--min-share is 90"));
    assert_eq!(messages(run(&format!("{line} --min-share 0.001")).expect(0, ""), "error").len(), 0);
}

#[test]
fn an_unknown_ceiling_says_so_and_meets_no_threshold() {
    let line = "railgauge bw --transport shm --sizes 64K --iters 5";
    assert!(run(line).stdout.contains(" unknown "));
    run(&format!("{line} --min-share 1")).expect(3, "no ceiling is known: shared memory has no link");
    run("railgauge bw --sizes 8 --min-share 1").expect(2, "rows of 64 KiB and more");
}

#[test]
fn a_row_that_is_faster_than_its_pcie_is_judged_by_its_link() {
    let server = Server::healthy();
    let line = slow_bw(server.set(CARD, "current_link_speed=2.5 GT/s PCIe;current_link_width=1"));
    let line = line.replace("REFWIRE_GBIT=2 ", "REFWIRE_GBIT=20 ");
    let ended = run(&format!("{line} --min-share 90"));
    let row = &ended.expect(3, "are compared with the link").expect(3, "--min-share is 90").rows()[0];
    assert_eq!(row["ceiling_by"], "link");
    server.set(PORT, "rate=1 Gb/sec (4X EDR)");
    run(&format!("{line} --min-share 90")).expect(3, "--min-share cannot be met");
}

/// Shell that keeps a counter rising while `job` runs.
fn with_rising(server: &Server, counter: &str, job: &str) -> String {
    let file = server.set(PORT, &format!("{counter}=0")).path(PORT).join(counter);
    format!(
        "{job} & for ((n = 1; ; n++)); do kill -0 $! 2>/dev/null || break; echo $n >{0}.new; mv {0}.new {0}; sleep 0.01; done; wait $!",
        file.display()
    )
}

#[test]
fn counters_that_rise_during_a_run_are_findings() {
    let server = Server::healthy();
    let job = format!("{} --precision 0 --iters 1000", slow_bw(&server));
    run(&with_rising(&server, "hw_counters/np_cnp_sent", &job))
        .expect(0, "counted congestion during the run: np_cnp_sent +")
        .expect(0, "Likely cause: the errors or congestion that the ports counted");
    let scan = format!(
        "REFWIRE_GBIT=2 refwire railgauge scan --device ref0 --iters 200 --tolerance 90 {}",
        server.flag()
    );
    run(&with_rising(&server, "counters/symbol_error", &scan))
        .expect(0, "counted link errors during the run: symbol_error +")
        .expect(0, "the whole rail of");
}

#[test]
fn fast_pairs_do_not_hide_a_slow_one() {
    let server = Server::healthy();
    for device in 0..4 {
        server.set(
            &format!("class/infiniband/ref{device}"),
            "device/vendor=1;ports/1/link_layer=InfiniBand;ports/1/rate=1 Gb/sec (4X EDR)",
        );
    }
    let bw = format!(
        "railgauge bw --device ref0,ref1,ref2,ref3 --sizes 64K --budget 0.1 --min-share 30 --format json {}",
        server.flag()
    );
    let ended = run(&format!(
        "REFWIRE_DEVICES=4 REFWIRE_GBIT=0.95 refwire mpirun.mpich -np 1 {bw} : -np 1 env REFWIRE_GBIT=0.2 {bw} : -np 2 {bw}"
    ));
    assert!(messages(ended.expect(3, ""), "error")[0].contains("between rank 1"));
}
