//! `host roll`: empties each host in turn, runs a command for it, and puts it back in service.

mod marks;
mod turn;

use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use self::marks::{Mark, Step};
use self::turn::Turn;
use crate::api::latest::LibvirtHost;
use crate::api::{Object, counted};
use crate::cli::management::{Management, Target, request};
use crate::cli::output::{Report, parse_duration, print_stderr};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only the hosts with these labels, such as rack=1
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// How long to wait for each evacuation, and for each host to come back
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    timeout: Duration,
    /// How long a host must stay Ready after the command. The manager takes up to 15 s to miss one that lost its power
    #[arg(long, default_value = "20s", value_parser = parse_duration)]
    settle: Duration,
    /// Begin with the first host, though an earlier roll is unfinished
    #[arg(long)]
    restart: bool,
    /// What to run here for each host, which is named by $HOST and reached at $HOST_ADDRESS
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub(super) async fn run(target: &Target, options: &Options) -> Result<Report> {
    let management = Management::connect(target).await?;
    let params = ListParams { label_selector: options.selector.clone(), ..ListParams::default() };
    let hosts =
        request("listing the hosts", Api::<LibvirtHost>::all(management.client.clone()).list(&params)).await?.items;
    ensure!(!hosts.is_empty(), "no LibvirtHost is selected");
    let mut roll = marks::begin_or_resume(&management, &hosts, options.restart).await?;
    // A host that is out of service comes first, since the others may need its room.
    roll.sort_by_key(|(_, mark)| mark.step == Step::Waiting);

    let mut done = Vec::new();
    for (host, mark) in &roll {
        if mark.step == Step::Done {
            print_stderr(format!("{host} was done in an earlier run"));
        } else if let Err(cause) = (Turn { management: &management, options, host }).take(*mark).await? {
            let text = format!("the roll stopped at {host}: {cause}\nRun the same command again to carry on.");
            let json = json!({"done": done, "stoppedAt": host, "message": cause});
            return Ok(Report { text, json, is_good: false });
        }
        done.push(host);
    }
    for host in &hosts {
        Mark::write(&management, &host.key().name, None).await?;
    }
    Ok(Report::new(format!("rolled {}", counted(done.len(), "host")), json!({"done": done})))
}
