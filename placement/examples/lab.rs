#[path = "../../benches/placement/tiling.rs"] mod tiling;
use railgauge_placement::*;
use std::io::Write;
fn cpu() -> f64 { let s = std::fs::read_to_string("/proc/self/stat").unwrap(); let f: Vec<_> = s.split(' ').collect(); (f[13].parse::<f64>().unwrap() + f[14].parse::<f64>().unwrap()) / 100.0 }
fn scotch(t: &Traffic, m: &Machine, shape: &[usize]) -> f64 {
    let mut adj = vec![vec![]; t.ranks()];
    for p in t.pairs() { adj[p.low as usize].push((p.high, p.bytes)); adj[p.high as usize].push((p.low, p.bytes)); }
    let mut f = std::io::BufWriter::new(std::fs::File::create("/tmp/lab.grf").unwrap());
    writeln!(f, "0\n{} {}\n0 010", t.ranks(), 2 * t.pairs().len()).unwrap();
    for a in adj { write!(f, "{}", a.len()).unwrap(); for (v, w) in a { write!(f, " {} {}", w.round(), v).unwrap(); } writeln!(f).unwrap(); }
    drop(f);
    std::fs::write("/tmp/lab.tgt", format!("tleaf 3 {} 90 {} 9 {} 1\n", shape[0], shape[1], shape[2])).unwrap();
    let Ok(o) = std::process::Command::new("scotch_gmap").args(["-b0", "-cbq", "/tmp/lab.grf", "/tmp/lab.tgt"]).output() else { return f64::NAN };
    let mut slots = vec![0; t.ranks()];
    for l in String::from_utf8(o.stdout).unwrap().lines().skip(1) { let w: Vec<usize> = l.split_whitespace().map(|x| x.parse().unwrap()).collect(); slots[w[0]] = w[1] as u32; }
    m.cost(t, &slots)
}
fn main() {
    let cases = [
        ("t", "16x16x16", "10x10x10", "32x16x8"), ("t", "16x8x8", "30x4x100", "16x8x8"), ("t", "12x12x12", "1x1x1", "27x8x8"),
        ("t", "18x12x10", "5x7x3", "15x24x6"), ("t", "15x15x15", "1x1x1", "27x25x5"), ("t", "60x60", "1x1", "25x16x9"), ("o", "20x12x12", "1x2x1", "30x12x8"),
        ("t", "8x8x8x8", "1x1x1x1", "16x16x16"), ("t", "64x64", "3x1", "32x16x8"), ("t", "24x16x12", "10x10x10", "36x16x8"), ("t", "20x20x10", "10x20x15", "40x25x4"), ("t", "14x14x14", "1x1x1", "49x7x8"),
        ("g", "geometric:4096,bytes=10", "", "32x16x8"), ("g", "geometric:1024,bytes=10,degree=8", "", "16x8x8"), ("g", "geometric:2160,bytes=10,degree=20", "", "15x24x6"), ("g", "geometric:512,bytes=10,degree=14", "", "8x8x8"),
        ("g", "training:tp=8,pp=4,ep=4,tp_bytes=800,dp_bytes=128,pp_bytes=25,ep_bytes=12", "", "16x8x8"),
        ("t", "50x50x40", "1x1x1", "500x25x8"), ("g", "geometric:100000,bytes=10", "", "500x25x8"),
 ("g","er","","16x8x8"),("g","er","","32x16x8"),("g","ba","","16x16x8"),("g","rg3","","32x16x8"),("g","ws","","16x16x8"),("g","erw","","16x8x8"),("g","dense","","8x8x8"),("g","s27","","27x8x8"),
 ("t","32x32x32","1x1x1","256x16x8"),("t","20x20x20","1x1x1","125x8x8"),("t","32x32x16","1x1x1","64x32x8"),("t","12x12x12x6","1x1x1x1","128x9x9"),("t","24x24x24","1x1x1","64x27x8"),("g","geometric:256,bytes=10","","4x8x8"),("g","er","","4x4x8"),
    ];
    let picks: Vec<usize> = std::env::args().skip(1).map(|a| a.parse().unwrap()).collect();
    for &i in &picks {
        let own = random(i as u64);
        let (k, a, w, s) = if i < 100 { cases[i] } else { (&*own[0], &*own[1], &*own[2], &*own[3]) };
        let ints = |s: &str| s.split('x').map(|x| x.parse().unwrap()).collect::<Vec<usize>>();
        let m = Topology::shape(s).unwrap().build().unwrap();
        let spec = if k == "g" { a.to_string() } else { format!("stencil:{a},bytes={w},wrap={}", k == "t") };
        let seed = std::env::var("SEED").map_or(1, |s| s.parse().unwrap());
        let t = spec.parse::<Pattern>().map(|p| p.generate(m.slots()).unwrap()).unwrap_or_else(|_| other(a, m.slots())).shuffled(seed);
        let r = if k == "g" { if t.ranks() > 50000 { 1e7 } else { scotch(&t, &m, &ints(s)) } } else { tiling::Stencil { extents: &ints(a), weights: &ints(w).iter().map(|&x| x as f64).collect::<Vec<_>>(), wraps: k == "t" }.best_tiling(&ints(s), &[100., 10., 1.]).unwrap() };
        let c = cpu();
        let mut mapper = Mapper::new();
        if let Ok(e) = std::env::var("EFFORT") { mapper = mapper.effort(e.parse().unwrap()); }
        let p = mapper.place(&t, &m).unwrap();
        println!("{i:2} {k} {a:.20} {w} {s}: {} / {r} = {:.4}  lb {:.2} cpu {:.1} {:?}", p.cost, p.cost / r, p.lower_bound / p.cost, cpu() - c, m.bytes_by_level(&t, &p.slots));
    }
}

fn random(seed: u64) -> [String; 4] {
    let mut r = fastrand::Rng::with_seed(seed);
    loop {
        let d = [2,3,3,3,3,4][r.usize(..6)];
        let inner: Vec<usize> = (0..d).map(|_| r.usize(1..=3)).collect();
        let mid: Vec<usize> = (0..d).map(|_| r.usize(1..=4)).collect();
        let out: Vec<usize> = (0..d).map(|_| r.usize(1..=7)).collect();
        let p = |v: &Vec<usize>| v.iter().product::<usize>();
        let n = p(&inner) * p(&mid) * p(&out);
        let e: Vec<usize> = (0..d).map(|i| inner[i] * mid[i] * out[i]).collect();
        if !(800..if seed < 1000 { 8200 } else { 40000 }).contains(&n) || (seed >= 1000 && n < 12000) || !(4..=16).contains(&p(&inner)) || p(&mid) < 4 || p(&out) < 4 || e.iter().any(|&x| x < 4) { continue; }
        let j = |v: &Vec<usize>| v.iter().map(|x| x.to_string()).collect::<Vec<_>>().join("x");
        let m = r.usize(..3);
        let w: Vec<usize> = (0..d).map(|_| [10, r.usize(5..20), [1, 3, 7, 20, 50, 100][r.usize(..6)]][m]).collect();
        return [if r.u8(..4) == 0 { "o" } else { "t" }.into(), j(&e), j(&w), j(&vec![p(&out), p(&mid), p(&inner)])];
    }
}

fn other(k: &str, n: usize) -> Traffic {
    let mut r = fastrand::Rng::with_seed(5);
    let mut t = TrafficBuilder::new(n); t.include_ranks(n).unwrap();
    let mut e = |a: usize, b: usize, w: usize| t.send(a, b, w as f64, 1.0).unwrap();
    match k {
        "er" => for _ in 0..4 * n { e(r.usize(..n), r.usize(..n), 10) },
        "erw" => for _ in 0..4 * n { e(r.usize(..n), r.usize(..n), r.usize(1..100)) },
        "dense" => for _ in 0..40 * n { e(r.usize(..n), r.usize(..n), 1 + (r.f64().powi(4) * 100.) as usize) },
        "ba" => { let mut v = vec![0]; for a in 1..n { for _ in 0..3 { let b = v[r.usize(..v.len())]; e(a, b, 10); v.push(b); } v.extend([a; 3]); } }
        "ws" => for a in 0..n { for d in 1..4 { e(a, if r.f64() < 0.1 { r.usize(..n) } else { (a + d) % n }, 10) } },
        "rg3" => { let p: Vec<[f64; 3]> = (0..n).map(|_| [r.f64(), r.f64(), r.f64()]).collect(); let rad = (12. / n as f64 / 4.19).cbrt();
            for a in 0..n { for b in 0..a { if (0..3).map(|i| (p[a][i] - p[b][i]).powi(2)).sum::<f64>() < rad * rad { e(a, b, r.usize(1..100)) } } } }
        _ => for a in 0..n { for d in 0..13 { let o = [d % 3, d / 3 % 3, d / 9]; let c = [a % 12, a / 12 % 12, a / 144];
            let q: Vec<_> = (0..3).map(|i| (c[i] + o[i] + 11) % 12).collect(); e(a, q[0] + 12 * q[1] + 144 * q[2], 1) } },
    }
    t.build().unwrap()
}
