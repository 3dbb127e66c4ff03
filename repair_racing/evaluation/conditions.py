"""The corruptions and severities that a sweep covers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from repair_racing.core.errors import UserError, check_choice
from repair_racing.core.plugins import is_callable_name
from repair_racing.corruptions import CORRUPTION_NAMES, CYCLE, PAPER_CORRUPTIONS, Weather
from repair_racing.evaluation import imagenet_c

GROUPS = {"paper": PAPER_CORRUPTIONS, "seen": CYCLE, "unseen": imagenet_c.UNSEEN, "imagenet": imagenet_c.NAMES}


@dataclass(frozen=True)
class Condition:
    corruption: str
    severity: float  # for ImageNet-C, the level

    def __str__(self) -> str:
        return "clean" if self == CLEAN else f"{self.corruption} {self.severity:g}"

    def create_weather(self, seed: int) -> Weather | imagenet_c.ImageNetWeather:
        """Return the corruption of one stream of frames. The same seed gives every method the same corruption."""
        if self.corruption in imagenet_c.NAMES:
            return imagenet_c.ImageNetWeather(self.corruption, int(self.severity), seed)
        weather = Weather(self.corruption, self.severity, seed)
        weather.reset()
        return weather


CLEAN = Condition("none", 0.0)


def expand_conditions(names: Sequence[str], severities: Sequence[float], levels: Sequence[int]) -> list[Condition]:
    """Return each name or group member at each of its severities, once. The clean condition is always first."""
    for severity in severities:
        Weather("none", severity)
    if not set(levels) <= set(imagenet_c.LEVELS):
        raise UserError(f"levels={' '.join(map(str, levels))} is invalid: ImageNet-C has levels 1 to 5")
    conditions = [CLEAN]
    for name in (member for group in names for member in GROUPS.get(group, (group,))):
        if is_callable_name(name):
            Weather(name)
        else:
            check_choice("corruption", name, (*CORRUPTION_NAMES, *GROUPS, *imagenet_c.NAMES))
        if name in imagenet_c.NAMES:
            imagenet_c.check_installed()
            conditions += [Condition(name, float(level)) for level in sorted(levels)]
        elif name != "none":
            conditions += [Condition(name, float(severity)) for severity in sorted(severities) if severity]
    return list(dict.fromkeys(conditions))


def group_corruptions(corruptions: Iterable[str]) -> dict[str, set[str]]:
    """Return the sets that a summary averages over: all corruptions, and each origin if there are several."""
    names = set(corruptions) - {"none"}
    origins = {
        "built-in": names & set(CORRUPTION_NAMES),
        "ImageNet-C": names & set(imagenet_c.NAMES),
        "custom": set(filter(is_callable_name, names)),
    }
    subsets = {origin: members for origin, members in origins.items() if members and members != names}
    return {"all": names, **subsets} if names else {}
