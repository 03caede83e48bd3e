//! Runs the trials that are named. A trial that misses its mark fails.

use std::time::Duration;

use anyhow::{Context, bail};
use foundation_loadtests::{faults, features, hostile, research, steady};

const USAGE: &str = "usage: foundation-loadtests PROGRAM [TRIAL[=SECONDS]]...
trials: load, overload, soak, faults, slow, disk=FOLDER, features=ATOMS, namespaces, local, and for research: speed, crowd, kills (the default)";

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let program = std::path::absolute(arguments.next().context(USAGE)?)?;
    let mut named: Vec<String> = arguments.collect();
    if named.is_empty() {
        named = ["speed", "crowd", "kills"].map(str::to_owned).into();
    }
    for trial in &named {
        let (name, value) = trial
            .split_once('=')
            .map_or((trial.as_str(), None), |(name, value)| (name, Some(value)));
        let time = |usual: u64| {
            value
                .map_or(Ok(usual), str::parse)
                .map(Duration::from_secs)
                .context(USAGE)
        };
        match name {
            "load" => steady::load(&program, time(30)?).await?,
            "overload" => steady::overload(&program, time(20)?).await?,
            "soak" => steady::soak(&program, time(1800)?).await?,
            "faults" => faults::run(&program, time(600)?, 1).await?,
            "features" => {
                features::on_one_namespace(&program, value.context(USAGE)?.parse()?).await?
            }
            "namespaces" => features::on_many_namespaces(&program).await?,
            "local" => features::with_local_models(&program).await?,
            "slow" => hostile::slow_and_large(&program).await?,
            "disk" => hostile::full_disk(&program, value.context(USAGE)?.as_ref()).await?,
            "speed" | "crowd" | "kills" => research::measure(name, &program).await?,
            _ => bail!(USAGE),
        }
    }
    Ok(())
}
