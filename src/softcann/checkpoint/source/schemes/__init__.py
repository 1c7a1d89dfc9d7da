"""Parsers for quantisation configs. Each family of schemes has a module."""

import re

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.source.schemes import compressed_tensors, fp8, gpt_oss, gptq_awq, modelopt, modelslim
from softcann.checkpoint.source.schemes.common import SourceScheme, unsupported
from softcann.checkpoint.source.schemes.declarations import Declaration

_PARSERS = {
    "compressed-tensors": compressed_tensors.parse,
    "fp8": fp8.parse,
    "mxfp8": fp8.parse_mxfp8,
    "mistral": fp8.parse_mistral,
    "hif8": fp8.parse_hifloat8,
    "mxfp4": gpt_oss.parse,
    "modelopt": modelopt.parse,
    "gptq": gptq_awq.parse_gptq,
    "awq": gptq_awq.parse_awq,
    "ascend": modelslim.parse,
}


def parse_scheme(declaration: Declaration) -> SourceScheme:
    """Parses a declaration. Refuses a malformed one, and raises `UnreadScheme` for an unknown scheme."""
    method, origin = declaration.method, declaration.origin
    if method not in _PARSERS:
        raise unsupported(origin, f"the quant_method {quote(method)}")
    try:
        return _PARSERS[method](declaration.settings, origin)
    except (
        KeyError,
        TypeError,
        AttributeError,
        ValueError,
        OverflowError,
        RecursionError,
        re.error,
    ) as cause:
        detail = f"{cause} is missing" if isinstance(cause, KeyError) else quote(str(cause))
        raise CheckpointError(
            f"The quantization_config in {origin} is malformed: {detail}. Restore the model's own."
        ) from None
