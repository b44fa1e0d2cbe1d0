"""Run a script of the guide to frameworks, and record the rows that reach its model.

`python watching.py SCRIPT STEPS` adds a line to `rank-N.jsonl` for each forward pass.
"""

import json
import os
import runpy
import sys
import time


def record(module, arguments, keywords):
    with open(f"rank-{os.environ['RANK']}.jsonl", "a") as file:
        print(json.dumps(keywords["input_ids"].tolist()), file=file)


if __name__ == "__main__":
    script = sys.argv.pop(1)
    sys.path.insert(0, os.getcwd())
    from tiny import model

    model.register_forward_pre_hook(record, with_kwargs=True)
    runpy.run_path(script, run_name="__main__")
    time.sleep(1)  # Gloo's threads abort Python if they free a tensor while it is exiting
