"""The command line."""

import argparse
import json
import os
import secrets
import sys
from pathlib import Path

import safetimer

from . import adoption, configuration, orders, settings
from .keeper import keep
from .overview import Overview
from .peer import ask_all
from .settings import Settings
from .trouble import TroubleError, say

# `run` reads the file as root, and hands its text to `keep`, which is not root.
HANDED_DOWN = "SAFETIMER_POSTGRES_SETTINGS"


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="safetimer-postgres",
        description="PostgreSQL failover on SafeTimer.",
        epilog="To move the primary, run `safetimer switchover postgres`.",
    )
    top.add_argument("--settings", type=Path, default=Path("/etc/safetimer/postgres.toml"))
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")
    init = commands.add_parser("init", help="write the settings, and make this host the primary")
    init.add_argument("config_dir", type=Path, help="the directory of postgresql.conf")
    init.add_argument("--hosts", nargs="+", required=True, metavar="ADDRESS", help="2 to 5")
    init.add_argument("--address", required=True, metavar="CIDR", help="the service address")
    init.add_argument("--bin-dir", type=Path, help="default: /usr/lib/postgresql/VERSION/bin")
    init.add_argument("--state-dir", type=Path, default=Path(Settings.state_dir))
    init.add_argument("--user", default=Settings.user, help="who owns the data")
    init.add_argument("--empty-unlogged", action="store_true", help="give up unlogged tables' rows")
    init.add_argument("--standby-reads", action="store_true", help="let standbys serve reads")
    commands.add_parser("clone", help="order a copy of the primary; the old data is set aside")
    commands.add_parser("run", help="run this host's server under SafeTimer")
    status = commands.add_parser("status", help="show every host; exit with 0 if protected")
    status.add_argument("--json", action="store_true")
    metrics = commands.add_parser("metrics", help="print lag and protection, for Prometheus")
    metrics.add_argument("--listen", metavar="IP:PORT", help="serve them over HTTP instead")
    force = commands.add_parser("force", help="let this host be primary, whatever it may lack")
    force.add_argument("--accept-data-loss", action="store_true", required=True)
    commands.add_parser("keep")
    commands.add_parser("switchover").add_argument("rest", nargs=argparse.REMAINDER)
    return top


def init(options: argparse.Namespace) -> None:
    path: Path = options.settings
    if path.exists():
        raise TroubleError(f"{path} exists; each further host needs `clone`, not `init`")
    config_dir = options.config_dir.resolve()
    data_dir, bin_dir = adoption.locate(config_dir, options.bin_dir, options.user)
    made = Settings(
        hosts=options.hosts,
        address=options.address,
        config_dir=str(config_dir),
        data_dir=str(data_dir),
        bin_dir=str(bin_dir),
        state_dir=str(options.state_dir.absolute()),
        user=options.user,
        standby_reads=options.standby_reads,
        password=secrets.token_hex(24),
    )
    made.sides()
    if not adoption.adopt(made, path, options.empty_unlogged):
        sys.exit(2)
    print(f"Wrote {path}. Copy it to the other hosts, and put these in pg_hba.conf on all:")
    for host in made.hosts:
        network = f"{host}/{128 if ':' in host else 32}"
        print(f"host replication,postgres safetimer {network} scram-sha-256")


def run(chosen: Settings) -> None:
    asked = orders.run_as(chosen.user, Path(chosen.bin_dir, "postgres"), "--version")
    configuration.refuse_unsupported(chosen.bin_dir, asked.stdout + asked.stderr)
    orders.make_state_dir(chosen)
    command = ["safetimer", "run", "--name", chosen.member(chosen.sides()[0])]
    command += ["--role", chosen.role, "--address", chosen.address, "--user", chosen.user]
    command += ["--interface", chosen.interface] if chosen.interface else []
    # The hook only makes the standby a warm one. Unix sockets are not gated, so nothing lingers.
    command += ["--on-promote", "true", "--linger", "1ms", "--stop-timeout", "60s"]
    # A standby ends on purpose whenever its primary changes, and must not be kept out for that.
    command += ["--watchdog", f"{chosen.stall_ms}ms", "--max-backoff", "1s"]
    command += ["--", sys.executable, os.path.abspath(sys.argv[0]), "keep"]
    os.chdir("/")
    try:
        os.execvpe(command[0], command, os.environ | {HANDED_DOWN: chosen.text()})
    except FileNotFoundError:
        raise TroubleError("`safetimer` is not in PATH") from None


def survey(chosen: Settings) -> Overview:
    return Overview(chosen.hosts, ask_all(chosen, chosen.hosts))


def status(chosen: Settings, as_json: bool) -> int:
    overview = survey(chosen)
    print(json.dumps(overview.table()) if as_json else overview.text())
    return 0 if overview.heirs() else 1


def metrics(chosen: Settings, endpoint: str | None) -> int:
    if endpoint is None:
        print(survey(chosen).metrics(chosen.role), end="")
        return 0
    # Its imports would slow every restart of a standby.
    from . import exporter

    with exporter.listen(endpoint, lambda: survey(chosen).metrics(chosen.role)) as server:
        if os.geteuid() == 0:
            orders.become("nobody")
        server.serve_forever()
    return 0


def dispatch(options: argparse.Namespace) -> int:
    if options.command == "switchover":
        raise TroubleError("run `safetimer switchover postgres`, with `--to NAME` to pick the host")
    if options.command == "keep":
        if HANDED_DOWN not in os.environ:
            raise TroubleError("`keep` is started by `run`")
        return keep(settings.parse(os.environ[HANDED_DOWN]))
    if options.command not in ("status", "metrics") and os.geteuid() != 0:
        raise TroubleError(f"`{options.command}` needs root")
    if options.command == "init":
        init(options)
        return 0
    chosen = settings.read(options.settings)
    if options.command == "status":
        return status(chosen, options.json)
    if options.command == "metrics":
        return metrics(chosen, options.listen)
    {"run": run, "clone": orders.clone, "force": orders.force}[options.command](chosen)
    print("This takes effect when safetimer-postgres.service is started.")
    return 0


def main() -> None:
    try:
        sys.exit(dispatch(parser().parse_args()))
    except (TroubleError, OSError, safetimer.Error) as error:
        say(str(error))
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
