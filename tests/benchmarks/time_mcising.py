# /// script
# requires-python = "==3.13.*"
# dependencies = ["mcising>=1.1", "numpy"]
# ///
"""Time mcising in an environment of its own, since it has no build for Python 3.14.

The arguments are the side, the sweep count, the temperature and the path of the .npy file for the
last field. It prints the shortest time in seconds.
"""

import sys

import numpy as np
from mcising._core import IsingSimulation
from timing import measure_elapsed_time_within


def main(side, sweep_count, temperature, output_path):
    side = int(side)
    simulation = IsingSimulation(side, 1.0, 0.0, 0.0, 0.0, 1, "metropolis", "square")

    def run_sweeps():
        simulation.sweep(int(sweep_count), temperature=float(temperature))
        return np.reshape(simulation.get_spins(), (side, side)) > 0

    seconds, field = measure_elapsed_time_within(run_sweeps, 4)
    np.save(output_path, field)
    print(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
