"""The `formats` command."""

from typing import Annotated, Any

import typer

from softcann import dtypes
from softcann.advice import limits
from softcann.advice.values import format_number
from softcann.chips import CHIPS, NO_CHIP
from softcann.cli.terminal import JsonOption, console, print_json, table
from softcann.dtypes import DType, Encoding, Kind
from softcann.errors import SoftcannError
from softcann.ops.cast import SOURCES, TARGETS

Report = dict[str, Any]


def formats(
    name: Annotated[str | None, typer.Argument(metavar="DTYPE", help="Describe this one in full.")] = None,
    codes: Annotated[
        bool, typer.Option("--codes", help="List the value of each code of a float of up to 16 bits.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show each format's range, precision and special values."""
    dtype = None if name is None else dtypes.resolve(name)
    report: Report | list[Report]
    if codes:
        if dtype is None or dtype.kind is not Kind.FLOAT or dtype.bits > 16:
            raise SoftcannError(
                "--codes needs a float of up to 16 bits: `softcann formats hifloat8 --codes`."
            )
        values = enumerate(limits.code_values(dtype))
        report = {f"{code:0{dtype.bits // 4}X}": format_number(value) for code, value in values}
        if not as_json:
            typer.echo("\n".join(f"{code}  {value}" for code, value in report.items()))
    elif dtype is None:
        report = [_report(each) for each in dtypes.BY_NAME.values() if each in SOURCES.on(NO_CHIP)]
        if not as_json:
            _show_all(report)
    else:
        report = _report(dtype)
        if not as_json:
            _show_one(dtype, report)
    if as_json:
        print_json(report)


def _report(dtype: DType) -> Report:
    real = dtype.part or dtype
    report: Report = {
        "name": dtype.name,
        "bits": dtype.bits,
        "kind": dtype.kind.name.lower(),
        "number": dtype.number,
        "cast_from_on": [chip.name for chip in CHIPS if dtype in SOURCES.on(chip)],
        "cast_to_on": [chip.name for chip in CHIPS if dtype in TARGETS.on(chip)],
    }
    if dtype.part:
        report["part"] = real.name
    if real.kind is Kind.FLOAT:
        facts = limits.float_limits(real)
        report |= facts._asdict() | {"bands": [band._asdict() for band in facts.bands]}
        report |= {"has_infinity": real.has_infinity, "has_nan": real.has_nan}
    elif real.kind is not Kind.QUANTISED:
        report["lowest"], report["largest"] = limits.integer_range(dtype)
    if dtype in TARGETS.on(NO_CHIP):
        for key, saturate in (("cast_gives", False), ("saturating_cast_gives", True)):
            results = limits.special_results(dtype, saturate)
            report[key] = {value: format_number(result) for value, result in results.items()}
    return report


def _specials(report: Report) -> str:
    names = {"has_infinity": "inf", "has_nan": "NaN", "has_negative_zero": "-0"}
    return " ".join(name for key, name in names.items() if report[key])


def _show_all(reports: list[Report]) -> None:
    def precision(report: Report) -> str:
        bits = sorted({band["significant_bits"] for band in report["bands"]})
        return f"{bits[0]}-{bits[-1]}" if len(bits) > 1 else str(bits[0])

    def short(value: float) -> str:
        return f"{value:g}" if 0.1 < value < 1e5 else f"{value:.3g}"

    sizes = ("largest", "smallest_normal", "smallest_positive")
    floats = [
        (
            each["name"],
            str(each["bits"]),
            *(short(each[key]) for key in sizes),
            precision(each),
            _specials(each),
        )
        for each in reports
        if each["kind"] == "float"
    ]
    others = [
        (each["name"], str(each["bits"]), f"two {each['part']}" if "part" in each else _range(each))
        for each in reports
        if each["kind"] != "float"
    ]
    headings = (
        "Float",
        "Bits",
        "Largest",
        "Least\nnormal",
        "Least\nabove 0",
        "Precision\nin bits",
        "Specials",
    )
    console().print(table(headings, floats), "", table(("Other", "Bits", "Values"), others))


def _range(report: Report) -> str:
    return f"{report['lowest']} to {report['largest']}"


def _layout(dtype: DType) -> str:
    if dtype.encoding is Encoding.TAPERED:
        return "sign, then a prefix that divides the other bits between exponent and mantissa"
    if dtype.encoding is Encoding.EXPONENT:
        return f"an exponent alone, with bias {dtype.bias}; no sign and no zero"
    return f"sign 1, exponent {dtype.exponent_bits} (bias {dtype.bias}), mantissa {dtype.mantissa_bits}"


def _show_one(dtype: DType, report: Report) -> None:
    real = dtype.part or dtype
    packing = f", packed {8 // dtype.bits} to a byte from the low bits up" if dtype.bits < 8 else ""
    rows = {"Bits": f"{dtype.bits}{packing}", "CANN's number": str(dtype.number)}
    if dtype.part:
        rows["Parts"] = f"two {real}, the real one first; each is as below"
    if real.kind is Kind.FLOAT:
        bands = (
            "{significant_bits} at exponents {lowest_exponent} to {highest_exponent}".format_map(band)
            for band in report["bands"]
        )
        rows |= {
            "Layout": _layout(real),
            "Largest": format_number(report["largest"]),
            "Least normal": format_number(report["smallest_normal"]),
            "Least above 0": format_number(report["smallest_positive"]),
            "Step above 1": format_number(report["epsilon"]),
            "Precision in bits": "\n".join(bands),
            "Specials": _specials(report),
        }
    elif "lowest" in report:
        rows["Range"] = _range(report)
    if "cast_gives" in report:
        ties = "away from zero" if real.encoding is Encoding.TAPERED else "to even"
        rounding = {Kind.FLOAT: f"to nearest, ties {ties}", Kind.BOOL: "1 for all but zero"}
        rows["Rounding"] = rounding.get(real.kind, "towards zero")
        for label, key in (("From float64", "cast_gives"), ("With saturate", "saturating_cast_gives")):
            rows[label] = ", ".join(f"{value} -> {result}" for value, result in report[key].items())
    rows["Cast reads it on"] = ", ".join(report["cast_from_on"]) or "no chip"
    rows["Cast writes it on"] = ", ".join(report["cast_to_on"]) or "no chip"
    console().print(dtype.name, style="bold")
    console().print(table(("", ""), rows.items()))
