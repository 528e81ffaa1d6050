//! The `usbpci` tool.

mod bench;
mod bind;
mod context;
mod ctrl_c;
mod decode;
mod doctor;
mod errors;
mod exit;
mod files;
mod filters;
mod firmware;
mod inspect;
mod link;
mod list;
mod lspci;
mod memory;
mod nvme;
mod output;
mod power;
mod recover;
mod reference;
mod replay;
mod reset;
mod rom;
#[cfg(unix)]
mod run;
mod selftest;
mod serve;
mod shell;
#[cfg(all(unix, feature = "sim"))]
mod sim;
mod soak;
mod status;
mod udev;
mod up;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use context::{Context, GlobalArgs};

/// Drive a GPU or any PCIe card through an ASM2464PD USB bridge.
#[derive(Parser)]
#[command(name = "usbpci", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    global: GlobalArgs,
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  usbpci up                          bring up the card in the attached dock
  usbpci -d sim:rx7900xtx up         the same on the simulator
  usbpci bar read 0 0x1000 256       show 256 bytes of BAR 0

Numbers are decimal, 0x hex or sizes such as 4KiB.
Exit status: 0 success, 1 failure, 2 bad usage.";

#[derive(Subcommand)]
enum Command {
    List(list::Args),
    Doctor(doctor::Args),
    Status(status::Args),
    Up(up::Args),
    #[cfg(unix)]
    Run(run::Args),
    Lspci(lspci::Args),
    Link(link::Args),
    Errors(errors::Args),
    Config(memory::ConfigArgs),
    Bar(memory::BarArgs),
    Rom(rom::Args),
    Xdata(memory::XdataArgs),
    Sram(memory::SramArgs),
    Power(power::Args),
    Reset(reset::Args),
    Recover(recover::Args),
    Nvme(nvme::Args),
    Bind(bind::BindArgs),
    Unbind(bind::UnbindArgs),
    Replay(replay::Args),
    Decode(decode::Args),
    Bench(bench::Args),
    Selftest(selftest::Args),
    Soak(soak::Args),
    Udev(udev::Args),
    Firmware(firmware::Args),
    Serve(serve::Args),
    #[cfg(all(unix, feature = "sim"))]
    Sim(sim::Args),
    Completions(reference::CompletionsArgs),
    ManPages(reference::ManPagesArgs),
}

impl Command {
    fn is_server(&self) -> bool {
        #[cfg(all(unix, feature = "sim"))]
        if let Self::Sim(_) = self {
            return true;
        }
        matches!(self, Self::Serve(_))
    }
}

/// Under `--wait`, waits for as much of the dock as `command` needs. A claim waits by itself.
fn await_dock(context: &Context, command: &Command) -> anyhow::Result<()> {
    use Command::*;
    match command {
        Bind(_) | Unbind(_) | Decode(_) | Udev(_) | Completions(_) | ManPages(_) => Ok(()),
        #[cfg(unix)]
        Run(_) => Ok(()),
        #[cfg(all(unix, feature = "sim"))]
        Sim(_) => Ok(()),
        // Its subcommands that open a dock wait as they do so, and none needs the card.
        Firmware(_) => Ok(()),
        List(_) | Status(_) | Power(_) | Xdata(_) | Sram(_) => {
            context.await_dock(|dock| dock.info().map(drop))
        }
        _ => context.await_dock(usbpci::Target::wait_for_supply),
    }
}

fn run(context: &Context, command: Command) -> anyhow::Result<()> {
    await_dock(context, &command)?;
    match command {
        Command::List(args) => list::run(context, args),
        Command::Doctor(args) => doctor::run(context, args),
        Command::Status(args) => status::run(context, args),
        Command::Up(args) => up::run(context, args),
        #[cfg(unix)]
        Command::Run(args) => run::run(context, args),
        Command::Lspci(args) => lspci::run(context, args),
        Command::Link(args) => link::run(context, args),
        Command::Errors(args) => errors::run(context, args),
        Command::Rom(args) => rom::run(context, args),
        Command::Config(args) => memory::run_config(context, args),
        Command::Bar(args) => memory::run_bar(context, args),
        Command::Xdata(args) => memory::run_xdata(context, args),
        Command::Sram(args) => memory::run_sram(context, args),
        Command::Power(args) => power::run(context, args),
        Command::Reset(args) => reset::run(context, args),
        Command::Recover(args) => recover::run(context, args),
        Command::Nvme(args) => nvme::run(context, args),
        Command::Bind(args) => bind::run_bind(context, args),
        Command::Unbind(args) => bind::run_unbind(context, args),
        Command::Firmware(args) => firmware::run(context, args),
        Command::Replay(args) => replay::run(context, args),
        Command::Decode(args) => decode::run(context, args),
        Command::Bench(args) => bench::run(context, args),
        Command::Selftest(args) => selftest::run(context, args),
        Command::Soak(args) => soak::run(context, args),
        Command::Udev(args) => udev::run(context, args),
        Command::Serve(args) => serve::run(context, args),
        #[cfg(all(unix, feature = "sim"))]
        Command::Sim(args) => sim::run(context, args),
        Command::Completions(args) => reference::run_completions(Cli::command(), args),
        Command::ManPages(args) => reference::run_man_pages(Cli::command(), args),
    }
}

fn main() -> ExitCode {
    usbpci::remedy::word_with(shell::remedy_words);
    let Cli { global, command } = match Cli::try_parse_from(filters::spell_out(std::env::args_os()))
    {
        Ok(cli) => cli,
        Err(error) => return exit::unparsed(&error),
    };
    let decoding = if matches!(command, Command::Lspci(_)) { lspci::DECODING_LEVELS } else { 0 };
    output::start_logging(global.verbose.saturating_sub(decoding));
    let context = Context::new(global, command.is_server());
    let outcome = run(&context, command);
    exit::finish(&context, outcome)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn the_command_line_is_consistent() {
        super::Cli::command().debug_assert();
    }
}
