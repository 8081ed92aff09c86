//! What a process and its children use, from Linux's `/proc`.

use std::fs::{read_dir, read_to_string};

fn of_threads(pid: u32, file: &str) -> Vec<String> {
    let threads = read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    threads
        .filter_map(|thread| read_to_string(thread.path().join(file)).ok())
        .collect()
}

fn family(pid: u32) -> Vec<u32> {
    let children = of_threads(pid, "children").join(" ");
    children
        .split_whitespace()
        .flat_map(|child| family(child.parse().unwrap()))
        .chain([pid])
        .collect()
}

/// Time on a CPU, in user and kernel mode, of the threads that are alive.
pub fn cpu_micros(pid: u32) -> f64 {
    let threads = family(pid)
        .into_iter()
        .flat_map(|pid| of_threads(pid, "schedstat"));
    threads
        .map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1000.0)
        .sum()
}

pub fn resident_kib(pid: u32) -> f64 {
    let resident = |pid| {
        let rollup = read_to_string(format!("/proc/{pid}/smaps_rollup")).unwrap();
        rollup
            .split_once("Rss:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<f64>()
            .unwrap()
    };
    family(pid).into_iter().map(resident).sum()
}

pub fn descriptors(pid: u32) -> usize {
    read_dir(format!("/proc/{pid}/fd")).unwrap().count()
}

pub fn peak_resident_kib(pid: u32) -> f64 {
    let status = read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once("VmHWM:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}
