"""Run the speed comparisons, each in its own process: all, or those named, such as `fit gibbs`."""

import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    scripts = sorted(Path(__file__).parent.glob("speed_*.py"))
    topics = {script.stem.removeprefix("speed_"): script for script in scripts}
    if unknown := [name for name in sys.argv[1:] if name not in topics]:
        sys.exit(f"there is no topic {unknown[0]!r}; the topics are {', '.join(topics)}")
    for topic in sys.argv[1:] or topics:
        print(f"\n## {topic}", flush=True)
        subprocess.run([sys.executable, topics[topic]], check=True)
