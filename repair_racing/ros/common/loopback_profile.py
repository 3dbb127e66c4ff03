"""Lets a node that is confined to loopback reply to local Humble processes that have the default configuration.

With Fast DDS 2.6 such a process announces the addresses of its network interfaces, but not 127.0.0.1. A transport with
an interface whitelist discards those addresses, and one without translates them to 127.0.0.1. So the profile gets a
second transport without a whitelist, which only translates: the ports that it would bind are already in use.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile

from repair_racing.ros.common.environment import LOOPBACK_PROFILE_PATH, get_domain_id

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
FIRST_RTPS_PORT, PORTS_PER_DOMAIN = 7400, 250
# The TTL keeps multicast on this host. If `output_port` could be bound, every message would be sent twice.
TRANSLATING_TRANSPORT = """
    <transport_descriptor>
      <transport_id>translation</transport_id>
      <type>UDPv4</type>
      <TTL>0</TTL>
      <output_port>{output_port}</output_port>
    </transport_descriptor>
"""


@contextmanager
def use_translating_profile() -> Iterator[None]:
    """Select the extended profile for the DDS participants that this process creates inside the block."""
    with socket.socket(type=socket.SOCK_DGRAM) as reserved, NamedTemporaryFile("w", suffix=".xml") as file:
        reserved.bind(("127.0.0.1", 0))
        descriptor = TRANSLATING_TRANSPORT.format(output_port=reserved.getsockname()[1])
        file.write(
            LOOPBACK_PROFILE_PATH.read_text()
            .replace("</transport_descriptors>", f"{descriptor}</transport_descriptors>")
            .replace("</userTransports>", "<transport_id>translation</transport_id></userTransports>")
        )
        file.flush()
        previous = {name: os.environ[name] for name in PROFILE_VARIABLES if os.environ.get(name)}
        os.environ.update(dict.fromkeys(previous, file.name))
        try:
            yield
        finally:
            os.environ.update(previous)
    check_dds_sockets()


def check_dds_sockets() -> None:
    """The second transport gets a port if its owner releases it between the two transports' attempts to bind it."""
    first_port = FIRST_RTPS_PORT + PORTS_PER_DOMAIN * get_domain_id()
    open_files = {os.path.realpath(path).rpartition("/")[2] for path in Path("/proc/self/fd").iterdir()}
    for row in map(str.split, Path("/proc/self/net/udp").read_text().splitlines()[1:]):
        address, port = (int(number, 16) for number in row[1].split(":"))
        if not address and first_port <= port < first_port + PORTS_PER_DOMAIN and f"socket:[{row[9]}]" in open_files:
            raise RuntimeError(f"DDS bound the port {port} on every interface; restart this node")
