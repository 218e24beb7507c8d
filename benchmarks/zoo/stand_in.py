"""Takes the place of a model's training program: it logs, outlasts its launch script, and saves a checkpoint."""

import os
import time
from pathlib import Path

print("stand-in began", flush=True)
time.sleep(1)
if os.environ.get("STAND_IN_FAILS"):
    raise SystemExit("stand-in failed")
Path(f"stand_in_{os.getpid()}.ckpt").write_text("weights")
print("stand-in finished")
