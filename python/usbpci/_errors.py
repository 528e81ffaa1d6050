"""One exception class for each of the library's error kinds, which finds it by that name."""


class Error(RuntimeError):
    """A failure. It prints as `layer: what happened; next step`."""

    def __init__(self, message: str, layer: str = "input", advice: str | None = None) -> None:
        super().__init__(message, layer, advice)
        self.message = message
        """What happened and where."""
        self.layer = layer
        """The part of the stack that found the fault, such as `usb`, `pcie` or `dma`."""
        self.advice = advice
        """The next step, unless the message already implies it."""

    def __str__(self) -> str:
        return f"{self.layer}: {self.message}" + (f"; {self.advice}" if self.advice else "")


class InvalidInputError(Error, ValueError):
    """An argument is malformed or out of range. Nothing was written."""


class NotFoundError(Error):
    """No such device, function or file."""


class PermissionDeniedError(Error):
    """The operating system refused access."""


class BusyError(Error):
    """Another driver, process or operation holds the resource."""


class DisconnectedError(Error):
    """The device or peer has gone."""


class TimeoutError(Error):
    """A deadline passed."""


class LinkDownError(Error):
    """The PCIe link is not up."""


class UnsupportedError(Error):
    """This back end, firmware or version cannot do that."""


class OutOfMemoryError(Error):
    """DMA memory or address space ran out."""


class DeviceError(Error):
    """The device understood the request and reported a failure."""


class ProtocolError(Error):
    """The device or peer sent something that breaks its protocol."""


class IndeterminateError(Error):
    """An access failed part-way and may or may not have reached the card."""


class StaleError(Error):
    """The object was closed, or is void since the card was set up anew."""


class IoError(Error):
    """Any other input or output failure."""
