use std::process::ExitCode;

#[tokio::main]
async fn main() -> ExitCode {
    foundation::cli::run().await
}
