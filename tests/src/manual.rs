//! Running the manual's SQL.

use std::path::Path;
use std::process::Command;

/// The two queries of the page on SQL: for PostgreSQL, and for DuckDB.
pub fn sql_in_manual() -> [&'static str; 2] {
    let blocks = include_str!("../../docs/sql.md").split("```sql\n").skip(1);
    let queries: Vec<_> = blocks.filter_map(|block| block.split("```").next()).collect();
    queries.try_into().expect("the page has two queries")
}

/// Runs a query in a directory, and returns its rows as psql prints them.
pub fn duckdb(directory: &Path, query: &str) -> String {
    const SCRIPT: &str =
        "import sys, duckdb\nfor row in duckdb.sql(sys.argv[1]).fetchall(): print(*row, sep='|')";
    let mut command = Command::new("python3");
    command.current_dir(directory).args(["-c", SCRIPT, query]);
    let output = command.output().expect("Python can be run; scripts/test installs it with DuckDB");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
