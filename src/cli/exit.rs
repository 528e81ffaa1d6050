//! How a command ends: its JSON, its error and its exit status.

use std::io;
use std::process::ExitCode;

use anyhow::{Error, Result};
use serde_json::{Value, json};
use usbpci::Layer;

use crate::context::{Context, UsageError};
use crate::output;

const FAILURE: u8 = 1;
const BAD_USAGE: u8 = 2;

/// Prints what is left to print. Under `--json`, a failure becomes part of the one result.
pub fn finish(context: &Context, outcome: Result<()>) -> ExitCode {
    let violations = context.report_violations();
    let failure = outcome.err().filter(|error| !is_reader_gone(error)).or(violations.err());
    let described = failure.as_ref().map(|error| describe(&kind(error), &in_full(error)));
    match (context.take_json(), described) {
        (Some(Value::Object(mut result)), Some(error)) => {
            result.insert("error".into(), error);
            output::result(format_args!("{:#}", Value::Object(result)));
        }
        (Some(result), _) => output::result(format_args!("{result:#}")),
        // On one line, since it may follow JSON lines.
        (None, Some(error)) if context.args.json => output::result(json!({ "error": error })),
        (None, _) => {}
    }
    let lost_output = output::verify().err().filter(|error| !is_reader_gone(error));
    let Some(error) = failure.or(lost_output) else { return ExitCode::SUCCESS };
    output::note(format_args!("error: {}", in_full(&error)));
    ExitCode::from(if error.is::<UsageError>() { BAD_USAGE } else { FAILURE })
}

/// Ends with clap's help, version or complaint.
pub fn unparsed(error: &clap::Error) -> ExitCode {
    _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    if std::env::args_os().take_while(|word| word != "--").any(|word| word == "--json") {
        let text = error.to_string();
        let complaint = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        output::result(json!({ "error": describe("usage", complaint) }));
    }
    ExitCode::from(BAD_USAGE)
}

/// The reader of our output has seen enough, as `head` does.
fn is_reader_gone(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
}

/// The error and its causes, down to the library's, whose message has its own cause in it.
fn in_full(error: &Error) -> String {
    let ours = error.chain().position(|cause| cause.is::<usbpci::Error>());
    let causes = error.chain().take(ours.map_or(usize::MAX, |index| index + 1));
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

fn describe(kind: &str, message: &str) -> Value {
    json!({ "kind": kind, "message": message })
}

/// The library's kind, as `link-down` for `LinkDown`, or else `usage` or `failed`.
fn kind(error: &Error) -> String {
    let kind = match (error.downcast_ref::<usbpci::Error>(), error.downcast_ref::<io::Error>()) {
        _ if error.is::<UsageError>() => return "usage".into(),
        (Some(ours), _) => ours.kind(),
        (None, Some(cause)) => usbpci::Error::io(Layer::Input, "", cause.kind()).kind(),
        (None, None) => return "failed".into(),
    };
    let mut name = String::new();
    for letter in format!("{kind:?}").chars() {
        name.extend((letter.is_uppercase() && !name.is_empty()).then_some('-'));
        name.push(letter.to_ascii_lowercase());
    }
    name
}
