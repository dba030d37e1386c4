"""The timers and the Markdown tables of the speed comparisons."""

import os
import subprocess
import sys
import time


def measure_elapsed_time(function, repeats=3):
    """Return the shortest wall time of some calls, and the last result."""
    return _measure_min_time(function, repeats, time.perf_counter)


def measure_elapsed_time_within(function, seconds):
    """Repeat a call for about this long: at least twice, since the first may compile."""
    first, _ = measure_elapsed_time(function, 1)
    second, result = measure_elapsed_time(function, 1)
    repeats = min(int(seconds / second) - 2, 100)
    later = measure_elapsed_time(function, repeats)[0] if repeats > 0 else second
    return min(first, second, later), result


def measure_cpu_time(function, repeats=1):
    """Return the least CPU time of some calls, over all threads, and the last result."""
    return _measure_min_time(function, repeats, time.process_time)


def _measure_min_time(function, repeats, clock):
    times = []
    for _ in range(repeats):
        start = clock()
        result = function()
        times.append(clock() - start)
    return min(times), result


def run_python(*arguments, **environment):
    """Run a new interpreter, and return what it printed."""
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def format_duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*cells):
    """Start a table."""
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|", flush=True)


def format_target(target, is_met):
    return target if is_met else f"{target} (missed)"


def print_peer_heading():
    """Start a table whose rows come from `print_comparison`."""
    print_heading("Work", "Beside", "Ours", "Theirs", "Ratio", "Target")


def print_comparison(work, peer, ours, theirs, target, agree):
    """Print one row of the table; a peer that gave another answer fails the run."""
    assert agree, f"{work}: automodels and {peer} gave different answers"
    ratio = theirs / ours
    verdict = format_target(f"{target}x", ratio >= target)
    print_row(work, peer, format_duration(ours), format_duration(theirs), f"{ratio:.1f}x", verdict)


def print_scaling(work, small, large, repeats=2):
    """Print a row with the times of a small job and of a larger one, and their ratio."""
    (first, _), (second, _) = (
        measure_elapsed_time(small, repeats),
        measure_elapsed_time(large, repeats),
    )
    print_row(work, format_duration(first), format_duration(second), f"{second / first:.1f}x")
