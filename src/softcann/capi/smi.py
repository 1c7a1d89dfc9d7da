"""A stand-in for `npu-smi`, which build scripts run to learn a machine's chip."""

import argparse
import sys

from softcann.capi.parts import Part
from softcann.capi.settings import read_settings
from softcann.errors import SoftcannError

_RULE = "+---------------------------+---------------+----------------------+"


def _overview(part: Part, name: str) -> list[str]:
    """The output of `npu-smi info`. Scripts take the chip's name from the third word of the seventh line."""

    def row(first: str, second: str, third: str) -> str:
        return f"| {first:<25} | {second:<13} | {third:<20} |"

    return [
        _RULE,
        f"| {'npu-smi of softcann. There is no NPU: this device is emulated.':<64} |",
        _RULE,
        row("NPU   Name", "Health", ""),
        row("Chip", "Bus-Id", "Memory-Total(MB)"),
        _RULE.replace("-", "="),
        row(f"0     {name}", "OK", ""),
        row("0", "0000:00:00.0", str(part.memory_bytes >> 20)),
        _RULE.replace("-", "="),
    ]


def _fields(fields: dict[str, object]) -> list[str]:
    return [f"\t{name:<30} : {value}" for name, value in fields.items()]


def _board(name: str) -> list[str]:
    family, _, model = name.partition("_")
    # An A2 or a 310P gives its type and its name; later chips give their family and their model.
    names = (
        {"NPU Name": model, "Chip Name": f"Ascend{family}"}
        if model
        else {"Chip Type": "Ascend", "Chip Name": name}
    )
    return _fields({"NPU ID": 0, "Chip ID": 0, **names})


def main(default_chip: str) -> None:
    parser = argparse.ArgumentParser("npu-smi", description="Describe the device that softcann presents.")
    parser.add_argument("command", choices=["info"])
    parser.add_argument("-l", action="store_true", help="list the devices")
    parser.add_argument("-m", action="store_true", help="map devices to chips")
    parser.add_argument("-t", choices=["board"], help="describe one device")
    parser.add_argument("-i", choices=["0"], help="the device")
    parser.add_argument("-c", choices=["0"], help="the chip")
    options = parser.parse_args()
    try:
        part = read_settings(default_chip).part
    except SoftcannError as error:
        sys.exit(f"npu-smi: {error}")
    name = part.soc_name.removeprefix("Ascend")
    if options.l:
        lines = _fields({"Total Count": 1, "NPU ID": 0, "Chip Count": 1})
    elif options.m:
        rows = ("NPU ID", "Chip ID", "Chip Logic ID", "Chip Name"), ("0", "0", "0", f"Ascend {name}")
        lines = ["\t" + "".join(f"{cell:<31}" for cell in row).rstrip() for row in rows]
    else:
        lines = _board(name) if options.t else _overview(part, name)
    print(*lines, sep="\n")
