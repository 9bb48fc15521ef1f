//! The command line, which leads to the manager or to one of the operator's commands.

use std::ffi::OsString;
use std::io::{self, Write};
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;

use crate::hypervisor::{Libvirt, exit_at_once};
use crate::{cli, manager, process};

const NAME: &str = "capi-libvirt";
const MISPLACED_MANAGER_FLAGS: &str = "the manager's flags go after the word manager";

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
    Completions { shell: Shell },
    /// Run the controllers
    Manager,
}

/// The manager is parsed apart: kubectl's flags are not its own, and its `--namespace` means something else.
#[derive(Parser)]
#[command(name = NAME)]
enum ManagerArguments {
    /// Run the controllers
    Manager(manager::Options),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ! {
    let result = if is_manager_command(std::env::args_os()) { run_manager() } else { run_cli() };
    match result {
        Ok(code) => exit_at_once(code),
        Err(error) => {
            eprintln!("{NAME}: {error:#}");
            exit_at_once(1)
        }
    }
}

/// Also holds for `help manager`, which must show the manager's own flags.
fn is_manager_command(words: impl IntoIterator<Item = OsString>) -> bool {
    let command = words.into_iter().skip(1).find(|word| word != "help");
    command.is_some_and(|word| word == "manager")
}

fn run_manager() -> Result<u8> {
    let arguments = manager::ignored_flags::split(std::env::args_os());
    let ManagerArguments::Manager(mut options) = ManagerArguments::parse_from(arguments.kept);
    options.ignored_flags = arguments.ignored;
    process::run(manager::run(options, Arc::new(Libvirt)))??;
    Ok(0)
}

fn run_cli() -> Result<u8> {
    let arguments = Arguments::parse();
    match arguments.command {
        Command::Operator(command) => process::run(cli::run(*command, &arguments.common)),
        Command::Manager => bail!(MISPLACED_MANAGER_FLAGS),
        Command::Completions { shell } => {
            print_completions(shell)?;
            Ok(0)
        }
    }
}

fn print_completions(shell: Shell) -> io::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), NAME, &mut script);
    // clap_complete 4.6 spells a name with a hyphen in two ways for bash, and then finds no subcommand.
    let script = String::from_utf8_lossy(&script).replace("capi__subcmd__libvirt", "capi__libvirt");
    io::stdout().write_all(script.as_bytes())
}

/// Parses the arguments that follow the program's name as [`main`] does, and runs nothing.
#[cfg(feature = "testing")]
pub fn check_command_line(arguments: &[String]) -> Result<()> {
    let mut words = vec![OsString::from(NAME)];
    words.extend(arguments.iter().map(OsString::from));
    if is_manager_command(words.clone()) {
        ManagerArguments::try_parse_from(manager::ignored_flags::split(words).kept)?;
    } else if let Command::Manager = Arguments::try_parse_from(words)?.command {
        bail!(MISPLACED_MANAGER_FLAGS);
    }
    Ok(())
}
