//! The command line, which leads to the manager or to one of the operator's commands.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;

use crate::hypervisor::Libvirt;
use crate::process::run;
use crate::{cli, manager};
use clap::{CommandFactory, Parser, Subcommand};

const NAME: &str = "capi-libvirt";

/// The Cluster API infrastructure provider for libvirt.
#[derive(Parser)]
#[command(name = NAME, version)]
struct Arguments {
    #[command(flatten)]
    common: cli::Common,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Operator(Box<cli::Command>),
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Run the controllers
    Manager,
}

/// The manager is parsed apart: kubectl's flags are not its own, and its `--namespace` means something else.
#[derive(Parser)]
#[command(name = NAME)]
enum Server {
    /// Run the controllers
    Manager(manager::Options),
}

pub fn main() -> ExitCode {
    if std::env::args_os().skip(1).find(|word| word != "help").is_some_and(|word| word == "manager") {
        let (arguments, ignored_flags) = manager::foreign_flags::set_aside(std::env::args_os());
        let Server::Manager(mut options) = Server::parse_from(arguments);
        options.ignored_flags = ignored_flags;
        return exit(run(manager::run(options, Arc::new(Libvirt))).flatten().map(|()| ExitCode::SUCCESS));
    }
    let arguments = Arguments::parse();
    exit(match arguments.command {
        Command::Operator(command) => run(cli::run(*command, &arguments.common)),
        Command::Manager => Err(anyhow::anyhow!("the manager's flags go after the word manager")),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), NAME, &mut script);
            // clap_complete 4.6 spells a name with a hyphen in two ways for bash, and then finds no subcommand.
            let script = String::from_utf8_lossy(&script).replace("capi__subcmd__libvirt", "capi__libvirt");
            io::stdout().write_all(script.as_bytes()).map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
    })
}

fn exit(result: anyhow::Result<ExitCode>) -> ExitCode {
    result.unwrap_or_else(|error| {
        eprintln!("{NAME}: {error:#}");
        ExitCode::FAILURE
    })
}
