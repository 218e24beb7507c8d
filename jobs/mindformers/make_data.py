"""Writes a small MindRecord file of token sequences that count upwards."""

import sys
from pathlib import Path

import numpy as np

from mslaunch.pipeline.mindrecord import FileWriter

ROWS, LENGTH, FIRST_TOKEN, VOCABULARY = 512, 17, 3, 32

root = Path(sys.argv[1])
root.mkdir(parents=True, exist_ok=True)
writer = FileWriter(str(root / "counting.mindrecord"), overwrite=True)
writer.add_schema({"input_ids": {"type": "int32", "shape": [-1]}})
counts = (np.arange(start, start + LENGTH, dtype=np.int32) for start in range(ROWS))
writer.write_raw_data([{"input_ids": FIRST_TOKEN + count % (VOCABULARY - FIRST_TOKEN)} for count in counts])
writer.commit()
