"""The settings file, which is the same on every database host."""

import codecs
import ipaddress
import json
import re
import socket
import tomllib
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path

from .trouble import TroubleError

LARGEST_FILE = 65536
MOST_HOSTS = 5
KINDS = {list: "a list", int: "a number", bool: "true or false", str: "text"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    version: int = 1
    hosts: list[str]
    address: str
    interface: str = ""
    config_dir: str
    data_dir: str
    bin_dir: str
    state_dir: str = "/var/lib/safetimer-postgres"
    user: str = "postgres"
    role: str = "postgres"
    port: int = 7469
    stall_ms: int = 500
    standby_reads: bool = False
    password: str

    def __post_init__(self) -> None:
        for field in fields(self):
            kind = next((it for it in KINDS if it is field.type), list)
            if type(getattr(self, field.name)) is not kind:
                raise TroubleError(f"{field.name} must be {KINDS[kind]}")
        try:
            hosts = {ipaddress.ip_address(str(host)) for host in self.hosts}
            service = ipaddress.ip_interface(self.address).ip
        except ValueError as error:
            raise TroubleError(f"in hosts or address, {error}") from None
        paths = (self.config_dir, self.data_dir, self.bin_dir, self.state_dir)
        for holds, rule in (
            (self.version == 1, "this program reads only version 1"),
            (2 <= len(self.hosts) <= MOST_HOSTS, f"hosts must be 2 to {MOST_HOSTS} addresses"),
            (len(hosts) == len(self.hosts), "hosts has one address twice"),
            (len({host.version for host in hosts}) == 1, "hosts must not mix IPv4 and IPv6"),
            ("/" in self.address, "address needs a prefix length, as in 192.0.2.100/24"),
            (service not in hosts, "address must not be one of hosts"),
            (
                all(path.startswith("/") and path.isprintable() for path in paths),
                "each directory must be an absolute path",
            ),
            (
                not Path(self.state_dir).is_relative_to(self.data_dir),
                "state_dir must be outside data_dir, or a restored copy would vouch for itself",
            ),
            (
                re.fullmatch(r"[A-Za-z0-9][\w.-]{0,19}", self.role, re.ASCII),
                "role must be 1 to 20 letters, digits and ._-",
            ),
            (1 <= self.port <= 65535, "port must be from 1 to 65535"),
            (100 <= self.stall_ms <= 600_000, "stall_ms must be from 100 to 600000"),
            (
                re.fullmatch(r"[A-Za-z0-9]{32,128}", self.password),
                "password must be 32 to 128 letters and digits",
            ),
        ):
            if not holds:
                raise TroubleError(rule)

    def text(self) -> str:
        pairs = asdict(self).items()
        return "".join(f"{key} = {json.dumps(it, ensure_ascii=False)}\n" for key, it in pairs)

    def member(self, host: str) -> str:
        return f"{self.role}@{host}"

    def sides(self) -> tuple[str, list[str]]:
        """This host's address, and the others'."""
        own = [it for it in self.hosts if is_local(it)]
        if len(own) != 1:
            raise TroubleError(f"this host must have exactly one of {', '.join(self.hosts)}")
        return own[0], [it for it in self.hosts if it not in own]

    def offer(self) -> str:
        """What a standby must agree on with its primary."""
        return f"the role {self.role} at {self.service_ip()}"

    def service_ip(self) -> str:
        return str(ipaddress.ip_interface(self.address).ip)


def datagram_socket(host: str) -> socket.socket:
    return socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)


def is_local(host: str) -> bool:
    # This asks for a route and sends nothing. A bind would be fooled by ip_nonlocal_bind.
    with datagram_socket(host) as probe:
        try:
            probe.connect((host, 9))
        except OSError:
            return False
        return ipaddress.ip_address(probe.getsockname()[0]) == ipaddress.ip_address(host)


def parse(text: str) -> Settings:
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise TroubleError(f"it is not TOML: {error}") from None
    if unknown := table.keys() - {field.name for field in fields(Settings)}:
        raise TroubleError(f"the setting {min(unknown)!r} is unknown")
    if missing := {it.name for it in fields(Settings) if it.default is MISSING} - table.keys():
        raise TroubleError(f"the setting {min(missing)} is missing")
    return Settings(**table)


def read(path: Path) -> Settings:
    try:
        with path.open("rb") as file:
            raw = file.read(LARGEST_FILE + 1)
        if len(raw) > LARGEST_FILE:
            raise TroubleError("it is larger than 64 KiB")
        wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return parse("\n".join(raw.decode("utf-16" if wide else "utf-8-sig").splitlines()))
    except (OSError, UnicodeError, TroubleError) as error:
        raise TroubleError(f"cannot use {path}: {error}") from None
