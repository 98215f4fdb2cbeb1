use bailiwick::*;
use std::collections::HashSet;

#[derive(Tag, Clone, serde::Serialize)]
struct Pair(HashSet<u32>);

fn main() {}
