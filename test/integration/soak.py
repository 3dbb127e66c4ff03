"""A soak test, too long for CI: `PYTHONPATH=test python test/integration/soak.py [MINUTES] [OPTIONS OF race]`.

It passes with no crash, no stale command and no memory growth.
"""

import json
import sys
import time
from itertools import pairwise

import numpy as np
from sensor_msgs.msg import Joy

from repair_racing.control.watchdog import WatchdogConfig
from repair_racing.ros.common import qos, topics
from repair_racing.ros.common.messages import get_stamp_ns
from support.graph_harness import Probe, Race

SAMPLE_PERIOD_S, SLEEP_S = 5, 0.02
MAX_GROWTH_MB = 5  # of any node, from the second tenth of the run to the last


def measure_scheduler_delay(seconds):
    """Return the longest delay of this idle thread, which separates the machine's stalls from the graph's."""
    wake_times_s = [time.sleep(SLEEP_S) or time.monotonic() for _ in range(round(seconds / SLEEP_S))]
    return np.diff(wake_times_s).max() - SLEEP_S


def run_soak(minutes, options):
    commands = []  # of (its frame's stamp, its arrival), in seconds
    race = Race("--namespace", "soak", "--corruption", "cycle", "--seconds", 60 * minutes, *options)
    with race, Probe("soak") as probe:
        nodes = race.wait_until_driving().get_nodes()

        def store_command(command):
            commands.append((get_stamp_ns(command.header) / 1e9, time.time()))

        probe.node.create_subscription(Joy, topics.DRIVE, store_command, qos.QUEUED)
        sizes_mb, pause_s = [], 0.0
        end_s = time.monotonic() + 60 * minutes - 2 * SAMPLE_PERIOD_S
        while time.monotonic() < end_s and race.process.poll() is None:
            sizes_mb.append([node.memory_info().rss / 1e6 for node in nodes.values()])
            pause_s = max(pause_s, measure_scheduler_delay(SAMPLE_PERIOD_S))
        result = race.get_result()
    tenths = [np.median(part, axis=0) for part in np.array_split(sizes_mb, 10)]
    # A command applies until the next one arrives, and its age runs from its frame's stamp.
    ages_s = np.array([replaced_s - stamp_s for (stamp_s, _), (_, replaced_s) in pairwise(commands)])
    return result | {
        "stale_commands": int((ages_s > WatchdogConfig().max_age_s).sum()),
        "oldest_command_ms": round(1000 * ages_s.max()),
        "longest_machine_pause_ms": round(1000 * pause_s),
        "memory_mb": dict(zip(nodes, tenths[-1].round(1), strict=True)),
        "growth_mb": dict(zip(nodes, (tenths[-1] - tenths[1]).round(1), strict=True)),
    }


if __name__ == "__main__":
    result = run_soak(float(sys.argv[1]) if sys.argv[1:] else 30, sys.argv[2:])
    print(json.dumps(result, indent=2))
    faults = [key for key in ("crashes", "stuck", "stale_commands", "refused_frames") if result[key]]
    faults += [f"growth of {name}" for name, mb in result["growth_mb"].items() if mb > MAX_GROWTH_MB]
    sys.exit(f"failed: {', '.join(faults)}" if faults else 0)
