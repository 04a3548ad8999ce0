"""The arguments of `safetimer-ceph`."""

import argparse
import re
import sys

import safetimer

from . import commands
from .monitors import Access, TransientError
from .report import FatalError, say


def osd_number(text: str) -> int:
    if found := re.fullmatch(r"(?:osd\.)?([0-9]{1,9})", text):
        return int(found[1])
    raise argparse.ArgumentTypeError(f"{text!r} is not an OSD's number, such as 3 or osd.3")


def duration(text: str) -> float:
    if found := re.fullmatch(r"([0-9]{1,7}(?:\.[0-9]{1,3})?)(ms|s|m)", text):
        seconds = float(found[1]) * {"ms": 0.001, "s": 1, "m": 60}[found[2]]
        if 1 <= seconds <= 3600:
            return seconds
    raise argparse.ArgumentTypeError(f"{text!r} is not a time from 1s to 60m")


def parse(words: list[str]) -> argparse.Namespace:
    ceph = argparse.ArgumentParser(add_help=False)
    ceph.add_argument("--cluster", default="ceph", help="the cluster's name (default: ceph)")
    ceph.add_argument("--conf", metavar="FILE", help="Ceph's configuration, if not the usual one")
    ceph.add_argument(
        "--name", default="client.safetimer", help="the Ceph user (default: client.safetimer)"
    )
    parser = argparse.ArgumentParser(
        prog="safetimer-ceph", description="Marks Ceph OSDs down once they are proven dead."
    )
    verbs = parser.add_subparsers(dest="verb", required=True)

    def verb(name: str, does: str, usage: str | None = None) -> argparse.ArgumentParser:
        return verbs.add_parser(
            name, parents=[ceph], help=does, description=does, usage=usage, allow_abbrev=False
        )

    osd = verb("osd", "start an OSD, under `safetimer run`", "%(prog)s ID [FLAGS] [-- CMD...]")
    osd.add_argument("id", metavar="ID", type=osd_number)
    osd.add_argument(
        "--stall",
        metavar="DUR",
        type=duration,
        default=10.0,
        help="fence the OSD when a dispatch queue stands still for this long (default: 10s)",
    )
    osd.add_argument(
        "--admin-socket", metavar="PATH", help="if it is not /run/ceph/CLUSTER-osd.ID.asok"
    )
    verb("bridge", "report proven deaths to the monitors, under `safetimer run`")
    withdraw = verb("withdraw", "make it safe to start an OSD without SafeTimer")
    withdraw.add_argument("id", metavar="ID", type=osd_number)

    split = words.index("--") if "--" in words and words[0] == "osd" else len(words)
    options = parser.parse_args(words[:split])
    options.command = words[split + 1 :] or ["ceph-osd"]
    return options


def main() -> None:
    options = parse(sys.argv[1:])
    access = Access(options.cluster, options.conf, options.name)
    try:
        if options.verb == "osd":
            socket = options.admin_socket or f"/run/ceph/{access.cluster}-osd.{options.id}.asok"
            commands.osd(access, options.id, options.command, socket, options.stall)
        elif options.verb == "bridge":
            commands.bridge(access)
        else:
            commands.withdraw(access, options.id)
    except (FatalError, TransientError, safetimer.Error, OSError) as error:
        say(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
