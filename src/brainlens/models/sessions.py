"""Opening a network's file with ONNX Runtime."""

import os
from pathlib import Path
from types import ModuleType
from typing import Any

from brainlens.errors import ModelError
from brainlens.threads import allotted_cores


def int8_path(path: Path) -> Path:
    """Where a network's 8-bit copy lies, if it has one."""
    return path.with_suffix(".int8.onnx")


def onnx_runtime() -> ModuleType:
    # ONNX Runtime reads this at import, and would otherwise send usage data.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_session(path: Path) -> Any:
    onnxruntime = onnx_runtime()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.intra_op_num_threads = allotted_cores()
    # Spinning threads would take the cores from the steps between networks.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Planning memory for one input size doubles the peak, and the next scan has another size.
    options.enable_mem_pattern = False
    try:
        return onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no narrower base class.
        raise ModelError(f"{path} is missing or damaged: {error}") from error
