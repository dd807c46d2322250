"""The `unspeck` command. Verbs import their machinery when they run, so that `--help` is instant."""

import atexit
import gc
import logging
import signal
from typing import Any

import click

from unspeck.cli import verbs
from unspeck.cli.detector import check, defects
from unspeck.cli.export import export
from unspeck.cli.learn import encode, fit
from unspeck.cli.reproduce import reproduce
from unspeck.cli.training import refuse_torchrun
from unspeck.data.errors import UnspeckError


class Unspeck(click.Group):
    """Shows errors that a user can remedy as a message, with exit status 1."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnspeckError as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException("Out of memory. Close other programs, or cut very large frames up.") from error


@click.group(
    cls=Unspeck,
    commands=[verbs.clean, fit, encode, export, defects, check, verbs.inspect, verbs.demo, reproduce],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="unspeck")
def unspeck() -> None:
    """Remove specks, hot pixels and other sparse corruption from pictures and tables.

    It needs no clean data and no tuning.
    """
    if (verb := click.get_current_context().invoked_subcommand) != "fit":
        refuse_torchrun(f"`unspeck {verb}`")


def main() -> None:
    # Importing torch makes millions of objects, which the collector would go through many times, and again at the exit.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    logging.basicConfig(format="%(message)s")
    # The decoders log the same damage that unspeck then reports in plain words.
    for decoder in ("tifffile", "imagecodecs"):
        logging.getLogger(decoder).setLevel(logging.CRITICAL)
    # A polite kill then tidies up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    unspeck()
