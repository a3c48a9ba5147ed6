"""An edit that may cure a finding, before it has been tried."""

import enum
from dataclasses import dataclass


class Alters(enum.Enum):
    """What an edit has to change. A trial holds it to leaving the rest as it was."""

    GRADIENT = "The loss at equal weights stays the same."
    PRECISION = "So it does, within the rounding of half precision."
    LATER_LOSSES = "The loss of the first step stays the same."
    LOSS = "The loss or its data was itself at fault."
    LAYERS = "A layer was at fault, and goes with its weights."
    DRAWS = "It changes which random numbers are drawn, or the order of the data."

    @property
    def keeps_the_first_loss(self) -> bool:
        return self not in (Alters.LOSS, Alters.LAYERS, Alters.DRAWS)


@dataclass
class Candidate:
    title: str
    files: dict[str, str]  # The new text of those that it changes.
    alters: Alters
    catch: str = ""  # A sentence on what else it changes, which no trial can see.
