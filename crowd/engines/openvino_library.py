"""Import OpenVINO from here, never directly: on import it reports to Intel unless its telemetry cannot be loaded."""

import sys

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino as ov  # noqa: E402

__all__ = ["ov"]
