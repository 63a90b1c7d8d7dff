"""Submits each header on stdin as a held job, and compares what scontrol shows with the record."""

import json
import re
import subprocess
import sys


def shown(script: str) -> dict[str, str] | None:
    """None if the script is refused."""
    command = ["sbatch", "--parsable", "--hold"]
    submitted = subprocess.run(command, input=script, text=True, capture_output=True, check=False)
    if submitted.returncode:
        return None
    job = submitted.stdout.strip()
    record = subprocess.check_output(["scontrol", "show", "job", job], text=True)
    subprocess.check_call(["scancel", job])
    return dict(re.findall(r"(\S+?)=(\S*)", record))


headers, differing = json.load(sys.stdin), 0
for header in headers:
    fields = shown(header["script"])
    wanted = None if header["refused"] else {k: str(v) for k, v in header["fields"].items()}
    got = None if fields is None else {key: fields.get(key) for key in wanted or {}}
    if got != wanted:
        differing += 1
        print(f"{header['script']}got {got}, where Slurm has {wanted}\n")
print(f"{differing} of {len(headers)} headers differ")
sys.exit(differing > 0 or not headers)
