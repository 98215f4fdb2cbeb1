use bailiwick::{App, ExecuteError};

async fn after_a_command(app: App) -> Result<(), ExecuteError<()>> {
    app.head().await?;
    Ok(())
}

fn main() {}
