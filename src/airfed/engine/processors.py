"""The processor that the user asks for: the CPU, or some GPUs."""

import re
from dataclasses import dataclass

from airfed.core.errors import InputError

_DEVICE = re.compile(r"cpu|cuda(:[0-9]+(,[0-9]+)*)?")


@dataclass(frozen=True)
class Processor:
    device: str = "cpu"
    tf32: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.device, str) and _DEVICE.fullmatch(self.device)):
            raise InputError(
                f'device = "{self.device}" must be "cpu" or "cuda", or name GPUs: "cuda:1", "cuda:0,1".'
            )
        if self.tf32 and self.device == "cpu":
            raise InputError('tf32 is a precision of GPUs. Leave it out, or use the device "cuda".')

    @property
    def recorded(self) -> dict[str, str]:
        """What a run keeps of it. Which of several GPUs served does not matter."""
        return {"device": self._kind, "precision": "tf32" if self.tf32 else "full"}

    @property
    def named(self) -> int:
        """How many processors it names."""
        return len(self._numbers) or 1

    def available(self) -> list[str]:
        """Return the devices of this machine over which workers spread, and refuse any that it lacks."""
        if self._kind == "cpu":
            return ["cpu"]
        import torch

        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        if not count:
            raise InputError(f'device = "{self.device}" needs a GPU, and PyTorch finds none. Use "cpu".')
        numbers = self._numbers or range(count)
        if max(numbers) >= count:
            raise InputError(
                f'device = "{self.device}" names a GPU past the last one here, "cuda:{count - 1}".'
            )
        return [f"cuda:{number}" for number in numbers]

    @property
    def _kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def _numbers(self) -> list[int]:
        return list(dict.fromkeys(map(int, re.findall("[0-9]+", self.device))))
