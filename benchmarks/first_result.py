"""A new process that takes one model to its first result: `first_result.py TOOL MODEL INPUTS.npz OUT.npy`.

It prints its peak memory in KB. Each tool imports only what it needs, since imports count.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np


def with_twc(path: str, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import twc

    shapes = {name: array.shape for name, array in inputs.items()}
    program = twc.load(path) if path.endswith(".twx") else twc.lower(path, shapes=shapes)
    return twc.Runtime().execute(program, inputs)


def with_onnxruntime(path: str, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import onnxruntime

    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, inputs)[0]


def with_iree(path: str, inputs: dict[str, np.ndarray]) -> np.ndarray:
    import iree.compiler
    import iree.runtime
    import onnx
    from iree.compiler.tools.import_onnx import __main__ as importer

    model = onnx.load(path)
    for graph_input in model.graph.input:
        for dimension, size in zip(
            graph_input.type.tensor_type.shape.dim, inputs[graph_input.name].shape, strict=True
        ):
            dimension.dim_value = size
    upgrade = ["--opset-version", "17"] if model.opset_import[0].version < 17 else []
    with tempfile.TemporaryDirectory() as folder:
        static, text = f"{folder}/model.onnx", f"{folder}/model.mlir"
        onnx.save(model, static)
        importer.main(importer.parse_arguments([static, "-o", text, *upgrade]))
        flags = ["--iree-llvmcpu-target-cpu=host", "--iree-opt-data-tiling"]
        binary = iree.compiler.compile_file(text, target_backends=["llvm-cpu"], extra_args=flags)
    module = iree.runtime.load_vm_flatbuffer(binary, driver="local-task")
    return np.array(module[model.graph.name](*inputs.values()).to_host())


if __name__ == "__main__":
    tool, model_path, inputs_path, output_path = sys.argv[1:]
    np.save(output_path, globals()[f"with_{tool}"](model_path, dict(np.load(inputs_path))))
    # Unlike getrusage, this does not inherit the peak of the process that started this one.
    print(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
