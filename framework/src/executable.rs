//! Telling the running code from that of other releases.

use std::fs::File;
use std::io::{self, BufReader};
use std::sync::LazyLock;

use xxhash_rust::xxh3::Xxh3;

use crate::random::unique_id;

/// An executable that cannot be read counts as new at each start, which costs only time.
static HASH: LazyLock<u64> = LazyLock::new(|| hash_file().unwrap_or_else(|_| unique_id()));

fn hash_file() -> io::Result<u64> {
    let file = File::open(std::env::current_exe()?)?;
    let mut hasher = Xxh3::new();
    io::copy(&mut BufReader::with_capacity(1 << 18, file), &mut hasher)?;
    Ok(hasher.digest())
}

/// The hash of the running executable. The first call reads the whole file.
pub(crate) async fn executable_hash() -> u64 {
    tokio::task::spawn_blocking(|| *HASH).await.unwrap_or_else(|_| unique_id())
}
