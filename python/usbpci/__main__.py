"""The `usbpci` command that pip installs. It has `run`, and leaves the rest to the whole tool."""

import argparse
import os
import shutil
import sys

from usbpci import Error
from usbpci._native import run_and_exit

NO_TOOL = "pip's usbpci has only `run`; install the whole tool with cargo or from the .deb"


def global_options() -> argparse.ArgumentParser:
    """They may stand on either side of the command, so they leave no defaults behind."""
    parser = argparse.ArgumentParser(add_help=False, argument_default=argparse.SUPPRESS)
    add = parser.add_argument
    add("-d", "--device", dest="selector", help="usb[:...], sim:CARD[,...] or redir:SOCKET")
    add("--capture", metavar="FILE.pcap", help="record the USB traffic for Wireshark")
    add("--gap-us", type=int, metavar="N", help="microseconds to pause after each TLP request")
    add("--field-requests", action="store_true", help="use no command lists")
    return parser


def run_options() -> argparse.ArgumentParser:
    about = "Run tinygrad, or any other libusb program, with usbpci in libusb's place."
    parser = argparse.ArgumentParser("usbpci run", description=about, parents=[global_options()])
    add = parser.add_argument
    add("--stats", action="store_true", help="print requests, transfers and errors at the end")
    add("--fast", action="store_true", help="first load the usbpci firmware into a hooked dock")
    add("--safe-uploads", action="store_true", help="let each upload arrive before the next")
    add("--direct", action="store_true", help="pass every request through unchanged")
    add("--record", metavar="FILE", help="write the program's requests to a text file")
    add("command", nargs=argparse.REMAINDER, help="the program and its arguments, after --")
    return parser


def become_whole_tool(arguments: list[str]) -> None:
    """Returns only if there is none. This script's directory leaves the path, so none comes back."""
    ours = {os.path.dirname(os.path.abspath(path)) for path in (sys.argv[0], sys.executable)}
    path = os.pathsep.join(it for it in os.get_exec_path() if os.path.abspath(it) not in ours)
    if tool := shutil.which("usbpci", path=path):
        os.execve(tool, [tool, *arguments], {**os.environ, "PATH": path})


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    front = argparse.ArgumentParser("usbpci", add_help=False, parents=[global_options()])
    front.add_argument("words", nargs=argparse.REMAINDER)
    defaults = argparse.Namespace(
        selector=os.environ.get("USBPCI_DEVICE", "").strip() or "usb",
        capture=None,
        gap_us=0,
        field_requests=False,
    )
    options, unknown = front.parse_known_args(arguments, defaults)
    words = vars(options).pop("words")
    if unknown or words[:1] != ["run"]:
        become_whole_tool(arguments)
        print(f"{run_options().format_usage()}error: {NO_TOOL}", file=sys.stderr)
        return 2
    parser = run_options()
    parser.parse_args(words[1:], options)
    options.command = options.command[options.command[:1] == ["--"] :]
    if not options.command or not 0 <= options.gap_us < 1 << 16:
        parser.error("name a program" if not options.command else "the gap is 0 to 65535")
    try:
        run_and_exit(**vars(options))
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
