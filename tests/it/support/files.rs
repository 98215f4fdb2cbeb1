//! Looking at the embedded store's files, and at what a process does with them.

use std::fs;
use std::path::{Path, PathBuf};

use bailiwick::{App, raw};

use super::{Place, until};

/// With this in its environment, a process flushes after 256 KiB instead of 80 MiB.
pub const SMALL_FLUSHES: &str = "BAILIWICK_TEST_FLUSH_BYTES=262144";

/// Under [`SMALL_FLUSHES`], this fills a memtable.
pub fn small_filler() -> [raw::Event; 1] {
    [raw::Event::new("Filler", vec![0xa5; 256 << 10])]
}

/// Under [`SMALL_FLUSHES`], moves all that the store holds to its tables.
pub async fn flush(app: &App, place: &Place) {
    let current = journals(place).into_iter().max().unwrap();
    app.append(small_filler(), None).await.unwrap();
    until(async || journals(place).into_iter().min() > Some(current)).await;
}

/// The numbers of the journal's files. Each flush starts the next.
pub fn journals(place: &Place) -> Vec<u64> {
    let number = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        name.strip_prefix("bailiwick.")?.strip_suffix(".journal")?.parse().ok()
    };
    fs::read_dir(&place.location).unwrap().flatten().filter_map(number).collect()
}

/// Every file and directory below `root`, parents first.
pub fn tree(root: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(tree(&path));
        }
        found.push(path);
    }
    found.sort();
    found
}

pub fn files(root: impl AsRef<Path>) -> Vec<PathBuf> {
    tree(root).into_iter().filter(|path| path.is_file()).collect()
}

/// Flips one bit of a byte. A second call flips it back.
pub fn flip(file: &Path, at: u64) {
    let mut content = fs::read(file).unwrap();
    content[at as usize] ^= 1 << (at % 8);
    fs::write(file, content).unwrap();
}

/// The files below `root` that this process has open.
pub fn open_files(root: impl AsRef<Path>) -> Vec<PathBuf> {
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().flatten();
    let paths = descriptors.flat_map(|descriptor| fs::read_link(descriptor.path()));
    paths.filter(|path| path.starts_with(&root)).collect()
}

/// A count of `self` or of `thread-self`, such as `rchar` or `wchar` for bytes read or written.
pub fn io_count(of: &str, name: &str) -> u64 {
    proc_number(&format!("/proc/{of}/io"), name)
}

/// The number behind `name` in a file of `/proc`.
pub fn proc_number(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let line = text.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
