"""The engine against what transformers said when the kit was built: `parity.py CHECKPOINTS DEVICE DTYPE...`.

It prints a line of JSON for each checkpoint and type.
"""

import json
import math
import sys
from pathlib import Path
from typing import Any

import branchwise as bw


def reference_of(checkpoint: Path) -> Any:
    return json.loads((checkpoint / "reference.json").read_text())


def compare(engine: bw.Engine, checkpoint: Path, dtype: str) -> dict[str, Any]:
    reference = reference_of(checkpoint)
    prompts, tolerance = reference["prompts"], reference["tolerances"][dtype]
    scores = [score.logprob for prompt in prompts for score in engine.score(prompt, reference["answers"])]
    [completion] = engine.generate(prompts[-1], max_tokens=len(reference["greedy"]))
    kernels = engine.info["kernels"]

    if not all(map(math.isfinite, scores)):
        return {"kernels": kernels, "fault": "some scores are not finite"}
    error = max(abs(ours - theirs) for ours, theirs in zip(scores, reference["scores"], strict=True))
    result = {"kernels": kernels, "error": error, "tolerance": tolerance}
    if error > tolerance:
        result["fault"] = f"scores differ by {error:.1e}, more than {tolerance:.1e}"
    elif dtype == "f32" and completion.token_ids != reference["greedy"]:
        result["fault"] = f"the greedy tokens are {completion.token_ids}, not {reference['greedy']}"
    return result


def main(folder: str, device: str, *dtypes: str) -> None:
    for dtype in dtypes:
        for checkpoint in sorted(Path(folder).iterdir()):
            if dtype not in reference_of(checkpoint)["tolerances"]:
                continue
            try:
                with bw.Engine(checkpoint, device=device, dtype=dtype, kv_cache="4096 tokens") as engine:
                    result = compare(engine, checkpoint, dtype)
            except bw.BranchwiseError as error:
                result = {"fault": str(error)}
            print(json.dumps({f"{checkpoint.name} in {dtype}": result}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
