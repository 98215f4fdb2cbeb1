//! Timing the stages of a long run.

use std::time::Instant;

use anyhow::{Context, Result};

/// Prints how long `work` takes for `count` things, and the most memory that the process had meanwhile.
pub async fn timed<T>(what: &str, count: u64, work: impl Future<Output = Result<T>>) -> Result<T> {
    std::fs::write("/proc/self/clear_refs", "5")?;
    let start = Instant::now();
    let (result, elapsed) = (work.await.context(what.to_owned())?, start.elapsed());
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak: u64 = status
        .split("VmHWM:")
        .nth(1)
        .and_then(|rest| rest.split_whitespace().next())
        .context("no VmHWM")?
        .parse()?;
    println!(
        "{what:<44}{elapsed:>10.1?}{:>12.0} a second{:>6} MiB",
        count as f64 / elapsed.as_secs_f64(),
        peak >> 10
    );
    Ok(result)
}
